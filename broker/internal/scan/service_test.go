package scan

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

type fixture struct {
	*replicatest.Node
	t     *testing.T
	scans *Service
}

func withNode(t *testing.T, topicConfig map[string]string, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, topicConfig, replicatest.Alone())
		test(fixture{n, t, New(n.Manager)})
	})
}

// store appends a batch as it is, as the broker's own writers do.
func (f fixture) store(b batch.Batch) {
	f.t.Helper()
	leader, err := f.CurrentLeader(replicatest.Ref(0))
	write := &storage.Append{Batch: b, Origin: storage.Coordinator, Decision: -1}
	if err == nil && b.Transactional() && !b.Control() {
		write.Guard, _, err = leader.BeginVerification(b.ProducerID(), 0, b.BaseSequence(), false)
	}
	if err == nil {
		err = leader.Append(write)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func wholeLog() private.SearchArgs {
	cursor := private.NewCursor(0, private.LogStart, private.LogEnd)
	return private.SearchArgs{TopicID: replicatest.TopicID(), Cursors: []private.Cursor{cursor}, FieldBytes: 100}
}

func (f fixture) call(args private.SearchArgs) private.SearchResult {
	f.t.Helper()
	result, err := f.scans.Search(f.t.Context(), args, Schemas{})
	if err != nil {
		f.t.Fatal(err)
	}
	return result
}

// searchAll repeats the call until the cursor is done, and describes each match.
func (f fixture) searchAll(args private.SearchArgs) (found []string) {
	f.t.Helper()
	for !args.Cursors[0].Done() {
		result := f.call(args)
		next := result.Partitions[0].Next
		if err := result.Partitions[0].Err(); err != nil || next == args.Cursors[0] {
			f.t.Fatalf("no progress at %+v: %v", next, err)
		}
		for _, m := range result.Matches {
			found = append(found, fmt.Sprint(m.Offset, " ", m.Txn))
		}
		args.Cursors = []private.Cursor{next}
	}
	return found
}

// modelRecord is what the test knows of a record. The records of one transaction share its state.
type modelRecord struct {
	batch.Record
	state *private.TxnState
}

// writeAtRandom writes plain batches and those of two transactional producers, in every codec, with timestamps out of order.
func (f fixture) writeAtRandom(random *rand.Rand) (model []modelRecord) {
	open, sequences := map[int64]*private.TxnState{}, map[int64]int32{}
	for range 40 {
		producer, header, state := random.Int64N(3), batch.NoProducer(), new(private.TxnState)
		if open[producer] != nil && random.IntN(2) == 0 {
			commit := random.IntN(2) == 0
			f.store(batch.BuildMarker(producer, 0, 0, commit, 0))
			*open[producer] = map[bool]private.TxnState{true: private.TxnCommitted, false: private.TxnAborted}[commit]
			open[producer] = nil
			continue
		}

		records := make([]batch.Record, 1+random.IntN(5))
		if producer > 0 {
			if open[producer] == nil {
				open[producer] = new(private.TxnUncommitted)
			}
			header, state = batch.Header{ProducerID: producer, BaseSequence: sequences[producer], Transactional: true}, open[producer]
			sequences[producer] += int32(len(records))
		}
		for i := range records {
			records[i] = batch.Record{Offset: f.Offsets().End + int64(i), Timestamp: random.Int64N(100), Key: []byte{byte(random.IntN(2))}}
			model = append(model, modelRecord{records[i], state})
		}
		header.Codec = batch.Codec(random.IntN(5))
		f.store(batch.Build(header, records))
	}
	return model
}

func TestEveryMatchComesOnceWithItsTransactionsState(t *testing.T) {
	for seed := range uint64(10) {
		withNode(t, nil, func(f fixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			model := f.writeAtRandom(random)
			for range 10 {
				args, since, from := wholeLog(), random.Int64N(100), random.Int64N(20)
				args.Uncommitted, args.MaxMatches, args.MaxScanBytes = random.IntN(2) == 0, random.IntN(4), random.Int32N(300)
				args.Filter = private.Filter{Key: []byte{1}, SinceMs: &since}
				args.Cursors[0].From, args.Cursors[0].SeekSince = from, true

				var want []string
				for _, r := range model {
					visible := args.Uncommitted || r.Offset < f.Offsets().LastStable && *r.state != private.TxnAborted
					if visible && r.Key[0] == 1 && r.Timestamp >= since && r.Offset >= from {
						want = append(want, fmt.Sprint(r.Offset, " ", *r.state))
					}
				}
				if got := f.searchAll(args); !reflect.DeepEqual(got, want) {
					f.t.Fatalf("seed %d, %+v:\n got %q\nwant %q", seed, args, got, want)
				}
			}
		})
	}
}

func TestDelayedRecordsAreNotFoundEarly(t *testing.T) {
	withNode(t, map[string]string{"delivery.delay.ms": "60000", "message.timestamp.type": "LogAppendTime"}, func(f fixture) {
		f.Write(0, 10, 1)
		args := wholeLog()
		args.Uncommitted, args.Cursors[0].To = true, private.NoEnd
		time.Sleep(59 * time.Second)
		if early := f.call(args); len(early.Matches) > 0 || early.Partitions[0].End != 0 {
			f.t.Errorf("before it is due: %+v", early)
		}
		time.Sleep(2 * time.Second)
		if due := f.call(args); len(due.Matches) != 1 {
			f.t.Errorf("once it is due: %+v", due)
		}
	})
}

func TestCallEndsAtItsBudgetOfDecompressedBytes(t *testing.T) {
	withNode(t, nil, func(f fixture) {
		header := batch.NoProducer()
		header.Codec = batch.Zstd
		bomb := replicatest.OneRecord(header, maxCallBytes/16)
		for range 20 {
			f.store(append(batch.Batch{}, bomb...))
		}
		args := wholeLog()
		args.Filter.Key = []byte("absent")
		if next := f.call(args).Partitions[0].Next; next.From != 16 {
			f.t.Errorf("the call went on to %+v", next)
		}
	})
}

func TestDeletedOffsetsAreReported(t *testing.T) {
	withNode(t, nil, func(f fixture) {
		for range 5 {
			f.Write(0, 10, 1)
		}
		if err := f.Partition(0).Log().AdvanceStart(3); err != nil {
			f.t.Fatal(err)
		}
		args := wholeLog()
		args.Cursors[0].From = 1
		if got := f.call(args); got.Partitions[0].Deleted != 2 || got.Partitions[0].First != 3 || len(got.Matches) != 2 {
			f.t.Errorf("got %+v", got)
		}
	})
}

func TestCursorGoesBackToWhereAnUncleanElectionCutTheLog(t *testing.T) {
	withNode(t, nil, func(f fixture) {
		for range 3 {
			f.Write(0, 10, 1)
		}
		f.Change(func(p *image.Partition) { p.LeaderEpoch = 2 })
		for range 2 {
			f.Write(0, 10, 1)
		}

		// The leader of epoch 1 had other records at offsets 3 and 4.
		args := wholeLog()
		args.Cursors[0] = private.Cursor{From: 5, To: private.NoEnd, LeaderEpoch: 1}
		if got := f.call(args); !reflect.DeepEqual(got.Partitions[0].CutAt, new(int64(3))) || len(got.Matches) != 2 {
			f.t.Errorf("got %+v", got)
		}
		args.Cursors[0].LeaderEpoch = 3
		if got := f.call(args); !errors.Is(got.Partitions[0].Err(), kerr.NotLeaderForPartition) {
			f.t.Errorf("a leader that has been replaced answers %+v", got)
		}
	})
}

func TestSearchesTogetherRestAsLongAsTheyWorkWhileProducersWrite(t *testing.T) {
	for _, test := range []struct {
		name            string
		readTime        time.Duration
		rounds          int
		produces, rests bool
	}{
		{"beside a producer", 50 * time.Microsecond, 10, true, true},
		{"on an idle broker", 50 * time.Microsecond, 10, false, false},
		{"waiting for the disk", 5 * time.Millisecond, 1, true, false},
	} {
		withNode(t, nil, func(f fixture) {
			const slices, clients = 8, 3
			for range slices {
				f.Write(0, sliceBytes/2+1, 1)
			}
			time.Sleep(2 * time.Second)
			if err := f.Store.Flush(); err != nil {
				f.t.Fatal(err)
			}
			// The variable needs no lock if the searches really take turns.
			var read time.Duration
			f.Disk.SetHook(func(op vfs.Op) error {
				if op.Kind == vfs.OpRead {
					read += test.readTime
					time.Sleep(test.readTime)
				}
				return nil
			})

			start, args := time.Now(), wholeLog()
			args.Cursors[0].To = slices
			for range test.rounds {
				if test.produces {
					f.Write(0, 10, 1)
				}
				var searches sync.WaitGroup
				for range clients {
					searches.Go(func() { f.searchAll(args) })
				}
				searches.Wait()
			}

			least, most := read, read
			if test.rests {
				least, most = 2*read-maxCredit-minRest, 2*read
			}
			if took := time.Since(start); read < slices*clients*time.Duration(test.rounds)*test.readTime || took < least || took > most {
				f.t.Errorf("%s, %v of reading took %v", test.name, read, took)
			}
		})
	}
}

func TestCallsPastTheLimitAreRefusedAndWaitersCanLeave(t *testing.T) {
	withNode(t, nil, func(f fixture) {
		f.Write(0, 10, 1)
		f.scans.turn <- struct{}{}
		ctx, cancel := context.WithCancel(f.t.Context())
		for user := range maxCalls {
			go func() {
				_, _ = f.scans.Search(fairshare.WithClient(ctx, fairshare.Client{Host: fmt.Sprint(user)}), wholeLog(), Schemas{})
			}()
		}
		synctest.Wait()
		if _, err := f.scans.Search(ctx, wholeLog(), Schemas{}); !errors.Is(err, kerr.ThrottlingQuotaExceeded) {
			f.t.Errorf("one call too many got %v", err)
		}

		cancel()
		synctest.Wait()
		<-f.scans.turn
		if found := f.searchAll(wholeLog()); len(found) != 1 {
			f.t.Errorf("afterwards, a search found %q", found)
		}
	})
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for _, args := range []private.SearchArgs{
		{FieldStart: -1}, {FieldBytes: private.MaxFieldBytes + 1}, {Cursors: []private.Cursor{{From: -3}}},
		{Cursors: make([]private.Cursor, private.MaxSearchCursors+1)}, {Filter: private.Filter{Fields: []private.FieldCondition{{}}}},
		{Filter: private.Filter{Text: make([]byte, private.MaxTextBytes+1)}},
	} {
		if _, err := New(nil).Search(t.Context(), args, Schemas{}); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%.200s: %v", fmt.Sprintf("%+v", args), err)
		}
	}
}
