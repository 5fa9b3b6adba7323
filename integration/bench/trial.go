package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
)

// trial is one measurement of one system.
type trial struct {
	*system
	*cluster
	rowName string
	window  time.Duration // A timed load is measured for this long.
	onDisk  bool

	admin       *kadm.Client
	created     []string // These topics are deleted at the end, if the cluster is shared.
	ownsCluster bool     // The cluster is not shared, and ends with the trial.
}

func (t *trial) use(c *cluster) error {
	t.cluster = c
	client, err := t.client()
	if err == nil {
		t.admin = kadm.NewClient(client)
	}
	return err
}

// prepareOwnBroker replaces the trial's cluster with an empty broker at its defaults, on the disk, not started.
func (t *trial) prepareOwnBroker(ctx context.Context) error {
	t.close()
	c, err := t.prepare(ctx, 1, true, nil)
	if err != nil {
		return err
	}
	t.ownsCluster = true
	return t.use(c)
}

// startOwnBroker is prepareOwnBroker, and starts the broker.
func (t *trial) startOwnBroker(ctx context.Context) error {
	if err := t.prepareOwnBroker(ctx); err != nil {
		return err
	}
	return t.Start(ctx)
}

// startAfresh replaces the trial's cluster with a running one that has these settings.
func (t *trial) startAfresh(ctx context.Context, nodes int, onDisk bool, settings ...map[string]string) error {
	t.close()
	all := map[string]string{"log.retention.check.interval.ms": "500"}
	for _, more := range settings {
		maps.Copy(all, more)
	}
	c, err := t.prepare(ctx, nodes, onDisk, all)
	if err != nil {
		return err
	}
	t.ownsCluster = true
	if err := t.use(c); err != nil {
		return err
	}
	return t.Start(ctx)
}

func (t *trial) close() {
	if t.admin == nil {
		return
	}
	if t.ownsCluster {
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

// client makes a franz-go client that is quick to retry, so that its back-offs do not hide the broker's own delays.
func (t *trial) client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(t.Addrs()...), kgo.DisableClientMetrics(), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.UnknownTopicRetries(-1),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, opts...)...)
}

type topic struct {
	name    string
	leaders []string    // It holds the address of each partition's leader.
	tls     *tls.Config // It is nil if those addresses take plain text.
}

// dial connects to a partition's leader.
func (t topic) dial(ctx context.Context, partition int) (*rawConn, error) {
	w, err := dial(ctx, t.leaders[partition])
	if err != nil || t.tls == nil {
		return w, err
	}
	w.Conn = tls.Client(w.Conn, t.tls)
	w.in.Reset(w.Conn)
	return w, nil
}

// The full-speed rows keep only this much of each partition, or they would fill the tmpfs.
const (
	segmentBytes   = 32 << 20
	retentionBytes = 32 << 20
)

func boundedRetention() map[string]string {
	return map[string]string{
		"segment.bytes": fmt.Sprint(segmentBytes), "retention.bytes": fmt.Sprint(retentionBytes), "file.delete.delay.ms": "0",
	}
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
		spec.ReplicaAssignment = append(spec.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(p), Replicas: ids})
		top.leaders = append(top.leaders, t.Node(ids[0]).Addr)
	}
	spec.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(fmt.Sprint(min(len(t.Nodes), 2)))}}
	for name, value := range configs {
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}

	if err := t.chooseLogDir(ctx, top.name, len(replicas)); err != nil {
		return top, err
	}
	resp, err := ask(ctx, t.Nodes[0].Addr, &kmsg.CreateTopicsRequest{
		Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{spec},
	})
	if err != nil {
		return top, err
	}
	if answer := resp.(*kmsg.CreateTopicsResponse).Topics[0]; answer.ErrorCode != 0 {
		return top, fmt.Errorf("create a topic: %w", kerr.ErrorForCode(answer.ErrorCode))
	}
	t.created = append(t.created, top.name)

	for p := range top.leaders {
		serves := func() error {
			_, err := top.offset(ctx, p, latest)
			return err
		}
		if err := retryUntilOK(ctx, serves); err != nil {
			return top, err
		}
	}
	return top, t.checkLogDir(top.name)
}

// retryUntilOK retries f, and returns its last error once ctx ends. Some of its waits are measured, so the pause is a fiftieth of the
// time so far. A back-off that doubles could overstate a wait by as much again.
func retryUntilOK(ctx context.Context, f func() error) error {
	start := time.Now()
	for {
		err := f()
		pause := min(time.Millisecond+time.Since(start)/50, 50*time.Millisecond)
		if err == nil || !retry.Sleep(ctx, nil, pause) {
			return err
		}
	}
}

// inParallel runs f for 0 to n-1 at once, and returns the first error in that order. A panic counts as an error.
func inParallel(n int, f func(i int) error) error {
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
