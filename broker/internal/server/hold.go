package server

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// Memory that is held for as long as a client pleases cannot be waited for, because the client may never let go: a
// half-sent request, a large one that waits for its answer, a reply that is not being read. So it is counted, and past
// a limit the connections that have held theirs longest are closed.

const (
	// freeToHold is what a connection may hold, of each kind, without being counted.
	freeToHold = 4 << 10
	// decodedItemSize estimates the memory for one list item of a waiting request.
	decodedItemSize = 128
)

// holding is one kind of memory that one connection holds.
type holding struct {
	bytes atomic.Int64
	since atomic.Int64 // Time since server.started.
}

func (c *conn) hold(h *holding, bytes int) {
	if c.session.Peer || h.bytes.Load() == int64(bytes) {
		return
	}
	h.since.Store(int64(c.server.now()))
	more := int64(bytes) - h.bytes.Swap(int64(bytes))
	if c.server.held.Add(more) > int64(c.server.options.HeldMemory) && more > 0 {
		c.server.shed()
	}
}

// holdInput is called by the reader before it waits.
func (c *conn) holdInput() {
	if len(c.in.unread()) > fewBytes {
		c.hold(&c.heldInput, readSize)
	}
}

// holdTLS counts what crypto/tls has gathered of a message, twice over since its buffers double.
func (c *conn) holdTLS(bytes int) {
	if bytes <= freeToHold {
		bytes = 0
	}
	c.hold(&c.heldTLS, 2*bytes)
}

// shed goes a quarter below the limit, so that its scan is rare. It spares the newest holder, so that a single
// reply can be larger than the limit.
func (s *Server) shed() {
	if !s.shedding.TryLock() {
		return
	}
	defer s.shedding.Unlock()
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	type holder struct {
		*conn
		bytes, since int64
	}
	var holders []holder
	var total int64
	for _, c := range conns {
		h := holder{conn: c, since: int64(s.now())}
		for _, kind := range []*holding{&c.heldInput, &c.heldRequest, &c.heldOutput, &c.heldTLS} {
			if bytes := kind.bytes.Load(); bytes > 0 {
				h.bytes, h.since = h.bytes+bytes, min(h.since, kind.since.Load())
			}
		}
		if h.bytes > 0 && !c.hungUp.Load() {
			holders, total = append(holders, h), total+h.bytes
		}
	}
	if total <= int64(s.options.HeldMemory) {
		return // those that were closed have not let go yet
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(a.since, b.since) })
	closed := 0
	for ; closed < len(holders)-1 && total > int64(s.options.HeldMemory)/4*3; closed++ {
		holders[closed].hangUp()
		total -= holders[closed].bytes
	}
	if closed > 0 {
		s.refusals.Warn().Int("connections", closed).Str("oldest", holders[0].session.RemoteAddr.String()).
			Msg("closed the slowest clients, which held more memory than queued.max.request.bytes allows")
	}
}

func (s *Server) now() time.Duration { return time.Since(s.started) }
