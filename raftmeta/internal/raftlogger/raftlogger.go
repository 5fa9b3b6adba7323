// Package raftlogger passes the log of hashicorp/raft on to the broker's own. It has no state and no locks.
package raftlogger

import (
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/rs/zerolog"
)

// New returns a logger that sends Raft's log to log. Only its errors are shown by default,
// since the node itself reports elections and unreachable peers, once each.
func New(log zerolog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(&raftSink{log: log, routine: []string{
		"failed to heartbeat to", "failed to appendEntries to", "failed to make requestVote RPC",
		"failed to decode incoming command", "failed to flush response", "failed to get log",
		"peer has newer term, stopping replication",
	}})
	return logger
}

// raftSink receives each of Raft's messages.
type raftSink struct {
	log     zerolog.Logger
	routine []string // These errors come with any restart of a peer, so they are no cause for a warning.
}

// Accept implements hclog.SinkAdapter. The arguments are pairs of a name and a value.
func (s *raftSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	severity := zerolog.DebugLevel
	if level >= hclog.Error && !slices.Contains(s.routine, message) {
		severity = zerolog.WarnLevel
	}
	event := s.log.WithLevel(severity)
	if !event.Enabled() {
		return
	}
	for i := 0; i+1 < len(args); i += 2 {
		// One argument is the live Raft object, which must not be encoded field by field.
		event.Str(fmt.Sprint(args[i]), fmt.Sprint(args[i+1]))
	}
	event.Msg("raft: " + message)
}
