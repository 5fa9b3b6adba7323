package coord_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// table is the simplest machine: a map.
type table struct {
	*coord.Shard
	rows    map[string]string
	markers []bool
}

func (m *table) Replay(_ batch.Batch, r batch.Record) error {
	if string(r.Key) == "undecodable" {
		return errors.New("bad record")
	}
	m.rows[string(r.Key)] = string(r.Value)
	return nil
}

func (m *table) ReplayMarker(_ int64, commit bool) { m.markers = append(m.markers, commit) }
func (m *table) Loaded()                           {}

func (m *table) set(key, value string) int64 {
	m.rows[key] = value
	return m.Put([]byte(key), []byte(value))
}

type fixture struct {
	*coord.Runtime[*table]
	t   *testing.T
	log *coordtest.Log
}

func scenario(t *testing.T, script func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		var topic coordtest.Topic
		f := &fixture{t: t, log: topic.Partition(0)}
		f.Runtime = coord.New(coord.Options[*table]{
			NodeID: 1, Topic: "state", Open: topic.Open,
			New: func(s *coord.Shard) *table { return &table{Shard: s, rows: map[string]string{}} },
			Limits: func(*image.Topic) coord.Limits {
				return coord.Limits{MaxBatchBytes: 1000, CommitTimeout: 5 * time.Second}
			},
		})
		defer f.Close()
		f.lead(1, 0)
		script(f)
	})
}

func (f *fixture) lead(leader, epoch int32) {
	f.Reconcile(coordtest.WithTopic(f.t, image.Empty(), "state", 1, leader, epoch))
}

func (f *fixture) do(op func(*table)) error {
	return f.Do(f.t.Context(), 0, func(m *table) error { op(m); return nil })
}

// start runs an operation until it ends or blocks.
func (f *fixture) start(op func(*table)) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f.do(op) }()
	synctest.Wait()
	return done
}

func (f *fixture) is(got, want error) {
	f.t.Helper()
	if !errors.Is(got, want) {
		f.t.Fatalf("got error %v, want %v", got, want)
	}
}

func (f *fixture) holds(key, want string) {
	f.t.Helper()
	var got string
	f.is(f.do(func(m *table) { got = m.rows[key] }), nil)
	if got != want {
		f.t.Fatalf("%s = %q, want %q", key, got, want)
	}
}

func (f *fixture) batchSizes(want ...int) {
	f.t.Helper()
	var got []int
	for _, b := range f.log.Batches() {
		got = append(got, int(b.Count()))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("batches hold %v records, want %v", got, want)
	}
}

func set(key, value string) func(*table) { return func(m *table) { m.set(key, value) } }

func TestRepliesWaitForCommit(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.log.Hold()
		called := false
		write := f.start(func(m *table) {
			m.set("k", "v")
			m.AfterCommit(func() { called = true; m.set("then", "more") })
		})
		read := f.start(func(*table) {})
		f.is(f.DoWithoutWait(f.t.Context(), 0, func(*table) error { return nil }), nil)
		if len(write) > 0 || len(read) > 0 || called {
			f.t.Fatal("something was released before the commit")
		}
		f.log.Release()
		f.is(<-write, nil)
		f.is(<-read, nil)
		f.holds("then", "more")
		f.batchSizes(1, 1)
	})
}

func TestUncommittedWriteIsNeverRead(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.is(f.do(set("k", "old")), nil)
		f.log.Hold()
		f.is(f.do(set("k", "new")), kerr.CoordinatorNotAvailable)
		f.is(f.do(func(*table) {}), kerr.CoordinatorNotAvailable)
		read := f.start(func(*table) {})
		f.log.Depose()
		f.is(<-read, kerr.NotCoordinator)
		f.lead(1, 1)
		f.holds("k", "old")
	})
}

func TestFailedAppendReloads(t *testing.T) {
	for cause, want := range map[error]error{
		kerr.NotEnoughReplicas: kerr.CoordinatorNotAvailable,
		kerr.KafkaStorageError: kerr.NotCoordinator,
	} {
		scenario(t, func(f *fixture) {
			f.is(f.do(set("k", "old")), nil)
			f.log.OnAppend(func(*storage.Append) error { return cause })
			var dropped *table
			f.is(f.do(func(m *table) { dropped = m; m.set("k", "new") }), want)
			<-dropped.Context().Done()
			f.holds("k", "old")
		})
	}
}

func TestLoadServesOnlyOnceCommitted(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.log.Hold()
		write := f.start(set("k", "v"))
		f.lead(1, 1)
		f.is(<-write, kerr.NotCoordinator)
		f.is(f.do(func(*table) { f.t.Error("ran during the load") }), kerr.CoordinatorLoadInProgress)
		f.log.Release()
		f.holds("k", "v")
		f.lead(2, 2)
		f.is(f.do(func(*table) {}), kerr.NotCoordinator)
	})
}

func TestUndecodableRecordFailsTheLoad(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.is(f.do(set("undecodable", "")), nil)
		f.lead(1, 1)
		f.is(f.do(func(*table) {}), kerr.CoordinatorLoadInProgress)
	})
}

func TestWaitingWritesShareAnAppend(t *testing.T) {
	scenario(t, func(f *fixture) {
		stall := make(chan struct{})
		f.log.OnAppend(func(*storage.Append) error { <-stall; return nil })
		offsets := make([]int64, 11)
		var writes []<-chan error
		for i := range offsets {
			writes = append(writes, f.start(func(m *table) { offsets[i] = m.set(fmt.Sprint(i), "v") }))
		}
		close(stall)
		for i, write := range writes {
			f.is(<-write, nil)
			if offsets[i] != int64(i) {
				f.t.Errorf("write %d has offset %d", i, offsets[i])
			}
		}
		f.batchSizes(1, 10)
	})
}

func TestLargeWrites(t *testing.T) {
	large := strings.Repeat("x", 600)
	scenario(t, func(f *fixture) {
		f.is(f.Do(f.t.Context(), 0, func(m *table) error {
			m.Put([]byte("a"), []byte(large+large))
			return m.Seal()
		}), coord.ErrTooLarge)
		f.is(f.do(func(m *table) { m.set("a", large); m.set("b", large) }), coord.ErrTooLarge)
		f.holds("a", "")
		f.batchSizes()

		f.is(f.do(func(m *table) { m.set("a", large); m.Split(); m.set("b", large); m.set("c", "small") }), nil)
		f.batchSizes(1, 2)
		f.lead(1, 1)
		f.holds("b", large)
		f.holds("c", "small")
	})
}

func TestRefusedTransactionalWriteKeepsTheShard(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.log.OnAppend(func(a *storage.Append) error {
			if a.Batch.ProducerID() == 7 {
				return kerr.InvalidProducerEpoch
			}
			return nil
		})
		f.is(f.do(func(m *table) {
			m.Put([]byte("k"), []byte("fenced"))
			f.is(m.AppendTransactional(7, 0, 0), kerr.InvalidProducerEpoch)
			m.Put([]byte("k"), []byte("v"))
			f.is(m.AppendTransactional(8, 0, 0), nil)
			f.is(m.AppendMarker(&storage.Append{Batch: batch.BuildMarker(8, 0, 0, true, 0)}), nil)
		}), nil)
		f.lead(1, 1)
		f.holds("k", "v")
		f.is(f.do(func(m *table) {
			if !slices.Equal(m.markers, []bool{true}) {
				f.t.Errorf("replayed markers %v", m.markers)
			}
		}), nil)
	})
}

func TestTimers(t *testing.T) {
	scenario(t, func(f *fixture) {
		began := time.Now()
		f.is(f.do(func(m *table) {
			timer := func(d time.Duration) *coord.Timer {
				t := m.NewTimer(func() { m.set("fired", m.rows["fired"]+time.Since(began).String()) })
				t.Reset(d)
				return t
			}
			timer(time.Second).Reset(4 * time.Second)
			timer(2 * time.Second).Stop()
			timer(3 * time.Second)
			timer(time.Hour)
		}), nil)
		time.Sleep(time.Minute)
		f.lead(1, 1)
		time.Sleep(2 * time.Hour)
		f.holds("fired", "3s4s")
	})
}

func TestPartitionFor(t *testing.T) {
	// The Java hash codes are 0, 99162322, -2147483648, 1772899 and -1738392088.
	for key, want := range map[string]int32{"": 0, "hello": 22, "polygenelubricants": 0, "😀": 49, "consumer-group": 38} {
		if got := coord.PartitionFor(key, 50); got != want {
			t.Errorf("PartitionFor(%q) = %d, want %d", key, got, want)
		}
	}
}

func BenchmarkStartEmptyShards(b *testing.B) {
	img := coordtest.WithTopic(b, image.Empty(), "state", 100, 1, 0)
	b.ReportAllocs()
	for b.Loop() {
		var topic coordtest.Topic
		r := coord.New(coord.Options[*table]{
			NodeID: 1, Topic: "state", Open: topic.Open,
			New:    func(s *coord.Shard) *table { return &table{Shard: s} },
			Limits: func(*image.Topic) coord.Limits { return coord.Limits{} },
		})
		r.Reconcile(img)
		for _, partition := range r.LedPartitions() {
			if err := r.Do(b.Context(), partition, func(*table) error { return nil }); err != nil {
				b.Fatal(err)
			}
		}
		r.Close()
	}
}
