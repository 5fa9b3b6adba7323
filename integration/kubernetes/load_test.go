//go:build kubernetes

package kubernetes

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions    = 6
	writeInterval = 5 * time.Millisecond
	// These two are the defaults of franz-go and of Java's producer.
	dialTimeout     = 10 * time.Second
	deliveryTimeout = 2 * time.Minute
)

// place is where a record is.
type place struct {
	partition int32
	offset    int64
}

// load writes numbered records to every partition of a topic, with acks=all, and remembers each answer.
type load struct {
	t       *testing.T
	topic   string
	options []kgo.Opt
	// stop ends the writing, and waits for the last answer. It may be called again.
	stop func()

	mu           sync.Mutex
	acknowledged map[place]string
	counts       [partitions]int
	failures     []error
	longestWait  time.Duration
}

func newClient(t *testing.T, options ...kgo.Opt) *kgo.Client {
	// A broker may stop just as a client connects. Java's client then tries again, and franz-go by default suspects wrong TLS settings.
	defaults := []kgo.Opt{kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(100 * time.Millisecond)}
	client := must(kgo.NewClient(append(defaults, options...)...))
	t.Cleanup(client.Close)
	return client
}

// startLoad creates a topic with these flags, and writes to it as a pod would. The options can change that.
func (r *release) startLoad(topic, flags string, options ...kgo.Opt) *load {
	r.t.Helper()
	r.klamm(fmt.Sprintf("topic create %s --partitions %d %s", topic, partitions, flags))
	l := &load{t: r.t, topic: topic, acknowledged: map[place]string{}, options: append([]kgo.Opt{
		kgo.SeedBrokers(r.host() + ":9092"), kgo.Dialer(dialInside), kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RecordDeliveryTimeout(deliveryTimeout),
	}, options...)}
	producer := newClient(r.t, l.options...)

	writing, stopWriting := context.WithCancel(r.t.Context())
	var unanswered sync.WaitGroup
	l.stop = func() {
		stopWriting()
		unanswered.Wait()
	}
	unanswered.Go(func() {
		for number := 0; writing.Err() == nil; number++ {
			unanswered.Add(1)
			record := &kgo.Record{Topic: topic, Partition: int32(number % partitions), Value: []byte(strconv.Itoa(number))}
			producer.Produce(r.t.Context(), record, func(record *kgo.Record, err error) {
				l.noteAnswer(record, err)
				unanswered.Done()
			})
			time.Sleep(writeInterval)
		}
	})
	l.awaitProgress()
	return l
}

func (l *load) noteAnswer(record *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := place{record.Partition, record.Offset}
	if _, taken := l.acknowledged[at]; err == nil && taken {
		err = fmt.Errorf("a second record was acknowledged at %+v", at)
	}
	if err != nil {
		l.failures = append(l.failures, err)
		return
	}
	l.acknowledged[at] = string(record.Value)
	l.counts[record.Partition]++
	l.longestWait = max(l.longestWait, time.Since(record.Timestamp))
}

// awaitProgress waits until every partition has acknowledged further records.
func (l *load) awaitProgress() {
	l.t.Helper()
	const further = 10
	l.mu.Lock()
	before := l.counts
	l.mu.Unlock()
	eventually(l.t, "every partition of "+l.topic+" has taken more writes", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for partition, count := range l.counts {
			if count < before[partition]+further {
				return false
			}
		}
		return true
	})
}

func (l *load) hasFailures() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.failures) > 0
}

// judge stops the load. It fails unless every write has succeeded and the topic holds exactly those records, each in its place.
func (l *load) judge() error {
	l.stop()
	if len(l.failures) > 0 {
		return fmt.Errorf("%d writes failed, the first with: %w", len(l.failures), l.failures[0])
	}
	stored, lost := l.readAll(), 0
	for at, value := range l.acknowledged {
		if stored[at] != value {
			lost++
		}
	}
	if lost > 0 || len(stored) != len(l.acknowledged) {
		return fmt.Errorf("%d of %d acknowledged records are lost, and %d are stored", lost, len(l.acknowledged), len(stored))
	}
	return nil
}

func (l *load) readAll() map[place]string {
	ctx := bounded(l.t)
	consumer := newClient(l.t, append([]kgo.Opt{kgo.ConsumeTopics(l.topic), kgo.FetchMaxWait(100 * time.Millisecond)}, l.options...)...)
	defer consumer.Close()

	// A partition that has just changed its leader cannot tell its end for a moment.
	var ends kadm.ListedOffsets
	eventually(l.t, "every partition of "+l.topic+" tells its end", func() bool {
		var err error
		ends, err = kadm.NewClient(consumer).ListEndOffsets(ctx, l.topic)
		return err == nil && ends.Error() == nil && len(ends[l.topic]) == partitions
	})
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })

	stored := map[place]string{}
	for len(stored) < total && ctx.Err() == nil {
		consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { stored[place{r.Partition, r.Offset}] = string(r.Value) })
	}
	return stored
}

// finish fails the test unless writes still succeed, and judge finds nothing wrong.
func (l *load) finish() {
	l.t.Helper()
	l.awaitProgress()
	if err := l.judge(); err != nil {
		l.t.Fatal(err)
	}
	l.t.Logf("%d records were written and read back; the longest write took %s", len(l.acknowledged), l.longestWait.Round(time.Millisecond))
}
