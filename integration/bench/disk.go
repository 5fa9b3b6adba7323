package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The rows in this file have more data than the page cache holds.

const (
	pageCacheBytes = 512 << 20
	cacheFills     = 6 // The row disk measures this many times pageCacheBytes, after once to fill the cache.
	coldBytes      = 512 << 20
)

// produceBeyondCache writes a fixed amount to the disk, with the broker's page cache capped. It times each request.
func produceBeyondCache(ctx context.Context, t *trial) (figures, error) {
	cacheSize := t.cacheSize()
	configs := map[string]string{"segment.bytes": fmt.Sprint(cacheSize / 4), "file.delete.delay.ms": "0"}
	top, err := t.createTopic(ctx, partitionCount, configs)
	if err != nil {
		return nil, err
	}

	f, acked, err := t.timeBeyondCache(ctx, top)
	if err != nil {
		return nil, err
	}
	if err := t.checkCachedAtMost(top, cacheSize+cacheSize/10); err != nil {
		return nil, fmt.Errorf("the cgroup's cap was not in force: %w", err)
	}
	return f, top.verify(ctx, acked)
}

func beyondCacheFloor(ctx context.Context, t *trial) (figures, error) {
	f, _, err := t.timeBeyondCache(ctx, t.floorTopic())
	return f, err
}

// cacheSize has a lower bound, since under a much smaller cap the kernel would kill a JVM whose heap grows between two adjustments.
func (t *trial) cacheSize() int64 { return int64(max(t.scaled(pageCacheBytes), 128<<20)) }

// timeBeyondCache also returns the records that each partition has acknowledged.
func (t *trial) timeBeyondCache(ctx context.Context, top topic) (f figures, acked []int64, err error) {
	cacheSize := t.cacheSize()
	group, err := enterMemoryCgroup(t.Nodes[0].Pid())
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, group.close()) }()
	if err := group.capPageCache(cacheSize); err != nil {
		return nil, nil, err
	}

	s := mediumShape()
	s.timesWrites = true
	load := func(m *meter) error {
		return inParallel(2, func(task int) (err error) {
			defer m.stop.Store(true)
			if task == 0 {
				acked, err = s.generate(ctx, top, math.MaxInt, m)
				return err
			}
			for err == nil && !m.stop.Load() && retry.Sleep(ctx, nil, 50*time.Millisecond) {
				err = group.capPageCache(cacheSize)
			}
			return err
		})
	}
	recordsPerFill := cacheSize / int64(s.size)
	f, err = t.measureLoad(ctx, load,
		func(m *meter) { m.awaitDone(ctx, recordsPerFill) },
		func(m *meter) { m.awaitDone(ctx, m.done.Load()+cacheFills*recordsPerFill) })
	return f, acked, err
}

// latencyBesideColdReader is latency while another consumer reads from the disk as fast as it can, and checks the CRCs.
// The backlog is evicted before each of its passes, and the time that this takes does not count against its rate.
func latencyBesideColdReader(ctx context.Context, t *trial) (f figures, err error) {
	old, acked, err := t.fill(ctx, 1, coldBytes, 1000)
	if err != nil {
		return nil, err
	}
	var evicting time.Duration
	evict := func() error {
		defer func(start time.Time) { evicting += time.Since(start) }(time.Now())
		if err := t.eachSegment(old, dropFromCache); err != nil {
			return err
		}
		// Pages that a socket still holds cannot be dropped.
		return t.checkCachedAtMost(old, 8<<20)
	}
	if err := evict(); err != nil { // This one writes the backlog out, which must not disturb the window.
		return nil, err
	}

	var m meter
	var reading time.Duration
	err = inParallel(2, func(task int) (err error) {
		if task == 0 {
			start, evictingBefore := time.Now(), evicting
			err = old.reread(ctx, 0, acked[0], &m, evict, batch.Batch.CheckCRC)
			reading = time.Since(start) - (evicting - evictingBefore)
			return err
		}
		defer m.stop.Store(true)
		f, err = latency(ctx, t)
		return err
	})
	if err != nil {
		return nil, err
	}
	f[readRate] = float64(m.done.Load()) / reading.Seconds()
	return f, nil
}

// eachSegment visits the paths of a topic's segments on the disk of a lone broker.
func (t *trial) eachSegment(top topic, visit func(path string) error) error {
	pattern := filepath.Join(t.Nodes[0].DataDir, top.name+"-*", "*.log")
	paths, _ := filepath.Glob(pattern) // It fails only on a malformed pattern.
	if len(paths) == 0 {
		return &fs.PathError{Op: "find segments", Path: pattern, Err: fs.ErrNotExist}
	}
	for _, path := range paths {
		if err := visit(path); err != nil {
			return err
		}
	}
	return nil
}

func syncFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func dropFromCache(path string) error {
	f, err := vfs.OS().Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.DropCache(), f.Close())
}

// checkCachedAtMost fails if the page cache holds more than limit bytes of a topic's segments.
func (t *trial) checkCachedAtMost(top topic, limit int64) error {
	var total int64
	err := t.eachSegment(top, func(path string) error {
		cached, err := cachedBytes(path)
		total += cached
		return err
	})
	if err == nil && total > limit {
		err = fmt.Errorf("the page cache holds %d MiB of %s, and may hold %d", total>>20, top.name, limit>>20)
	}
	return err
}

// cachedBytes is how much of a file is in the page cache; see mincore(2).
func cachedBytes(path string) (cached int64, err error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return 0, err
	}

	mapped, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, unix.Munmap(mapped)) }()

	pageSize := os.Getpagesize()
	pages := make([]byte, (len(mapped)+pageSize-1)/pageSize)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 {
		return 0, errno
	}
	for _, page := range pages {
		cached += int64(page&1) * int64(pageSize)
	}
	return cached, nil
}
