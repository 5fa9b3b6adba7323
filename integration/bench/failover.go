package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// role says which broker a failover row takes away. Its value is that broker's index in the list that failover begins with.
type role int

const (
	leader role = iota
	follower
	leaderAndController
)

// quorum returns the controller's ID and its term.
func (t *trial) quorum(ctx context.Context) (id, term int32, err error) {
	err = retryUntilOK(ctx, func() error {
		resp, err := ask(ctx, t.Nodes[0].Addr, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
		}})
		if err != nil {
			return err
		}

		described := resp.(*kmsg.DescribeQuorumResponse)
		if described.ErrorCode != 0 {
			return kerr.ErrorForCode(described.ErrorCode)
		}
		p := described.Topics[0].Partitions[0]
		id, term = p.LeaderID, p.LeaderEpoch
		return kerr.ErrorForCode(p.ErrorCode)
	})
	return id, term, err
}

// awaitISR waits until every broker says that every broker is in sync.
func (t *trial) awaitISR(ctx context.Context, topic string) error {
	return inParallel(len(t.Nodes), func(i int) error {
		return retryUntilOK(ctx, func() error {
			resp, err := ask(ctx, t.Nodes[i].Addr, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
			if err != nil {
				return err
			}
			m := resp.(*kmsg.MetadataResponse)
			partitions := m.Topics[0].Partitions
			fullISR := len(partitions) > 0 && len(partitions[0].ISR) >= len(t.Nodes)
			if len(m.Brokers) < len(t.Nodes) || !fullISR {
				return fmt.Errorf("%s has replicas that are out of sync", topic)
			}
			return nil
		})
	})
}

// sequenceWriter writes numbered records, one at a time, with acks=all.
type sequenceWriter struct {
	*kgo.Client
	topic string
	sent  int64
}

// newSequenceWriter makes a writer that refreshes its metadata every 100 ms, so that its pauses are the brokers' doing.
func (t *trial) newSequenceWriter(topic string) (*sequenceWriter, error) {
	client, err := t.client(append(shortTimeouts(), kgo.MetadataMaxAge(100*time.Millisecond))...)
	return &sequenceWriter{Client: client, topic: topic}, err
}

// newDefaultRefreshWriter makes a writer that leaves it to franz-go when to refresh its metadata and when to retry.
func (t *trial) newDefaultRefreshWriter(topic string) (*sequenceWriter, error) {
	client, err := kgo.NewClient(append(shortTimeouts(), kgo.SeedBrokers(t.Addrs()...), kgo.DisableClientMetrics())...)
	return &sequenceWriter{Client: client, topic: topic}, err
}

// shortTimeouts make a producer give a request up after one second.
func shortTimeouts() []kgo.Opt {
	return []kgo.Opt{
		kgo.ProducerLinger(0), kgo.DialTimeout(time.Second),
		kgo.ProduceRequestTimeout(750 * time.Millisecond), kgo.RequestTimeoutOverhead(250 * time.Millisecond),
	}
}

// write writes count records, and returns the longest that any of them waited.
func (writer *sequenceWriter) write(ctx context.Context, count int) (longest time.Duration, err error) {
	for range count {
		start := time.Now()
		err := writer.ProduceSync(ctx, &kgo.Record{Topic: writer.topic, Value: strconv.AppendInt(nil, writer.sent, 10)}).FirstErr()
		if err != nil {
			return 0, err
		}
		writer.sent++
		longest = max(longest, time.Since(start))
		time.Sleep(5 * time.Millisecond)
	}
	return longest, nil
}

// verify demands that the topic holds each record once, and in order.
func (writer *sequenceWriter) verify(ctx context.Context, t *trial) error {
	var next int64
	return t.consume(ctx, writer.topic, writer.sent, func(r *kgo.Record) error {
		if string(r.Value) != strconv.FormatInt(next, 10) {
			return fmt.Errorf("record %d is %q", next, r.Value)
		}
		next++
		return nil
	})
}

// failover measures the longest pause of a producer that is quick to notice, when a broker is killed or frozen.
func failover(lost role, freeze bool) measureFunc {
	return failoverOf((*trial).newSequenceWriter, lost, freeze)
}

func failoverOf(newWriter func(*trial, string) (*sequenceWriter, error), lost role, freeze bool) measureFunc {
	return func(ctx context.Context, t *trial) (figures, error) {
		controller, _, err := t.quorum(ctx)
		if err != nil {
			return nil, err
		}

		// The first replica leads. The controller comes last, so that it is lost only in the row that means to lose it.
		replicas := []int32{controller%3 + 1, (controller+1)%3 + 1, controller}
		victim := t.Node(replicas[lost])
		if lost == leaderAndController {
			replicas[0], replicas[2] = replicas[2], replicas[0]
		}
		top, err := t.createAssigned(ctx, [][]int32{replicas}, nil)
		if err != nil {
			return nil, err
		}

		writer, err := newWriter(t, top.name)
		if err != nil {
			return nil, err
		}
		defer writer.Close()
		if _, err := writer.write(ctx, 40); err != nil {
			return nil, err
		}
		if err := t.awaitISR(ctx, top.name); err != nil {
			return nil, err
		}

		if !freeze {
			victim.Kill()
		} else if err := victim.Pause(); err != nil {
			return nil, err
		}
		longest, err := writer.write(ctx, 80)
		if freeze {
			err = errors.Join(err, victim.Resume())
			time.Sleep(300 * time.Millisecond) // Until then it may answer with metadata from before its pause.
		}
		if err := errors.Join(err, t.Start(ctx), t.awaitISR(ctx, top.name)); err != nil {
			return nil, err
		}
		return figures{pause: millis(longest)}, writer.verify(ctx, t)
	}
}
