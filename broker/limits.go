package broker

import (
	"math"
	"runtime/debug"
	"syscall"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// requestMemory is queued.max.request.bytes. Its default gives way to the Go runtime's memory limit.
func (b *Broker) requestMemory() int {
	const shareOfLimit = 12
	switch memory := b.static.QueuedMaxRequestBytes; {
	case memory <= 0:
		return math.MaxInt / 2
	case b.static.IsSet("queued.max.request.bytes"):
		return int(memory)
	default:
		return int(min(memory, debug.SetMemoryLimit(-1)/shareOfLimit))
	}
}

// connectionLimits keeps file descriptors back for the logs, Raft and the peers, without which the broker would fail.
func (b *Broker) connectionLimits() func() server.ConnectionLimits {
	const reserved = 512
	files := math.MaxInt32
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		files = int(min(limit.Cur, math.MaxInt32))
	}
	spare := max(files-b.static.LogOpenFilesMax-reserved, files/4)
	return func() server.ConnectionLimits {
		s := b.settings.Load()
		return server.ConnectionLimits{Total: min(s.MaxConnections, spare), PerAddress: s.MaxConnectionsPerIP, Overrides: s.MaxConnectionsPerIPOverrides}
	}
}
