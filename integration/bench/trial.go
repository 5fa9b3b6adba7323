package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// trial is one measurement of one system.
type trial struct {
	*system
	*cluster
	window time.Duration
	onDisk bool

	admin   *kadm.Client
	created []string
	own     bool // the cluster ends with the trial
}

func (t *trial) use(c *cluster) error {
	t.cluster = c
	cl, err := t.client()
	if err == nil {
		t.admin = kadm.NewClient(cl)
	}
	return err
}

// fresh replaces the trial's cluster with an empty broker at its defaults, on the disk, not started.
func (t *trial) fresh(ctx context.Context) error {
	t.close()
	c, err := t.prepare(ctx, 1, true, nil)
	if err != nil {
		return err
	}
	t.own = true
	return t.use(c)
}

// startFresh is fresh, and starts the broker.
func (t *trial) startFresh(ctx context.Context) error {
	if err := t.fresh(ctx); err != nil {
		return err
	}
	return t.Start(ctx)
}

func (t *trial) close() {
	if t.admin == nil {
		return
	}
	if t.own {
		t.cluster.close()
	} else if len(t.created) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		if _, err := t.admin.DeleteTopics(ctx, t.created...); err != nil {
			log.Printf("delete %v: %v", t.created, err)
		}
	}
	t.admin.Close()
	t.admin, t.created = nil, nil
}

// client is franz-go, made quick to retry so that it does not hide the broker's own delays.
func (t *trial) client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(t.Addrs()...), kgo.DisableClientMetrics(), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.UnknownTopicRetries(-1),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, opts...)...)
}

type topic struct {
	name    string
	leaders []string // addresses, by partition
}

// Segments and retention of the full-speed rows.
const (
	segmentBytes   = 32 << 20
	retentionBytes = 32 << 20
)

func bounded() map[string]string {
	return map[string]string{"segment.bytes": fmt.Sprint(segmentBytes), "retention.bytes": fmt.Sprint(retentionBytes), "file.delete.delay.ms": "0"}
}

func (t *trial) newName() string {
	t.topics++
	return fmt.Sprintf("bench%d", t.topics)
}

// createTopic makes a topic with a replica on every broker and its leaders spread evenly.
func (t *trial) createTopic(ctx context.Context, partitions int, configs map[string]string) (topic, error) {
	replicas := make([][]int32, partitions)
	for p := range replicas {
		for i := range t.Nodes {
			replicas[p] = append(replicas[p], t.Nodes[(p+i)%len(t.Nodes)].ID)
		}
	}
	return t.createAssigned(ctx, replicas, configs)
}

// createAssigned returns once every partition's first replica serves it as the leader.
func (t *trial) createAssigned(ctx context.Context, replicas [][]int32, configs map[string]string) (topic, error) {
	top := topic{name: t.newName()}
	spec := kmsg.CreateTopicsRequestTopic{Topic: top.name, NumPartitions: -1, ReplicationFactor: -1}
	for p, ids := range replicas {
		spec.ReplicaAssignment = append(spec.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(p), Replicas: ids})
		top.leaders = append(top.leaders, t.Node(ids[0]).Addr)
	}
	spec.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(fmt.Sprint(min(len(t.Nodes), 2)))}}
	for name, value := range configs {
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	if err := t.place(ctx, top.name, len(replicas)); err != nil {
		return top, err
	}
	resp, err := ask(ctx, t.Nodes[0].Addr, &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{spec}})
	if err != nil {
		return top, err
	}
	if answer := resp.(*kmsg.CreateTopicsResponse).Topics[0]; answer.ErrorCode != 0 {
		return top, fmt.Errorf("create a topic: %w", kerr.ErrorForCode(answer.ErrorCode))
	}
	t.created = append(t.created, top.name)
	for p := range top.leaders {
		if err := until(ctx, func() error { _, err := top.offset(ctx, p, latest); return err }); err != nil {
			return top, err
		}
	}
	return top, t.checkPlace(top.name)
}

// until retries f, and returns its last error once ctx ends.
func until(ctx context.Context, f func() error) error {
	for start := time.Now(); ; time.Sleep(min(time.Millisecond+time.Since(start)/50, 50*time.Millisecond)) {
		if err := f(); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

// each runs f for 0 to n-1 at once, and returns the first error in that order.
func each(n int, f func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			defer func() {
				if p := recover(); p != nil {
					errs[i] = fmt.Errorf("panic: %v", p)
				}
			}()
			errs[i] = f(i)
		})
	}
	wg.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}

var errNoProgress = errors.New("nothing was done within the window")
