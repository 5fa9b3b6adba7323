package main

import (
	"math"
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/rs/zerolog"
)

func TestMemoryLimitFollowsTheCap(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	for _, c := range []struct {
		variable string
		err      error
		want     int64
	}{{"", nil, 384 << 20}, {"1GiB", nil, math.MaxInt64}, {"", memlimit.ErrNoLimit, math.MaxInt64}} {
		t.Setenv("GOMEMLIMIT", c.variable)
		fitMemoryLimit(func() (uint64, error) { return 512 << 20, c.err }, zerolog.Nop())
		if got := debug.SetMemoryLimit(math.MaxInt64); got != c.want {
			t.Errorf("%+v: the limit is %d", c, got)
		}
	}
}
