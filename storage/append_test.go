package storage

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestSequences(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	for _, c := range []struct {
		epoch    int16
		sequence int32
		want     error
	}{
		{1, math.MaxInt32 - 1, nil}, // a producer that is not known may start anywhere
		{1, 0, ErrOutOfOrderSequence},
		{1, math.MaxInt32, nil},
		{1, 0, nil},
		{1, 2, ErrOutOfOrderSequence},
		{0, 1, ErrProducerEpoch},
		{2, 1, ErrOutOfOrderSequence},
		{2, 0, nil}, {2, 1, nil}, {2, 2, nil}, {2, 3, nil}, {2, 4, nil}, {2, 5, nil},
		{2, 0, ErrOutOfOrderSequence}, // too old to be known as a retry
	} {
		a := sequenced(9, c.epoch, c.sequence, one)
		wantError(t, r.try(a), c.want)
		equal(t, "duplicate", a.Duplicate, false)
		equal(t, "no offset with an error", a.FirstOffset == -1, c.want != nil)
	}
}

func TestAppendsInOneCallAreJudgedAlone(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	appends := []*Append{
		sequenced(9, 0, 0, one), sequenced(9, 0, 2, one), sequenced(9, 0, 0, one), sequenced(9, 0, 1, one),
		plain(batch.Record{Value: make([]byte, 700)}), {Batch: make([]byte, 10)}, plain(one),
	}
	r.Append(0, appends...)
	for i, want := range []error{nil, ErrOutOfOrderSequence, nil, nil, ErrBatchTooLarge, ErrBadBatch, nil} {
		wantError(t, appends[i].Err, want)
		equal(t, "offset", appends[i].FirstOffset, []int64{0, -1, 0, 1, -1, -1, 2}[i])
	}
}

func TestLogAppendTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(r *rig) { r.topic.LogAppendTime = true })
		old, nowMs := batch.Record{Timestamp: 5}, time.Now().UnixMilli()
		for range 2 { // the second is a retry
			a := sequenced(9, 0, 0, old)
			r.put(a)
			equal(t, "reported time", a.LogAppendTime, nowMs)
			time.Sleep(time.Second)
		}
		equal(t, "stored time", r.batches()[0].MaxTimestamp(), nowMs)
	})
}

func TestMarkerVoidsGuard(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	late := r.transactional(9, 0, 0, one)
	r.put(endTxn(9, 0, false))
	next := r.transactional(9, 0, 0, one)
	wantError(t, r.try(late), ErrUnverified)
	r.put(next)
	_, needed, _ := r.BeginVerification(9, 0, 1, false)
	equal(t, "a check is needed inside a transaction", needed, false)
	wantError(t, r.try(sequenced(9, 0, 1, one)), ErrInvalidTxnState)
	held := r.transactional(9, 0, 1, one)
	r.put(endTxn(9, 0, false))
	wantError(t, r.try(held), ErrUnverified)
	r.commitAll()
	equal(t, "last stable offset", r.Offsets().LastStable, 3)
}

func TestBatchCannotOvertakeOneBeingVerified(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	first, second := r.transactional(9, 0, 0, one), r.transactional(9, 0, 1, one)
	wantError(t, r.try(second), ErrOutOfOrderSequence)
	r.put(first, second)
}

func TestMarkersThatBumpTheEpoch(t *testing.T) {
	r, one := newRig(t), record("k", "v")
	write := func(epoch int16, sequence int32) *Append {
		guard, _, _ := r.BeginVerification(9, epoch, sequence, true)
		a := r.transactional(9, epoch, sequence, one)
		a.Guard = guard
		return a
	}
	end := func(epoch int16, coordinatorEpoch int32, decision int64) *Append {
		marker := batch.BuildMarker(9, epoch, coordinatorEpoch, true, 1)
		return &Append{Batch: marker, Origin: Coordinator, TxnVersion: 2, Decision: decision}
	}
	wantError(t, r.try(write(0, 3)), ErrOutOfOrderSequence)
	r.put(write(0, 0))
	early := write(1, 0) // checked before the previous transaction's marker arrives
	r.put(end(1, 5, 100), end(1, 5, -1), early)
	wantError(t, r.try(end(1, 5, -1)), ErrProducerEpoch)
	wantError(t, r.try(end(2, 4, -1)), ErrCoordinatorFenced)
	r.put(end(2, 5, 110), write(2, 0))
	for _, stale := range []*Append{end(2, 5, 110), end(1, 5, 100), end(3, 4, 120)} {
		r.put(stale)
		alike(t, "a stale marker", []any{stale.Duplicate, stale.EndOffset}, []any{true, 5})
	}
	equal(t, "the next transaction is still open", r.Producers()[0].TxnFirstOffset, 5)
	_, _, err := r.BeginVerification(9, 1, 0, true)
	wantError(t, err, ErrProducerEpoch)
}

func TestProducersExpireUnlessInATransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(r *rig) { r.broker.ProducerIDExpiration = time.Hour })
		old := batch.Record{Timestamp: 1}
		r.put(sequenced(1, 0, 0, old), r.transactional(2, 0, 0, old), r.transactional(3, 0, 0, old))
		time.Sleep(50 * time.Minute)
		r.put(endTxn(3, 0, true))
		r.store.applyRetention()
		equal(t, "producers", len(r.Producers()), 3)
		time.Sleep(50 * time.Minute)
		r.store.applyRetention()
		r.restart()
		alike(t, "known", []bool{r.HasProducer(1), r.HasProducer(2), r.HasProducer(3)}, []bool{false, true, true})
	})
}

func TestEndOfEpoch(t *testing.T) {
	r := newRig(t)
	for _, epoch := range []int32{2, 3, 5} {
		r.StartEpoch(epoch)
		r.fill(2)
	}
	r.StartEpoch(6)
	r.StartEpoch(8)
	for epoch, want := range map[int32]string{-1: "[-1 -1]", 1: "[1 0]", 2: "[2 2]", 4: "[3 4]", 7: "[5 6]", 8: "[8 6]", 9: "[-1 -1]"} {
		found, end := r.EndOfEpoch(epoch)
		alike(t, "end of epoch", []any{found, end}, want)
	}
	equal(t, "last batch's epoch", r.LastBatchEpoch(), 5)
	must(t, r.Truncate(6))
	equal(t, "latest epoch after cutting nothing", r.latestEpoch(), 5)
}

func TestAPrefaceIsWrittenOnlyWithItsBatch(t *testing.T) {
	r := newRig(t)
	errRefused := errors.New("refused")
	try := func(sequence int32, refusal error) *Append {
		a := sequenced(1, 0, sequence, record("k", "v"))
		a.Preface = func(int32, int64) (batch.Batch, error) {
			return batch.BuildControl([]batch.Record{record("control", "v")}), refusal
		}
		r.Append(0, a)
		return a
	}
	first := try(0, nil)
	alike(t, "the first batch", []any{first.Err, first.PreviousEnd, first.FirstOffset}, []any{nil, int64(0), int64(1)})
	retry := try(0, errRefused)
	alike(t, "its retry", []any{retry.Err, retry.Duplicate, retry.FirstOffset}, []any{nil, true, int64(1)})
	wantError(t, try(1, errRefused).Err, errRefused)
	wantError(t, try(2, nil).Err, ErrOutOfOrderSequence)
	equal(t, "offset of the second batch", try(1, nil).FirstOffset, 3)
	must(t, r.Sync(math.MaxInt64))
	r.restart()
	var control []bool
	for _, b := range r.batches() {
		control = append(control, b.Control())
	}
	alike(t, "control batches", control, []bool{true, false, true, false})
}
