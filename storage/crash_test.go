package storage

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// story is a fixed life of one log, with a transaction open throughout, told
// to the log and its model step by step.
type story struct {
	*rig
	model   model
	durable int64
	epoch   int32
}

func (s *story) write(appends ...*Append) error {
	s.Append(s.epoch, appends...)
	var errs []error
	for _, a := range appends {
		errs = append(errs, a.Err)
		if a.Err == nil && !a.Duplicate {
			s.model.history = append(s.model.history, a.Batch)
		}
	}
	return errors.Join(errs...)
}

func (s *story) send(pid int64) error {
	p, _ := s.model.producer(pid)
	if pid == 0 {
		return s.write(sequenced(0, 0, p.LastSequence+1, record("k", "v")), sequenced(0, 0, p.LastSequence+2, record("k", "w")))
	}
	return s.write(s.transactional(pid, 0, p.LastSequence+1, record("k", "v"), record("l", "v")))
}

func (s *story) madeDurable(err error) error {
	if err == nil {
		s.durable = s.model.end()
	}
	return err
}

// steps returns the story. A step that failed may be taken again.
func (s *story) steps() []func() error {
	send := func(pid int64) func() error { return func() error { return s.send(pid) } }
	end := func(commit bool) func() error { return func() error { return s.write(endTxn(2, 0, commit)) } }
	elect := func() error { s.epoch++; s.StartEpoch(s.epoch); return nil }
	commit := func() error { s.commitAll(); s.model.highWatermark = s.model.end(); return nil }
	flush := func() error { return s.madeDurable(s.store.Flush()) }
	sync := func() error { return s.madeDurable(s.Sync(math.MaxInt64)) }
	truncate := func() error {
		s.model.truncate(14)
		s.durable = min(s.durable, s.model.end())
		return s.madeDurable(s.Truncate(14))
	}
	advance := func() error { s.model.start = 14; return s.AdvanceStart(14) }
	empty := func() error {
		s.model, s.durable = model{start: 90, highWatermark: 90, floor: 90}, 90
		return s.TruncateAll(90)
	}
	return []func() error{
		send(0), send(1), sync, send(2), send(0), end(false), commit, flush, elect, send(2), send(0), send(1), end(true),
		send(0), send(0), flush, send(2), send(0), end(false), send(0), send(0), sync, truncate, elect, send(0), send(2), end(false),
		send(0), send(1), commit, advance, send(0), send(0), send(0), empty, send(1), send(0), flush,
	}
}

func crashes(seed int) []vfs.Crash {
	first := uint64(seed)
	return []vfs.Crash{vfs.Kill(), vfs.LoseUnsynced(), vfs.PowerCut(first), vfs.PowerCut(first + 1e6), vfs.PowerCut(first + 2e6)}
}

// crashPoints runs f, and returns the disk as each crash before each of its changes would leave it.
func crashPoints(disk *vfs.Mem, seed int, f func()) (disks []*vfs.Mem) {
	disk.SetHook(func(op vfs.Op) error {
		if op.Mutates() {
			for _, how := range crashes(seed*1000 + len(disks)) {
				disks = append(disks, disk.Clone(how))
			}
		}
		return nil
	})
	defer disk.SetHook(nil)
	f()
	return disks
}

// checkCrashed checks a log that crashed on the way from one state to another.
func checkCrashed(r *rig, before, after story) model {
	r.t.Helper()
	got, m := r.Offsets(), after.model
	switch {
	case got.End == 0 && after.model.floor > before.model.floor: // emptied, and its new start not yet recorded
		m, before.durable = model{}, 0
	case got.Start != after.model.start || got.End > after.model.end():
		m = before.model
	}
	m.highWatermark = max(before.model.highWatermark, after.model.highWatermark)
	m.recovered(r, min(before.durable, after.durable))
	return m
}

func TestCrashAtEveryChange(t *testing.T) {
	s := &story{rig: newRig(t)}
	var points int
	for i, step := range s.steps() {
		before := *s
		disks := crashPoints(s.disk, i, func() { must(t, step()) })
		for _, disk := range disks {
			r := s.on(disk)
			next := story{rig: r, model: checkCrashed(r, before, *s), epoch: s.epoch + 1}
			must(t, next.send(0))
			r.restart()
			next.model.check(r)
		}
		points += len(disks)
		r := s.on(s.disk.Clone(vfs.LoseUnsynced()))
		checkCrashed(r, *s, *s)
	}
	equal(t, "enough crashes were tried", points > 500, true)
}

func TestCrashDuringRecovery(t *testing.T) {
	s := &story{rig: newRig(t)}
	for _, step := range s.steps()[:21] {
		must(t, step())
	}
	for seed := range 6 {
		first := s.disk.Clone(crashes(seed)[seed%5])
		for _, disk := range crashPoints(first, seed, func() { s.on(first) }) {
			checkCrashed(s.on(disk), *s, *s)
		}
	}
}

func TestCrashWhileFormatting(t *testing.T) {
	r := newRig(t)
	disk := vfs.NewMem()
	var id manifest.Identity
	for _, crashed := range crashPoints(disk, 0, func() { id = r.on(disk).store.Identity() }) {
		r.on(crashed).fill(1)
	}
	equal(t, "identity", r.on(disk.Clone(vfs.LoseUnsynced())).store.Identity(), id)
}

// failNth makes the nth operation fail, and reports what it was.
func failNth(disk *vfs.Mem, n int, err error) (failed *vfs.Op) {
	failed = &vfs.Op{}
	disk.SetHook(func(op vfs.Op) error {
		n--
		if n != -1 {
			return nil
		}
		*failed = op
		return err
	})
	return failed
}

// A failed sync ends the store. After any other failure, trying again works.
func TestEachOperationFailsInTurn(t *testing.T) {
	for n := 0; ; n++ {
		s := &story{rig: newRig(t)}
		failed := failNth(s.disk, n, syscall.EIO)
		for _, step := range s.steps() {
			before := *s
			err := step()
			if err != nil && failed.Kind == vfs.OpSync {
				equal(t, "fatal errors", s.fatals.Load(), 1)
				equal(t, "append after a failed sync fails", s.try(plain(record("k", "v"))) != nil, true)
				equal(t, "close after a failed sync fails", s.store.Close(7) != nil, true)
				s.fatals.Store(0)
				s.crash(vfs.PowerCut(uint64(n)))
				equal(t, "previous broker epoch", s.store.PreviousBrokerEpoch(), -1)
				s.model = checkCrashed(s.rig, before, *s)
				break
			}
			if err != nil {
				err = step()
				if err != nil {
					t.Fatalf("a retry after %v failed: %v", *failed, err)
				}
			}
		}
		s.disk.SetHook(nil)
		s.restart()
		s.model.check(s.rig)
		if failed.Kind == "" {
			equal(t, "enough operations were tried", n > 100, true)
			return
		}
	}
}

func TestDiskFillsAtEveryStage(t *testing.T) {
	for capacity := int64(150); capacity < 4500; capacity += 37 {
		s := &story{rig: newRig(t)}
		s.disk.SetCapacity(capacity)
		for _, step := range s.steps() {
			before := *s
			if err := step(); err != nil {
				wantError(t, err, ErrDiskFull)
				checkCrashed(s.on(s.disk.Clone(vfs.Kill())), before, *s)
				s.disk.SetCapacity(1 << 30)
				must(t, step())
			}
		}
		s.restart()
		s.model.check(s.rig)
	}
}

func TestCrashWhileDeletingAndRecreating(t *testing.T) {
	for _, remove := range []func(*Store, *Log) error{(*Store).Delete, (*Store).SetAside} {
		r := newRig(t)
		r.fill(20)
		must(t, r.store.Flush())
		disks := crashPoints(r.disk, 0, func() {
			must(t, remove(r.store, r.Log))
			r.Log = r.store.Log(testID(), r.topic)
			r.fill(1)
			must(t, r.store.Flush())
		})
		for _, disk := range disks {
			crashed := r.on(disk)
			equal(t, "damage", crashed.Damage(), nil)
			n := len(crashed.batches())
			equal(t, fmt.Sprint("the old log or the new, with batches: ", n), slices.Contains([]int{0, 1, 20}, n), true)
		}
	}
}
