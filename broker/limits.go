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
	memory := b.static.QueuedMaxRequestBytes
	switch {
	case memory <= 0:
		// There is no limit. Half the range leaves room for the server's sums.
		return math.MaxInt / 2
	case b.static.IsSet("queued.max.request.bytes"):
		return int(memory)
	default:
		// A negative argument reads the limit without changing it.
		return int(min(memory, debug.SetMemoryLimit(-1)/shareOfLimit))
	}
}

// fileShares divides the process's limit on open files, so that no user of them can starve another.
type fileShares struct{ logs, http, clients int }

func (b *Broker) fileShares() fileShares {
	files := math.MaxInt32
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		files = int(min(limit.Cur, math.MaxInt32))
	}
	shares := shareFiles(files, b.static.LogOpenFilesMax)
	if b.static.ServesRegistry() { // Its port may have as many connections as the HTTP port.
		shares.clients = max(1, shares.clients-shares.http)
	}
	return shares
}

// shareFiles keeps a part back for Raft, the peers, and the files that are open only while they are synced or replaced.
func shareFiles(files, logOpenFilesMax int) fileShares {
	const mostKeptBack, mostHTTP = 512, 256
	s := fileShares{logs: min(logOpenFilesMax, max(1, files/3)), http: min(mostHTTP, max(1, files/16))}
	s.clients = max(1, files-s.logs-s.http-min(mostKeptBack, files/4))
	return s
}

// connectionLimits returns a function, because the limits can be changed while the broker runs.
func (b *Broker) connectionLimits() func() server.ConnectionLimits {
	clientFiles := b.fileShares().clients
	return func() server.ConnectionLimits {
		settings := b.settings.Load()
		limits := server.ConnectionLimits{
			Total: min(settings.MaxConnections, clientFiles), PerAddress: settings.MaxConnectionsPerIP,
			Overrides: settings.MaxConnectionsPerIPOverrides,
		}
		if settings.MaxConnectionCreationRate < math.MaxInt32 {
			limits.CreationRate = &settings.MaxConnectionCreationRate
		}
		return limits
	}
}
