package server

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/rate"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// There are two limits on the rate of new connections (KIP-612). Over the broker's own, a connection waits to be accepted. Over the
// quota of its address, it is closed, since to wait would hold up the other addresses.

// maxRefusedSockets bounds the refused connections that are kept open for their throttle time. Further ones are closed at once.
const maxRefusedSockets = 64

// connectionRates is the state of both limits.
type connectionRates struct {
	// account is the broker's rate.Account, for all listeners together.
	account atomic.Int64
	// delayed is the nanoseconds that listeners have waited for that account.
	delayed atomic.Int64

	refused, refusedAndOpen atomic.Int64
}

// ConnectionRateCounts returns how long max.connection.creation.rate has held listeners back, and how many connections
// connection_creation_rate has refused.
func (s *Server) ConnectionRateCounts() (delayed time.Duration, refused int64) {
	return time.Duration(s.rates.delayed.Load()), s.rates.refused.Load()
}

// refuseIfOverQuota takes over a socket whose address is over its connection_creation_rate. As in Kafka, a refused connection does not
// count, and stays open unread for its throttle time, which slows down a client that dials again at once.
func (s *Server) refuseIfOverQuota(socket net.Conn) (refused bool) {
	all := s.quotas.Load()
	if all == nil || !all.inUse(image.ConnectionCreationRate) {
		return false
	}
	remote, err := netip.ParseAddrPort(socket.RemoteAddr().String())
	if err != nil {
		return false
	}
	account := all.accountOf(image.FindConnectionQuota(all.lookUp, remote.Addr().Unmap().WithZone("").String()))
	if account == nil {
		return false
	}
	throttle := min(account.chargeUpTo(0, 1, s.now()), all.window.Size)
	if throttle <= 0 {
		return false
	}

	s.rates.refused.Add(1)
	s.sampledLog.Info().Stringer("client", remote).Msg("closing a connection: its address is over its connection_creation_rate")
	if s.rates.refusedAndOpen.Add(1) > maxRefusedSockets {
		throttle = 0
	}
	s.throttled[image.ConnectionCreationRate].Add(int64(throttle))
	closeSocket := func() {
		retry.Sleep(s.ctx, nil, throttle)
		_ = socket.Close()
		s.rates.refusedAndOpen.Add(-1)
	}
	if throttle == 0 {
		closeSocket()
	} else {
		s.running.Go(closeSocket)
	}
	return true
}

// awaitCreationRate holds a listener back while the broker is over max.connection.creation.rate. As in Kafka, each connection waits
// for a window at most.
func (s *Server) awaitCreationRate() {
	perSecond := s.options.ConnectionLimits().CreationRate
	if perSecond == nil {
		return
	}
	window := s.options.QuotaWindow
	for {
		before := s.rates.account.Load()
		after := rate.Account(before)
		wait := after.Charge(1, float64(*perSecond), s.now(), window.burst()+window.Size) - window.burst()
		if !s.rates.account.CompareAndSwap(before, int64(after)) {
			continue
		}
		if wait > 0 {
			s.rates.delayed.Add(int64(wait))
			retry.Sleep(s.ctx, nil, wait)
		}
		return
	}
}
