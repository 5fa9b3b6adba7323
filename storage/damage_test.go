package storage

import (
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// checkServed reads at every offset. Only those from lost up to found may fail, and must.
func (r *rig) checkServed(lost, found int64) {
	r.t.Helper()
	for offset := range r.Offsets().End {
		data, _, err := r.bytes(offset, math.MaxInt64, 1<<20, true)
		if _, damaged := errors.AsType[*CorruptionError](err); damaged != (lost <= offset && offset < found) {
			r.t.Fatalf("read at %d, with damage from %d to %d: %v", offset, lost, found, err)
		} else if !damaged {
			must(r.t, err)
			equal(r.t, "first offset", split(r.t, data)[0].BaseOffset(), offset)
		}
	}
}

func (r *rig) scrub() { r.store.scrub(func(int64) error { return nil }) }

func TestAnyFlippedBitIsFoundAndFenced(t *testing.T) {
	clean := newRig(t)
	clean.fill(12)
	size := int64(len(clean.batches()[0]))
	clean.stop()
	for position := 2 * size; position < 3*size; position++ {
		r := clean.on(clean.disk.Clone(vfs.Kill()))
		r.flipBit(r.path(0, segment.LogSuffix), position)
		r.scrub()
		d := r.Damage()
		if d == nil {
			t.Fatalf("a flipped bit at %d went unnoticed", position)
		}
		alike(t, "damage", []any{d.File, d.Position, d.Offset}, []any{r.path(0, segment.LogSuffix), 2 * size, 2})
		equal(t, "damage ends by the next index row", d.EndOffset <= 4, true)
		r.fill(1)
		r.checkServed(2, d.EndOffset)
		r.restart()
		r.checkServed(2, d.EndOffset)
	}
}

func TestLostFilesAreDamageEvenAfterACleanStop(t *testing.T) {
	for name, c := range map[string]struct {
		harm        func(*rig) error
		lost, found int64
	}{
		"first segment":  {func(r *rig) error { return r.disk.RemoveAll(r.path(0, segment.LogSuffix)) }, 0, 8},
		"middle segment": {func(r *rig) error { return r.disk.RemoveAll(r.path(8, segment.LogSuffix)) }, 8, 16},
		"last segment":   {func(r *rig) error { return r.disk.RemoveAll(r.path(16, segment.LogSuffix)) }, 16, 20},
		"last bytes":     {func(r *rig) error { return r.store.truncateFile(r.path(16, segment.LogSuffix), 3*84+5) }, 19, 20},
		"directory":      {func(r *rig) error { return r.disk.RemoveAll(r.dir) }, 0, 20},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fill(20)
			r.stop()
			must(t, errors.Join(c.harm(r), r.disk.Sync(r.path(16, segment.LogSuffix), r.dir, testDir)))
			r.open()
			equal(t, "first damaged offset", r.Damage().Offset, c.lost)
			r.fill(3)
			equal(t, "end", r.Offsets().End, 23)
			r.checkServed(c.lost, c.found)
			r.restart()
			r.checkServed(c.lost, c.found)
			must(t, r.AdvanceStart(c.found))
			equal(t, "damage below the start", r.Damage(), nil)
		})
	}
}

func TestTruncationRemovesDamage(t *testing.T) {
	r := newRig(t)
	r.fill(20)
	r.flipBit(r.path(8, segment.LogSuffix), 2*84+70)
	must(t, r.Check(10, 11))
	equal(t, "damaged offset", r.Damage().Offset, 10)
	must(t, r.Truncate(10))
	r.fill(3)
	r.restart()
	r.checkServed(0, 0)
}

func TestScrubReportsDamageAtItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inBackground, func(r *rig) { r.broker.LogScrubBytesPerSecond = 1000 })
		defer r.stop()
		r.fill(20)
		r.flipBit(r.path(16, segment.LogSuffix), 70)
		time.Sleep(10 * time.Second)
		equal(t, "reports too soon for the rate", r.damages.Load(), 0)
		time.Sleep(10 * time.Second)
		equal(t, "reports", r.damages.Load(), 1)
		r.checkServed(16, 17)
	})
}

func TestDerivedFilesAreRebuilt(t *testing.T) {
	s := &story{rig: newRig(t)}
	for _, step := range s.steps()[:21] {
		must(t, step())
	}
	s.stop()
	harms := []func(*rig, string){
		func(r *rig, path string) { must(t, r.disk.RemoveAll(path)) },
		func(r *rig, path string) { must(t, r.store.truncateFile(path, 5)) },
		func(r *rig, path string) { r.flipBit(path, 7) },
	}
	for _, name := range s.files() {
		for _, harm := range harms {
			if strings.HasSuffix(name, segment.LogSuffix) {
				continue
			}
			r, m := s.on(s.disk.Clone(vfs.Kill())), s.model
			r.stop()
			harm(r, r.dir+"/"+name)
			r.open()
			m.check(r)
			m.checkTimes(r, 0, m.end())
			r.restart()
			must(t, r.Truncate(20))
			m.truncate(20)
			m.check(r)
		}
	}
}

func TestDamagedCheckpointIsRefusedAndCanBeRebuilt(t *testing.T) {
	s := &story{rig: newRig(t)}
	for _, step := range s.steps()[:21] {
		must(t, step())
	}
	s.stop()
	path := s.store.checkpointPath()
	s.flipBit(path, 40)
	_, err := openWithoutWorkers(s.options())
	equal(t, "the error says what to do", err != nil && strings.Contains(err.Error(), path+" is damaged"), true)
	must(t, s.disk.RemoveAll(path))
	s.open()
	equal(t, "previous broker epoch", s.store.PreviousBrokerEpoch(), -1)
	s.model.recovered(s.rig, s.model.end())
}

func TestCheckpointThatLostItsEndIsNoCleanStop(t *testing.T) {
	r := newRig(t)
	r.fill(3)
	r.stop()
	must(t, r.store.truncateFile(r.store.checkpointPath(), r.store.checkpoint.Size()-1))
	r.open()
	equal(t, "previous broker epoch", r.store.PreviousBrokerEpoch(), -1)
	equal(t, "end", r.Offsets().End, 3)
}

func at(offset int64, epoch int32, records ...batch.Record) batch.Batch {
	b := plain(records...).Batch
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

func TestReplicaAppends(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	join := func(batches ...batch.Batch) (all []byte) {
		for _, b := range batches {
			all = append(all, b...)
		}
		return all
	}
	must(t, r.AppendReplica(join(at(0, 1, one), at(1, 1, one)[:65]), 1))
	must(t, r.AppendReplica(join(at(1, 1, one), at(2, 2, one)), 1))
	equal(t, "end", r.Offsets().End, 2)
	flipped := at(2, 1, one)
	flipped[65] ^= 1
	for _, bad := range []batch.Batch{flipped, at(1, 1, one), at(2, 0, one), at(math.MaxInt64, 1, one), make([]byte, 100)} {
		wantError(t, r.AppendReplica(bad, 5), ErrBadBatch)
	}
	must(t, r.AppendReplica(at(10, 2, one, one), 2))
	r.crash(vfs.LoseUnsynced())
	equal(t, "end after a gap and a power cut", r.Offsets().End, 12)
	must(t, r.Truncate(7))
	equal(t, "end after a cut inside the gap", r.Offsets().End, 7)
	r.fill(1)
	r.crash(vfs.Kill())
	r.scrub()
	equal(t, "damage", r.Damage(), nil)
	equal(t, "batches", len(r.batches()), 3)

	must(t, r.TruncateAll(21))
	must(t, r.AppendReplica(at(20, 3, one, one, one), 3))
	r.crash(vfs.LoseUnsynced())
	equal(t, "a start inside a batch", r.Offsets(), Offsets{21, 23, 21, 21, 23})
	equal(t, "its first batch", r.batches()[0].BaseOffset(), 20)
}

// A replica led in epoch 5 and wrote nothing. Its successor had more of epoch 3, and has compacted it since.
func TestEpochThatWroteNothingDoesNotClaimAGap(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	must(t, r.AppendReplica(at(0, 3, one), 3))
	r.StartEpoch(5)
	must(t, r.AppendReplica(at(10, 3, one), 6))
	equal(t, "epoch of the last batch", r.LastBatchEpoch(), 3)
	must(t, r.AppendReplica(at(11, 3, one), 6))
	r.scrub()
	equal(t, "damage", r.Damage(), nil)
}
