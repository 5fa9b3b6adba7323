package watchdog

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	testFloor    = 8000
	identityPath = "/" + manifest.IdentityFile
)

type rig struct {
	*testing.T
	disk *vfs.Mem
	fs   vfs.FS
	file vfs.File

	mu      sync.Mutex
	reports []image.Sickness
}

func watched(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, disk: vfs.NewMem()}
		w := New(r.disk)
		r.fs = w.FS()
		r.must(vfs.WriteFile(r.disk, identityPath, nil))
		var err error
		r.file, err = r.fs.Create("/0.log")
		r.must(err)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()
		running.Go(func() {
			w.Run(ctx, Options{
				Dir: "/", Floor: func() int64 { return testFloor }, Alone: func() bool { return false }, ProbeWrite: func(string) {},
				Report: func(s image.Sickness) {
					r.mu.Lock()
					defer r.mu.Unlock()
					r.reports = append(r.reports, s)
				},
			})
		})
		r.expectAfter(time.Minute + tick/2)
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// expectAfter demands exactly these reports since its last call.
func (r *rig) expectAfter(d time.Duration, want ...image.Sickness) {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.reports, want) {
		r.Fatalf("after %v the reports are %q, want %q", d, r.reports, want)
	}
	r.reports = nil
}

func (r *rig) before(kind vfs.OpKind, path string, hook func() error) {
	r.disk.SetHook(func(op vfs.Op) error {
		if op == (vfs.Op{Kind: kind, Path: path}) {
			return hook()
		}
		return nil
	})
}

func TestFailedReadIsRepeatedUntilItWorks(t *testing.T) {
	watched(t, func(r *rig) {
		r.before(vfs.OpRead, "/0.log", func() error { return syscall.EIO })
		if _, err := r.file.ReadAt(make([]byte, 1), 0); !errors.Is(err, syscall.EIO) {
			r.Fatalf("the read gave %v", err)
		}
		r.expectAfter(0, image.DiskFailing)
		r.expectAfter(30 * time.Second)
		r.disk.SetHook(nil)
		r.expectAfter(minRecoveryTime+tick, image.Well)
	})
}

func TestErrorsOfOneNameAreNoSickness(t *testing.T) {
	watched(t, func(r *rig) {
		for _, cause := range []error{fs.ErrNotExist, syscall.ENAMETOOLONG, syscall.ENOTDIR, syscall.EEXIST} {
			r.before(vfs.OpCreate, "/name", func() error { return cause })
			if _, err := r.fs.Create("/name"); !errors.Is(err, cause) {
				r.Fatalf("got %v, want %v", err, cause)
			}
		}
		r.expectAfter(time.Second)
	})
}

func TestMissingDataDirectoryIsAFailingDisk(t *testing.T) {
	watched(t, func(r *rig) {
		r.must(r.disk.Rename(identityPath, "/elsewhere"))
		r.expectAfter(probeInterval, image.DiskFailing)
		r.expectAfter(time.Minute)
		r.must(r.disk.Rename("/elsewhere", identityPath))
		r.expectAfter(minRecoveryTime+tick, image.Well)
	})
}

func TestOnlyAnOperationPastItsLimitHangs(t *testing.T) {
	watched(t, func(r *rig) {
		slow := func(kind vfs.OpKind, d time.Duration) {
			r.before(kind, "/0.log", func() error {
				time.Sleep(d)
				return nil
			})
		}
		slow(vfs.OpWrite, foregroundLimit-time.Millisecond)
		var writers sync.WaitGroup
		for range 100 {
			writers.Go(func() { _, _ = r.file.WriteAt([]byte{1}, 0) })
			time.Sleep(100 * time.Millisecond)
		}
		writers.Wait()
		slow(vfs.OpSync, backgroundLimit/2)
		_ = r.fs.Sync("/0.log")
		r.expectAfter(time.Second)

		slow(vfs.OpWrite, time.Minute)
		writers.Go(func() { _, _ = r.file.WriteAt([]byte{1}, 0) })
		r.expectAfter(foregroundLimit+tick, image.DiskHung)
		r.before(vfs.OpWrite, "/"+probeFile, func() error {
			time.Sleep(10 * time.Second)
			return nil
		})
		writers.Wait()
		r.expectAfter(time.Minute)
		r.disk.SetHook(nil)
		r.expectAfter(10*time.Second+minRecoveryTime+tick, image.Well)
	})
}

func TestFullDiskNeedsRoomToSpare(t *testing.T) {
	watched(t, func(r *rig) {
		r.disk.SetCapacity(testFloor)
		r.expectAfter(time.Minute)
		r.disk.SetCapacity(testFloor - 1)
		r.expectAfter(probeInterval, image.DiskFull)
		r.disk.SetCapacity(testFloor + 1)
		r.expectAfter(time.Minute)
		r.disk.SetCapacity(testFloor + testFloor/8)
		r.expectAfter(minRecoveryTime+tick, image.Well)
	})
}

// Each round of retention asks for a sync, which on an idle broker has no path.
func TestASyncOfNothingIsNotTimed(t *testing.T) {
	w := New(vfs.NewMem())
	counted := func() (syncs uint64) {
		for i := range w.SyncTimes().Buckets {
			syncs += w.SyncTimes().Buckets[i].Load()
		}
		return syncs
	}
	if err := w.FS().Sync(); err != nil || counted() != 0 || len(w.wakeMonitor) != 0 {
		t.Fatalf("%d syncs are counted, and %d wake-ups wait: %v", counted(), len(w.wakeMonitor), err)
	}
	if err := w.FS().Sync("/"); err != nil || counted() != 1 || len(w.wakeMonitor) != 1 {
		t.Fatalf("after a real one, %d syncs are counted, and %d wake-ups wait: %v", counted(), len(w.wakeMonitor), err)
	}
}
