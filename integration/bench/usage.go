package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/integration/process"
)

// cpuTime is the user and system time that the running nodes have taken.
func cpuTime(nodes []*process.Node) (sum time.Duration) {
	for _, n := range nodes {
		var ts unix.Timespec
		// The ID is the one that clock_getcpuclockid(3) gives.
		if n.Running() && unix.ClockGettime(int32(^n.Pid()<<3|2), &ts) == nil {
			sum += time.Duration(ts.Nano())
		}
	}
	return sum
}

// peakMiB is the largest resident size that any one node has had since resetPeak.
func peakMiB(nodes []*process.Node) (peak float64, err error) {
	for _, n := range nodes {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.Pid()))
		if err != nil {
			return 0, err
		}
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			return 0, fmt.Errorf("read the memory of node %d: %w", n.ID, err)
		}
		peak = max(peak, kib/1024)
	}
	return peak, nil
}

// resetPeak lowers each node's peak resident size to its present one; see clear_refs in proc(5).
func resetPeak(nodes []*process.Node) (err error) {
	for _, n := range nodes {
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", n.Pid()), []byte("5"), 0))
	}
	return err
}

// meter is shared between a load and what times it.
type meter struct {
	done atomic.Int64 // It counts records, commits or transactions.
	stop atomic.Bool  // It tells the load that the window is over.
}

// timed runs load until it sees m.stop, and gives the figures of the window after a short run-up.
func (t *trial) timed(ctx context.Context, load func(m *meter) error) (figures, error) {
	if err := resetPeak(t.Nodes); err != nil {
		return nil, err
	}

	var m meter
	ended := make(chan error, 1)
	go func() { ended <- inParallel(1, func(int) error { return load(&m) }) }()
	// The run-up begins once the load has done something, so connecting and joining are not measured.
	for m.done.Load() == 0 && len(ended) == 0 && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	time.Sleep(t.window / 10)

	start, cpuBefore, doneBefore := time.Now(), cpuTime(t.Nodes), m.done.Load()
	time.Sleep(t.window)
	took := time.Since(start)
	used := cpuTime(t.Nodes) - cpuBefore
	done := m.done.Load() - doneBefore

	m.stop.Store(true)
	if err := <-ended; err != nil {
		return nil, err
	}
	if done == 0 {
		return nil, errNoProgress
	}
	return t.withMemory(figures{rate: float64(done) / took.Seconds(), cpu: micros(used) / float64(done)})
}

func (t *trial) withMemory(f figures) (_ figures, err error) {
	f[memory], err = peakMiB(t.Nodes)
	return f, err
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
