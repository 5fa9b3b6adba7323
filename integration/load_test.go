package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	loadTopic, loadGroup = "load", "load"
	loadPartitions       = 3
	// loadStep is how far each partition must move to count as progress.
	loadStep = 20
)

// load writes numbers, each of which belongs at the offset of that number. So any loss, repeat or reordering shows.
// Meanwhile it reads them, and commits ever higher offsets.
type load struct {
	*user
	acked, seen [loadPartitions]atomic.Int64
	commits     atomic.Int64
	stop        func()
}

func numbered(topic string, index int32, n int64) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: index, Value: strconv.AppendInt(nil, n, 10)}
}

func misplaced(r *kgo.Record) error {
	if string(r.Value) != strconv.FormatInt(r.Offset, 10) {
		return fmt.Errorf("%s-%d has record %s at offset %d", r.Topic, r.Partition, r.Value, r.Offset)
	}
	return nil
}

func (u *user) startLoad(settings ...string) *load {
	u.create(loadTopic, loadPartitions, settings...)
	l := &load{user: u}
	ctx, cancel := context.WithCancel(u.ctx)
	var workers sync.WaitGroup
	producer, consumer := u.newClient(impatient(kgo.ProducerLinger(0))...), u.newClient(impatient(kgo.ConsumeTopics(loadTopic))...)
	committer := u.newClient(impatient()...)
	l.stop = func() { cancel(); workers.Wait() }
	u.Cleanup(l.stop)
	workers.Go(func() { l.write(ctx, producer) })
	workers.Go(func() { l.follow(ctx, consumer) })
	workers.Go(func() { l.keepCommitting(ctx, committer) })
	l.progress()
	return l
}

func (l *load) write(ctx context.Context, producer *kgo.Client) {
	for n := int64(0); ctx.Err() == nil; n++ {
		for index := range int32(loadPartitions) {
			producer.Produce(l.ctx, numbered(loadTopic, index, n), func(r *kgo.Record, err error) {
				err = errors.Join(err, misplaced(r))
				if err == nil {
					l.acked[index].Store(n + 1)
				} else if l.ctx.Err() == nil {
					l.Errorf("produce: %v", err)
				}
			})
		}
		time.Sleep(10 * time.Millisecond)
	}
	_ = producer.Flush(l.ctx) // verify finds what is missing
}

func (l *load) follow(ctx context.Context, consumer *kgo.Client) {
	for {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		var lost *kgo.ErrDataLoss
		if errors.As(fetches.Err(), &lost) {
			l.Errorf("consume: %v", lost)
		}
		for r := range fetches.RecordsAll() {
			if want := l.seen[r.Partition].Swap(r.Offset + 1); misplaced(r) != nil || r.Offset != want {
				l.Errorf("consume: got record %s at offset %d of partition %d, want %d", r.Value, r.Offset, r.Partition, want)
				return
			}
		}
	}
}

func (l *load) keepCommitting(ctx context.Context, client *kgo.Client) {
	for ctx.Err() == nil {
		next := l.commits.Load() + 1
		if commitOffset(ctx, client, loadGroup, loadTopic, next) == nil {
			l.commits.Store(next)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// progress waits until new records have been written to and read from each partition, and a new commit is in.
func (l *load) progress() {
	l.Helper()
	commits := l.commits.Load()
	var targets [loadPartitions]int64
	for i := range targets {
		targets[i] = l.acked[i].Load() + loadStep
	}
	l.await("progress", func() error {
		errs := []error{holds(l.commits.Load() > commits+1, "no commit")}
		for i, target := range targets {
			acked, seen := l.acked[i].Load(), l.seen[i].Load()
			errs = append(errs, holds(min(acked, seen) >= target, "partition", i, "acknowledged", acked, "read", seen, "want", target))
		}
		return errors.Join(errs...)
	})
}

// verify ends the load, and checks that the cluster has all that it acknowledged.
func (l *load) verify() {
	l.Helper()
	l.stop()
	l.must(l.ctx.Err())
	total := 0
	for i := range l.acked {
		total += int(l.acked[i].Load())
	}
	records := l.readTopic(loadTopic, total)
	l.equal("records", len(records), total)
	for _, r := range records {
		l.must(misplaced(r))
	}
	if got, want := l.committed(loadGroup, loadTopic), l.commits.Load(); got < want {
		l.Fatalf("the committed offset is %d, but %d was acknowledged", got, want)
	}
}

// awaitEqualReplicas compares the segment files in the given data directories.
func (l *load) awaitEqualReplicas(dirs ...string) {
	l.Helper()
	for index := range loadPartitions {
		for _, dir := range dirs[1:] {
			l.await("equal replicas", func() error {
				a, b := l.logBytes(dirs[0], loadTopic, index), l.logBytes(dir, loadTopic, index)
				return holds(len(a) > 0 && bytes.Equal(a, b), dir, index, len(a), len(b))
			})
		}
	}
}

func (u *user) segments(dir, topic string, index int) []string {
	paths, err := filepath.Glob(filepath.Join(dir, fmt.Sprint(topic, "-", index), "*.log"))
	u.must(err)
	return paths
}

func (u *user) logBytes(dir, topic string, index int) (all []byte) {
	for _, path := range u.segments(dir, topic, index) {
		content, _ := os.ReadFile(path) // the broker may have deleted it
		all = append(all, content...)
	}
	return all
}
