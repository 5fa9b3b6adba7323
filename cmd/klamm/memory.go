package main

import (
	"math"
	"os"
	"runtime/debug"

	"github.com/rs/zerolog"
)

// fitMemoryLimit tells the Go runtime of a container's memory cap, which it does not look for itself. A quarter is left for the
// program's code, socket buffers and the page cache. If GOMEMLIMIT is set, that wins.
func fitMemoryLimit(findCap func() (uint64, error), log zerolog.Logger) {
	capped, err := findCap()
	if err != nil || os.Getenv("GOMEMLIMIT") != "" {
		return // An error means that there is no cgroup, or none with a limit.
	}
	limit := int64(min(capped, math.MaxInt64)) / 4 * 3
	debug.SetMemoryLimit(limit)
	log.Debug().Int64("bytes", limit).Msg("took the memory limit from the cgroup")
}
