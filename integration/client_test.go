package integration

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience bounds each test. None takes more than seconds on an idle machine.
const patience = 2 * time.Minute

type cluster interface{ Addrs() []string }

// seeds is a cluster given by its addresses.
type seeds []string

func (s seeds) Addrs() []string { return s }

// user is a test's view of a cluster. Its methods fail the test on an error.
type user struct {
	*testing.T
	ctx     context.Context
	cluster cluster
	client  *kgo.Client
	admin   *kadm.Client
	// clockBehind is by how much the brokers' clocks were set back. They refuse timestamps from their future.
	clockBehind time.Duration
}

// connect is called again after a restart: to describe or delete a group or a transaction, franz-go asks
// for the coordinator only once, and fails if that connection was to the broker's last process.
func connect(t *testing.T, c cluster) *user {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	u := &user{T: t, ctx: ctx, cluster: c}
	u.client = u.newClient()
	u.admin = kadm.NewClient(u.client)
	return u
}

// options are franz-go's defaults, but for shorter pauses and partitions that the test picks.
func (u *user) options() []kgo.Opt {
	return []kgo.Opt{
		kgo.WithContext(u.ctx), kgo.SeedBrokers(u.cluster.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.FetchMaxWait(500 * time.Millisecond), kgo.HeartbeatInterval(100 * time.Millisecond), kgo.UnknownTopicRetries(-1),
	}
}

func (u *user) newClient(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(u.options(), opts...)...)
	u.must(err)
	u.Cleanup(client.Close)
	return client
}

// impatient lets a client give up on a frozen broker within seconds.
func impatient(opts ...kgo.Opt) []kgo.Opt {
	return append(opts, kgo.RequestTimeoutOverhead(2*time.Second), kgo.ProduceRequestTimeout(time.Second))
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u *user) equal(what string, got, want any) {
	u.Helper()
	if !reflect.DeepEqual(got, want) {
		u.Fatalf("%s: got %.2000s, want %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (u *user) fails(what string, err, want error) {
	u.Helper()
	if !errors.Is(err, want) {
		u.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

// await returns once check does not fail.
func (u *user) await(what string, check func() error) {
	u.Helper()
	var last error
	for pause := 5 * time.Millisecond; u.ctx.Err() == nil; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		} else if last == nil || u.ctx.Err() == nil {
			last = err
		}
		time.Sleep(pause)
	}
	u.Fatalf("waiting for %s: %v", what, last)
}

// holds is an error that shows the state, unless ok.
func holds(ok bool, state ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf("not yet: %v", state)
}

// create makes a topic with the default replication factor. Settings are "name=value".
func (u *user) create(topic string, partitions int32, settings ...string) {
	u.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := u.admin.CreateTopic(u.ctx, partitions, -1, configs, topic)
	u.must(err)
}

// alter changes a topic's setting, or that of all brokers if topic is empty.
func (u *user) alter(topic, name, value string) {
	u.Helper()
	change := []kadm.AlterConfig{{Name: name, Value: &value}}
	var results kadm.AlterConfigsResponses
	var err error
	if topic == "" {
		results, err = u.admin.AlterBrokerConfigs(u.ctx, change)
	} else {
		results, err = u.admin.AlterTopicConfigs(u.ctx, change, topic)
	}
	u.must(err)
	u.must(results[0].Err)
}

// metadata bypasses the client's cache.
func (u *user) metadata(topic string) (*kmsg.MetadataResponse, error) {
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return req.RequestWith(u.ctx, u.client)
}

type partition = kmsg.MetadataResponseTopicPartition

// awaitPartitions waits until ok holds for each of a topic's partitions.
func (u *user) awaitPartitions(what, topic string, ok func(partition) bool) (partitions []partition) {
	u.Helper()
	u.await(what+" of "+topic, func() error {
		resp, err := u.metadata(topic)
		if err != nil {
			return err
		}
		partitions = resp.Topics[0].Partitions
		return holds(len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p partition) bool { return !ok(p) }), partitions)
	})
	return partitions
}

func (u *user) awaitISR(topic string, size int) []partition {
	u.Helper()
	return u.awaitPartitions(fmt.Sprint(size, " in-sync replicas"), topic, func(p partition) bool {
		return len(p.ISR) == size && p.Leader >= 0
	})
}

func (u *user) quorum() (q kmsg.DescribeQuorumResponseTopicPartition) {
	u.Helper()
	u.await("a controller", func() error {
		req := kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
		}}
		resp, err := req.RequestWith(u.ctx, u.client)
		if err != nil || len(resp.Topics) == 0 {
			return errors.Join(err, holds(false, resp))
		}
		q = resp.Topics[0].Partitions[0]
		return holds(q.ErrorCode == 0 && q.LeaderID >= 0, q)
	})
	return q
}

func (u *user) awaitVoters(count int) {
	u.Helper()
	u.await("voters", func() error { q := u.quorum(); return holds(len(q.CurrentVoters) == count, q) })
}

func (u *user) reassign(topic string, index int32, replicas ...int32) {
	u.Helper()
	results, err := u.admin.AlterPartitionAssignments(u.ctx, kadm.AlterPartitionAssignmentsReq{topic: {index: replicas}})
	u.must(errors.Join(err, results.Error()))
}

func (u *user) produce(records ...*kgo.Record) {
	u.Helper()
	u.must(u.client.ProduceSync(u.ctx, records...).FirstErr())
}

// read returns the next count records of a consumer, or more if they come together.
func (u *user) read(consumer *kgo.Client, count int) (records []*kgo.Record) {
	u.Helper()
	for len(records) < count {
		fetches := consumer.PollFetches(u.ctx)
		if err := fetches.Err(); err != nil {
			u.Fatalf("after %d of %d records: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func (u *user) readTopic(topic string, count int, opts ...kgo.Opt) []*kgo.Record {
	u.Helper()
	consumer := u.newClient(append(opts, kgo.ConsumeTopics(topic))...)
	defer consumer.Close()
	return u.read(consumer, count)
}

// commitOffset commits for partition 0, as a consumer that assigns its own partitions does.
func commitOffset(ctx context.Context, client *kgo.Client, group, topic string, offset int64) error {
	return kadm.NewClient(client).CommitAllOffsets(ctx, group, kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1}}})
}

// committed returns a group's offset for partition 0, or -1.
func (u *user) committed(group, topic string) int64 {
	u.Helper()
	var offsets kadm.OffsetResponses
	u.await("a coordinator", func() (err error) {
		// For this request a client never looks for another coordinator when a dial fails.
		client := u.newClient()
		defer client.Close()
		offsets, err = kadm.NewClient(client).FetchOffsets(u.ctx, group)
		return err
	})
	u.must(offsets.Error())
	if o, ok := offsets.Lookup(topic, 0); ok {
		return o.At
	}
	return -1
}

// offset returns partition 0's entry in the reply to a ListOffsets.
func (u *user) offset(listed kadm.ListedOffsets, err error) int64 {
	u.Helper()
	u.must(errors.Join(err, listed.Error()))
	for _, partitions := range listed {
		return partitions[0].Offset
	}
	return -1
}

func values(records []*kgo.Record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}
