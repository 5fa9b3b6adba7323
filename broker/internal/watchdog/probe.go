package watchdog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// probeInterval is below minRecoveryTime, so a fault that lasts is met again in time.
	probeInterval = time.Second
	// loneProbeInterval keeps a lone broker that is well nearly idle, since no other broker waits to take over.
	loneProbeInterval = 5 * time.Second
	// maxFailedOps bounds the operations that one round of probes repeats, and the files that are ever replaced.
	maxFailedOps = 16
	// After badSectorAge a read that still fails is not expected to work again.
	badSectorAge = time.Minute
	// maxSpareBytes bounds the room above the floor that a full broker waits for.
	maxSpareBytes = 16 << 20

	probeFile = "probe" + vfs.TempSuffix
)

// failedOp describes an operation well enough to repeat it. One with no kind cannot be repeated.
type failedOp struct {
	kind           vfs.OpKind
	path           string
	offset, length int64
}

func (op failedOp) sameKindAndFile(other failedOp) bool {
	return op.kind == other.kind && op.path == other.path
}

// runProbes exercises the disk until ctx ends. It drops the errors of its probes, because they go through the watched file
// system, which has recorded them.
func (w *Watchdog) runProbes(ctx context.Context, opts Options) {
	fs, path := w.FS(), filepath.Join(opts.Dir, probeFile)
	for {
		w.probeSpace(fs, opts)
		w.probeIdentity(opts.Dir)
		interval := probeInterval
		switch {
		case w.sick.Load():
			unreadable := w.repeatFailedOps(fs, opts)
			if err := probeNewFile(fs, path); err != nil {
				unreadable = nil // The whole disk fails, so replacing those files would not help.
			}
			w.replaceBadSectors(unreadable, opts)
		case opts.Alone():
			interval = loneProbeInterval
		default:
			// This open shows a process that is out of files. Its open logs go on working, but it can take no connection.
			_, _ = vfs.ReadFile(fs, path)
		}
		if !retry.Sleep(ctx, w.wakeProber, interval) {
			return
		}
	}
}

// probeSpace records a full disk if too little is free. A broker that is full already needs some room above the floor, or its
// first write would make it full again.
func (w *Watchdog) probeSpace(fs vfs.FS, opts Options) {
	_, free, err := fs.Space(opts.Dir)
	floor := opts.Floor()
	needed := floor
	w.mu.Lock()
	if _, full := w.faults[image.DiskFull]; full {
		needed += min(max(floor/8, w.refusedBytes), maxSpareBytes)
	}
	w.mu.Unlock()
	if err == nil && free < needed {
		w.NoRoom(0, fmt.Errorf("%d bytes are free, and log.free.space.floor.bytes is %d", free, floor))
	}
}

// probeIdentity records a failing disk if the data directory has been deleted, emptied, moved or unmounted. No operation shows
// that: open files go on working, and any other is only missing, which says nothing of the disk.
func (w *Watchdog) probeIdentity(dir string) {
	defer w.startTiming(&w.foreground).stop()
	if _, err := w.fs.Size(filepath.Join(dir, manifest.IdentityFile)); errors.Is(err, os.ErrNotExist) {
		w.recordFault(image.DiskFailing, fmt.Errorf("the data directory is gone: %w", err), failedOp{})
	}
}

// probeNewFile creates, writes and reads a file, as a new segment would.
func probeNewFile(fs vfs.FS, path string) error {
	err := vfs.WriteFile(fs, path, []byte{0})
	if err == nil {
		_, err = vfs.ReadFile(fs, path)
	}
	_ = fs.RemoveAll(path) // If this fails, the next probe writes over the file.
	return err
}

// repeatFailedOps tries each failed operation again, and returns the files that still cannot be read. An operation that fails
// again is recorded again, and so is repeated in the next round.
func (w *Watchdog) repeatFailedOps(fs vfs.FS, opts Options) (unreadable []string) {
	w.mu.Lock()
	failedOps := w.failedOps
	w.failedOps = nil
	w.mu.Unlock()

	for _, op := range failedOps {
		if op.kind == vfs.OpWrite {
			opts.ProbeWrite(op.path)
			continue
		}
		if file, err := fs.Open(op.path); err == nil {
			if _, err := io.Copy(io.Discard, io.NewSectionReader(file, op.offset, op.length)); err != nil {
				unreadable = append(unreadable, op.path)
			}
			file.Close()
		}
	}
	return unreadable
}

// replaceBadSectors has a log fetched again from its leader if one of its files has been unreadable for badSectorAge. It does
// so once at most for a file, and for few in all, since each log that is set aside keeps its space.
func (w *Watchdog) replaceBadSectors(unreadable []string, opts Options) {
	since := map[string]time.Time{}
	for _, path := range unreadable {
		since[path] = cmp.Or(w.unreadableSince[path], time.Now())
		replaceable := len(w.replaced) < maxFailedOps && !slices.Contains(w.replaced, path)
		if time.Since(since[path]) >= badSectorAge && replaceable && opts.ReplaceUnreadable(path) {
			w.replaced = append(w.replaced, path)
		}
	}
	w.unreadableSince = since
}
