package watchdog

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// probeInterval is below minCalm, so a fault that lasts is met again in time.
	probeInterval = time.Second
	// loneProbeInterval keeps a well broker idle where no other waits to take over.
	loneProbeInterval = 5 * time.Second
	maxSuspects       = 16
	// After badSectorAge a read that still fails is not expected to work again.
	badSectorAge = time.Minute
	// maxSpareBytes bounds the room above the floor that a full broker waits for.
	maxSpareBytes = 16 << 20

	probeFile = "probe" + vfs.TempSuffix
)

// suspect is a failed operation. One with no kind cannot be repeated.
type suspect struct {
	kind           vfs.OpKind
	path           string
	offset, length int64
}

func (s suspect) sameFile(other suspect) bool { return s.kind == other.kind && s.path == other.path }

// runProbes drops the errors of its probes: they go through the watched file system, which has recorded them.
func (w *Watchdog) runProbes(ctx context.Context, o Options) {
	fs, path := w.FS(), filepath.Join(o.Dir, probeFile)
	for {
		w.probeSpace(fs, o)
		interval := probeInterval
		switch {
		case w.sick.Load():
			unreadable := w.repeatSuspects(fs, o)
			if err := probeNewFile(fs, path); err != nil {
				unreadable = nil // the fault is not theirs alone
			}
			w.replaceBadSectors(unreadable, o)
		case o.Alone():
			interval = loneProbeInterval
		default:
			// A process with no file to spare takes no connection either, although its open logs work.
			_, _ = vfs.ReadFile(fs, path)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.wakeProber:
		case <-time.After(interval):
		}
	}
}

// probeSpace asks more room of a full broker than of a well one, or its first write would make it full again.
func (w *Watchdog) probeSpace(fs vfs.FS, o Options) {
	_, free, err := fs.Space(o.Dir)
	floor := o.Floor()
	needed := floor
	w.mu.Lock()
	if _, full := w.faults[image.DiskFull]; full {
		needed += min(max(floor/8, w.refused), maxSpareBytes)
	}
	w.mu.Unlock()
	if err == nil && free < needed {
		w.NoRoom(0, fmt.Errorf("%d bytes are free, and log.free.space.floor.bytes is %d", free, floor))
	}
}

func probeNewFile(fs vfs.FS, path string) error {
	err := vfs.WriteFile(fs, path, []byte{0})
	if err == nil {
		_, err = vfs.ReadFile(fs, path)
	}
	_ = fs.RemoveAll(path) // the next probe writes over it
	return err
}

func (w *Watchdog) repeatSuspects(fs vfs.FS, o Options) (unreadable []string) {
	w.mu.Lock()
	suspects := w.suspects
	w.suspects = nil
	w.mu.Unlock()
	for _, s := range suspects {
		if s.kind == vfs.OpWrite {
			o.ProbeWrite(s.path)
			continue
		}
		if file, err := fs.Open(s.path); err == nil {
			if _, err := io.Copy(io.Discard, io.NewSectionReader(file, s.offset, s.length)); err != nil {
				unreadable = append(unreadable, s.path)
			}
			file.Close()
		}
	}
	return unreadable
}

// replaceBadSectors replaces a file once at most, and few in all, since each log that is set aside keeps its space.
func (w *Watchdog) replaceBadSectors(unreadable []string, o Options) {
	since := map[string]time.Time{}
	for _, path := range unreadable {
		since[path] = cmp.Or(w.unreadableSince[path], time.Now())
		replaceable := len(w.replaced) < maxSuspects && !slices.Contains(w.replaced, path)
		if time.Since(since[path]) >= badSectorAge && replaceable && o.ReplaceUnreadable(path) {
			w.replaced = append(w.replaced, path)
		}
	}
	w.unreadableSince = since
}
