package server

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// Some memory is held for as long as a client pleases: a half-sent request, a large one that waits for its answer, a reply
// that is not being read. Nobody can wait for that memory, because the client may never let go. So it is counted, and past
// a limit connections are closed: those of the flows that hold most, and in a flow those that have held theirs longest.

const (
	// uncountedBytes is what a connection may hold, of each kind, without being counted.
	uncountedBytes = 4 << 10
	// decodedItemSize estimates the bytes that one list item of a waiting request takes.
	decodedItemSize = 128
)

// heldMemory is one kind of memory that one connection holds.
type heldMemory struct {
	bytes atomic.Int64
	// since is when bytes last changed, as a duration since the server started.
	since atomic.Int64
}

// setHeld records how much of one kind the connection holds now. If that exceeds the limit, it closes slow clients, which
// may include this one.
func (c *conn) setHeld(kind *heldMemory, bytes int) {
	if c.session.Peer || kind.bytes.Load() == int64(bytes) {
		return
	}
	kind.since.Store(int64(c.server.now()))
	growth := int64(bytes) - kind.bytes.Swap(int64(bytes))
	total := c.server.heldBytes.Add(growth)
	if growth > 0 && total > int64(c.server.options.HeldMemory) {
		c.server.evictSlowestClients()
	}
}

// countHeldInput is called by the reader before it waits, since its read buffer stays borrowed for that time.
func (c *conn) countHeldInput() {
	if len(c.in.unread()) > fewBytes {
		c.setHeld(&c.heldInput, readSize)
	}
}

// countHeldRequest counts a request that may wait for long, both as a frame and decoded.
func (c *conn) countHeldRequest(size, items int) {
	memory := 2*size + items*decodedItemSize
	if memory > uncountedBytes {
		c.setHeld(&c.heldRequest, memory)
	}
}

// countHeldTLS counts what a TLS connection has received and not yet given out.
func (c *conn) countHeldTLS(bytes int) {
	if bytes <= 2*uncountedBytes {
		bytes = 0
	}
	c.setHeld(&c.heldTLS, bytes)
}

// holder is a connection, with the sum of what it holds and the time since which it has held the oldest part.
type holder struct {
	conn         *conn
	bytes, since int64
	// flowBytes is what its flow would still hold if all of the flow's older holders were closed.
	flowBytes int64
}

// holders returns the open connections that hold memory, in the order in which to close them, and their sum.
func (s *Server) holders() (holders []holder, total int64) {
	for _, c := range s.openConns() {
		held := holder{conn: c, since: int64(s.now())}
		for _, kind := range []*heldMemory{&c.heldInput, &c.heldRequest, &c.heldOutput, &c.heldTLS} {
			bytes := kind.bytes.Load()
			if bytes > 0 {
				held.bytes += bytes
				held.since = min(held.since, kind.since.Load())
			}
		}
		if held.bytes > 0 && !c.closed.Load() {
			holders = append(holders, held)
			total += held.bytes
		}
	}

	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(a.since, b.since) })
	byFlow := map[flow]int64{}
	for i := range slices.Backward(holders) {
		from := holders[i].conn.flow()
		byFlow[from] += holders[i].bytes
		holders[i].flowBytes = byFlow[from]
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Compare(b.flowBytes, a.flowBytes) })
	return holders, total
}

// evictSlowestClients closes connections until a quarter of the limit is free, so that its scan is rare. It never closes
// the newest holder, so that a single reply can be larger than the limit.
func (s *Server) evictSlowestClients() {
	if !s.evicting.TryLock() {
		return
	}
	defer s.evicting.Unlock()

	limit := int64(s.options.HeldMemory)
	holders, total := s.holders()
	if total <= limit {
		// The excess belongs to connections that are closed already and will soon let go.
		return
	}

	newest := slices.MaxFunc(holders, func(a, b holder) int { return cmp.Compare(a.since, b.since) })
	holders = slices.DeleteFunc(holders, func(h holder) bool { return h.conn == newest.conn })

	closed := 0
	for closed < len(holders) && total > limit/4*3 {
		holders[closed].conn.closeNow()
		total -= holders[closed].bytes
		closed++
	}
	if closed > 0 {
		s.sampledLog.Warn().Int("connections", closed).Str("oldest", holders[0].conn.session.RemoteAddr.String()).
			Msg("closed the slowest clients, which held more memory than queued.max.request.bytes allows")
	}
}
