package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/offline"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func openStore(dir string) (*storage.Store, error) {
	settings := config.Defaults()
	return storage.Open(storage.Options{
		FS: vfs.OS(), Dir: dir, NodeID: 1, Clock: clock.New(nil), Config: func() *config.Broker { return settings },
	})
}

// withOrders opens the log of "orders" for the length of f.
func withOrders(t *testing.T, dir string, f func(*storage.Log)) {
	t.Helper()
	store, err := openStore(dir)
	must(t, err)
	log := store.Log(storage.ID{Topic: "orders", TopicID: idOf("orders")}, config.Defaults().Topic(nil))
	f(log)
	if damage := log.Damage(); damage != nil {
		t.Errorf("the log is damaged: %v", damage)
	}
	must(t, store.Close(1))
}

// expectValues compares the values in the files of "orders" with want, and the log's start and end with theirs.
func expectValues(t *testing.T, dir, want string, start, end int64) {
	t.Helper()
	withOrders(t, dir, func(log *storage.Log) {
		if got := log.Offsets(); got.Start != start || got.End != end {
			t.Errorf("got %+v, want the offsets from %d to %d", got, start, end)
		}
	})

	var values []string
	paths, _ := filepath.Glob(filepath.Join(dir, "orders-0", "*.log"))
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		for len(data) > 0 {
			var b batch.Batch
			b, data, err = batch.Next(data)
			must(t, err)
			must(t, b.Each(func(r batch.Record) error {
				values = append(values, string(r.Value))
				return nil
			}))
		}
	}
	if got := strings.Join(values, " "); got != want {
		t.Errorf("got the values %s, want %s", got, want)
	}
}

const loneValues = "0/0 1/0 2/0 3/0 4/0 5/0 6/0 7/0 8/0"

func TestOnlyClosedAndCommittedSegmentsAreLinked(t *testing.T) {
	for watermark, want := range map[int][]bool{9: {true, true, false}, 5: {true, false, false}} {
		k := newLoneKafka(t)
		k.write("replication-offset-checkpoint", fmt.Appendf(nil, "0\n1\norders 0 %d\n", watermark))
		options := k.options()
		options.Link = true
		k.mustAdopt(options)

		for i, linked := range want {
			name := segment.Path("orders-0", int64(3*i), segment.LogSuffix)
			if sameFile(k.path(name), filepath.Join(options.DataDir, name)) != linked {
				t.Errorf("with the high watermark %d, %s should be linked: %t", watermark, name, linked)
			}
		}
	}
}

func TestKlammNeverWritesThroughALink(t *testing.T) {
	last := filepath.Base(lastSegment)
	for name, c := range map[string]struct {
		lose []string // These files are lost before the start.
		cut  int64
		want string
	}{
		"a cut inside a linked segment": {nil, 4, "0/0 1/0 2/0 3/0 4/9"},
		"a cut just after one":          {nil, 6, "0/0 1/0 2/0 3/0 4/0 5/0 6/9"},
		"a rebuild that ends in one":    {[]string{manifest.CheckpointFile, "orders-0/" + last}, 6, "0/0 1/0 2/0 3/0 4/0 5/0 6/9"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newLoneKafka(t)
			k.expectUnchanged()
			options := k.options()
			options.Link = true
			k.mustAdopt(options)
			withOrders(t, options.DataDir, func(*storage.Log) {})
			for _, name := range c.lose {
				must(t, os.Remove(filepath.Join(options.DataDir, name)))
			}

			withOrders(t, options.DataDir, func(log *storage.Log) {
				must(t, log.Truncate(c.cut))
				must(t, log.AppendReplica(batchAt(c.cut, 9), 9))
			})
			expectValues(t, options.DataDir, c.want, 1, c.cut+1)
		})
	}
}

// Kafka, started again, has come to write to a linked file, and was cut off.
func TestRecoveryCutsNoLinkedFile(t *testing.T) {
	k := newLoneKafka(t)
	options := k.options()
	options.Link = true
	k.mustAdopt(options)
	withOrders(t, options.DataDir, func(log *storage.Log) { must(t, log.Truncate(6)) })

	const linked = "orders-0/00000000000000000003.log"
	data, err := os.ReadFile(k.path(linked))
	must(t, err)
	k.write(linked, append(data, "torn"...))
	k.expectUnchanged()
	withOrders(t, options.DataDir, func(log *storage.Log) { must(t, log.AppendReplica(batchAt(6, 9), 9)) })
	withOrders(t, options.DataDir, func(log *storage.Log) {
		if end := log.Offsets().End; end != 7 {
			t.Errorf("the log ends at %d, want 7", end)
		}
	})
}

func TestGapsOfCompactionAndTransactionsSurvive(t *testing.T) {
	inTransaction := func(producer int64) batch.Header { return batch.Header{ProducerID: producer, Transactional: true} }
	k := newKafka(t, 1, 1)
	k.segment("orders", 0)
	k.segment("orders", 10, batchAt(12, 1), batchOf(inTransaction(7), 15, 1))
	k.segment("orders", 20)
	k.segment("orders", 30, place(batch.BuildMarker(7, 0, 0, false, 0), 30, 3), batchOf(inTransaction(8), 31, 3), batchAt(32, 3))
	k.segment("orders", 40)
	k.write("replication-offset-checkpoint", []byte("0\n1\norders 0 40\n"))
	options := k.options()
	options.Link = true
	k.mustAdopt(options)

	withOrders(t, options.DataDir, func(log *storage.Log) {
		if got := log.Offsets(); got.Start != 0 || got.End != 40 || got.LastStable != 31 || log.EpochAt(15) != 1 {
			t.Errorf("got %+v, want 0 to 40 with a transaction open from 31", got)
		}
	})
	abort, err := os.ReadFile(filepath.Join(options.DataDir, segment.Path("orders-0", 30, segment.AbortSuffix)))
	must(t, err)
	if txn, _ := segment.DecodeAbort(abort, 0); txn.ProducerID != 7 || txn.FirstOffset != 15 {
		t.Errorf("got the aborted transaction %+v", txn)
	}
	expectVerified(t, options.DataDir)
}

// dyingFS fails every change from the nth on, which leaves what a killed process would.
type dyingFS struct {
	vfs.FS
	left int
}

var errKilled = errors.New("killed")

func (d *dyingFS) step(change func() error) error {
	d.left--
	if d.left < 0 {
		return errKilled
	}
	return change()
}

func (d *dyingFS) Create(path string) (file vfs.File, err error) {
	err = d.step(func() error {
		file, err = d.FS.Create(path)
		return err
	})
	if err == nil && d.left == 0 { // It dies before it has written to the file.
		return nil, errors.Join(errKilled, file.Close())
	}
	return file, err
}

func (d *dyingFS) MkdirAll(path string) error {
	return d.step(func() error { return d.FS.MkdirAll(path) })
}
func (d *dyingFS) RemoveAll(path string) error {
	return d.step(func() error { return d.FS.RemoveAll(path) })
}
func (d *dyingFS) Rename(a, b string) error { return d.step(func() error { return d.FS.Rename(a, b) }) }
func (d *dyingFS) Sync(...string) error     { return d.step(func() error { return nil }) }

func TestRunKilledAtAnyStepCanBeRepeated(t *testing.T) {
	k := newLoneKafka(t)
	k.expectUnchanged()
	for steps := 0; ; steps++ {
		options := k.options()
		options.Link, options.FS = true, &dyingFS{vfs.OS(), steps}
		_, err := k.adopt(options)
		if err == nil {
			if steps < 15 {
				t.Fatalf("a run took only %d steps", steps)
			}
			return
		}
		if !errors.Is(err, errKilled) {
			t.Fatalf("after %d steps: %v", steps, err)
		}

		left, _ := os.ReadDir(options.DataDir)
		if len(left) > 0 && !exists(filepath.Join(options.DataDir, manifest.IdentityFile)) {
			if _, err := openStore(options.DataDir); err == nil || !strings.Contains(err.Error(), "run that command again") {
				t.Fatalf("after %d steps, a start got %v", steps, err)
			}
		}
		options.FS = vfs.OS()
		k.mustAdopt(options)
		expectValues(t, options.DataDir, loneValues, 1, 9)
	}
}

func TestRunStopsWhenInterruptedOrWhenKafkaStarts(t *testing.T) {
	k := newLoneKafka(t)
	options := k.options()
	p, err := NewPlan(options)
	must(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := p.Run(ctx, func(int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after Ctrl-C", err)
	}
	err = p.Run(t.Context(), func(int64) { k.remove(".kafka_cleanshutdown") })
	if err == nil || !strings.Contains(err.Error(), "Kafka was started") || exists(filepath.Join(options.DataDir, manifest.IdentityFile)) {
		t.Errorf("got %v, want an unfinished directory", err)
	}
}

func TestFinishedDirectoryIsNeverOverwritten(t *testing.T) {
	k := newLoneKafka(t)
	options := k.options()
	k.mustAdopt(options)
	withOrders(t, options.DataDir, func(log *storage.Log) { must(t, log.AppendReplica(batchAt(9, 9), 9)) })
	if !k.mustAdopt(options).Done {
		t.Error("the second run did not find the first one's result")
	}

	k.commit(changeRecord("orders", tag{1, int32(1)})) // Kafka has run again.
	if _, err := k.adopt(options); err == nil || !strings.Contains(err.Error(), "holds Klamm's data already") {
		t.Errorf("got %v", err)
	}
	expectValues(t, options.DataDir, loneValues+" 9/9", 1, 10)
}

func TestLargeBatchesAndLongLogsNeedLittleMemory(t *testing.T) {
	build := func(size int) batch.Batch {
		return batch.Build(batch.NoProducer(), []batch.Record{{Value: make([]byte, size)}})
	}
	k := newKafka(t, 1, 1)
	batches, small := [][]byte{place(build(700<<10), 0, 0)}, build(10<<10)
	for offset := range int64(3200) {
		batches = append(batches, place(slices.Clone(small), offset+1, 0))
	}
	k.segment("orders", 0, batches...)
	options := k.options()

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p := k.mustAdopt(options)
	runtime.ReadMemStats(&after)
	if allocated := int64(after.TotalAlloc - before.TotalAlloc); allocated > p.CopyBytes/4 {
		t.Errorf("a log of %d bytes took allocations of %d", p.CopyBytes, allocated)
	}
	expectVerified(t, options.DataDir)
}

// expectVerified runs klamm log verify, which compares the indexes, the epochs and the checkpoint with the batches.
func expectVerified(t *testing.T, dir string) {
	t.Helper()
	data, err := offline.Open(dir)
	must(t, err)
	defer data.Close()
	reports, err := data.Verify(func(int) {})
	if err != nil || len(reports) != 1 || len(reports[0].Damage) > 0 || reports[0].TornTail != nil {
		t.Errorf("got %+v and %v", reports, err)
	}
}
