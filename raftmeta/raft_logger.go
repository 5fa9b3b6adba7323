package raftmeta

import (
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/rs/zerolog"
)

// newRaftLogger sends Raft's log to log. Only its errors are shown by default,
// since the node itself reports elections and unreachable peers, once each.
func newRaftLogger(log zerolog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(&raftSink{log: log, routine: []string{
		"failed to heartbeat to", "failed to appendEntries to", "failed to make requestVote RPC",
		"failed to decode incoming command", "failed to flush response", "failed to get log",
		"peer has newer term, stopping replication",
	}})
	return logger
}

type raftSink struct {
	log     zerolog.Logger
	routine []string // errors that come with any restart of a peer
}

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
		// As text, because one argument is the live Raft object.
		event.Str(fmt.Sprint(args[i]), fmt.Sprint(args[i+1]))
	}
	event.Msg("raft: " + message)
}
