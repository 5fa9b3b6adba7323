package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/retry"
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
	done     atomic.Int64 // It counts records, commits or transactions.
	inWindow atomic.Bool
	stop     atomic.Bool // It tells the load that the window is over.
	ended    atomic.Bool // The load has returned.

	mu        sync.Mutex
	latencies []time.Duration // It is guarded by mu.
}

// addLatency keeps a sample, if the window is open.
func (m *meter) addLatency(d time.Duration) {
	if m.inWindow.Load() {
		m.mu.Lock()
		m.latencies = append(m.latencies, d)
		m.mu.Unlock()
	}
}

// awaitDone waits until the load has done count, or has ended.
func (m *meter) awaitDone(ctx context.Context, count int64) {
	for m.done.Load() < count && !m.ended.Load() {
		if !retry.Sleep(ctx, nil, 5*time.Millisecond) {
			return
		}
	}
}

// measureWindow returns how long window took, and the brokers' CPU time in it. It is what -profile profiles.
func (t *trial) measureWindow(ctx context.Context, window func() error) (took, used time.Duration, err error) {
	stopProfiles, err := t.startProfiles(ctx)
	if err != nil {
		return 0, 0, err
	}
	start, cpuBefore := time.Now(), cpuTime(t.Nodes)
	err = window()
	took, used = time.Since(start), cpuTime(t.Nodes)-cpuBefore
	return took, used, errors.Join(err, stopProfiles())
}

// timed runs load until it sees m.stop, and gives the figures of the window after a short run-up.
func (t *trial) timed(ctx context.Context, load func(m *meter) error) (figures, error) {
	runUp := func(m *meter) {
		// It begins once the load has done something, so connecting and joining are not measured.
		m.awaitDone(ctx, 1)
		retry.Sleep(ctx, nil, t.window/10)
	}
	return t.measureLoad(ctx, load, runUp, func(*meter) { retry.Sleep(ctx, nil, t.window) })
}

// measureLoad runs load until it sees m.stop. It waits in runUp, and gives the figures of the time that it then waits in window.
func (t *trial) measureLoad(ctx context.Context, load func(*meter) error, runUp, window func(*meter)) (figures, error) {
	if err := resetPeak(t.Nodes); err != nil {
		return nil, err
	}

	var m meter
	loadErr := make(chan error, 1)
	go func() {
		defer m.ended.Store(true)
		loadErr <- inParallel(1, func(int) error { return load(&m) })
	}()
	runUp(&m)

	var done int64
	took, used, err := t.measureWindow(ctx, func() error {
		doneBefore := m.done.Load()
		m.inWindow.Store(true)
		window(&m)
		m.inWindow.Store(false)
		done = m.done.Load() - doneBefore
		return ctx.Err()
	})
	m.stop.Store(true)
	if err := errors.Join(<-loadErr, err); err != nil {
		return nil, err
	}
	if done == 0 {
		return nil, errNoProgress
	}

	f := figures{rate: float64(done) / took.Seconds(), cpu: micros(used) / float64(done)}
	if len(m.latencies) > 0 {
		maps.Copy(f, percentiles(m.latencies))
	}
	return t.withMemory(f)
}

func (t *trial) withMemory(f figures) (_ figures, err error) {
	f[memory], err = peakMiB(t.Nodes)
	return f, err
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
