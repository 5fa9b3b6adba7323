package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// This file has the shop rows: stock clients on a secured cluster, at a fixed rate.

const (
	shopPartitions  = 300
	shopProducers   = 4
	shopGroups      = 3
	membersPerGroup = 2
	shopRecordSize  = 500
	shopRunUp       = 2 * time.Second // In this time the clients connect and log in to every broker.
	shopWindows     = 4               // The row lasts this many windows, so that it includes commits and heartbeats.
)

// shopRate is in records a second.
type shopRate int

func (r shopRate) interval(t *trial) time.Duration {
	return time.Second / time.Duration(t.scaled(int(r)))
}

// shopRows has the load at two rates. The first is about the most that Kafka holds on two cores. It fills them, and falling behind
// makes its batches larger, so its CPU for each record is capped and its latency is that of its queues. The second leaves it room.
func shopRows() []row {
	const title = "Three brokers, TLS, SCRAM, ACLs, 300 partitions, three groups, 1,000 records/s"
	return []row{shopRate(1000).row("shop-3", title), shopRate(250).row("shop-3-light", "The same at 250 records/s")}
}

func (r shopRate) row(name, title string) row {
	return row{
		name: name, title: title, nodes: 3, setup: secured, onDisk: true, warms: true,
		measure: r.measure, floor: floorRow{serveShop, r.floor},
		lines: []line{atMost(cpu, 0.33), overFloor(cpu), atMost(p99, 0.5), shown(p50), atMost(memory, 0.1), overFloor(memory)},
	}
}

// shopLoad is the clients of one trial. A record's key is its number, which also says when it was due to be sent.
type shopLoad struct {
	topic     string
	interval  time.Duration // A record is due this long after the one before.
	start     time.Time
	producers []*kgo.Client
	groups    [shopGroups]shopGroup
}

type shopGroup struct {
	members  []*kgo.Client
	assigned [membersPerGroup]atomic.Int64 // They count each member's partitions.
	received atomic.Int64
	sum      atomic.Uint64 // It adds up the numbers of the records received, so that a duplicate cannot hide a loss.
}

func (r shopRate) measure(ctx context.Context, t *trial) (figures, error) {
	partitions := t.scaled(shopPartitions)
	top, err := t.createTopic(ctx, partitions, nil)
	if err != nil {
		return nil, err
	}
	login, err := t.addShopUser(ctx, top.name)
	if err != nil {
		return nil, err
	}

	load := &shopLoad{topic: top.name, interval: r.interval(t)}
	defer load.close()
	if err := load.connect(login); err != nil {
		return nil, err
	}
	if err := retryUntilOK(ctx, func() error { return load.checkBalanced(partitions) }); err != nil {
		return nil, err
	}

	t.window *= shopWindows
	f, err := t.timed(ctx, func(m *meter) error { return load.run(ctx, m) })
	if err != nil {
		return nil, err
	}
	if f[p50] > 1000 && !t.trial { // Without its warm-up, Kafka holds hardly any rate.
		return nil, fmt.Errorf("the brokers did not hold the rate: half of the records took over %s ms", number(f[p50]))
	}
	return f, t.checkFullISR(ctx, top.name)
}

// addShopUser makes a user who may write and read only the topic, in groups whose names begin with the topic's.
// It returns that user's options for a client, once every broker enforces them.
func (t *trial) addShopUser(ctx context.Context, topic string) ([]kgo.Opt, error) {
	user := scram.Auth{User: topic, Pass: rand.Text()}
	altered, err := t.admin.AlterUserSCRAMs(ctx, nil,
		[]kadm.UpsertSCRAM{{User: user.User, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: user.Pass}})
	if err := errors.Join(err, altered.Error()); err != nil {
		return nil, err
	}
	acls := kadm.NewACLs().Allow("User:"+user.User).AllowHosts().Topics(topic).Groups(topic).
		ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead, kadm.OpWrite)
	created, err := t.admin.CreateACLs(ctx, acls)
	for _, acl := range created {
		err = errors.Join(err, acl.Err)
	}
	if err != nil {
		return nil, err
	}

	var addrs []string
	for _, n := range t.Nodes {
		addrs = append(addrs, n.SecureAddrs[saslSSL])
	}
	login := []kgo.Opt{
		kgo.SeedBrokers(addrs...), kgo.DisableClientMetrics(), kgo.DialTLSConfig(t.clientTLS), kgo.SASL(user.AsSha256Mechanism()),
	}
	return login, retryUntilOK(ctx, func() error { return checkACLs(ctx, login, topic) })
}

// checkACLs demands that every broker shows the user its own topic, and refuses another.
func checkACLs(ctx context.Context, login []kgo.Opt, topic string) error {
	client, err := kgo.NewClient(login...)
	if err != nil {
		return err
	}
	defer client.Close()

	for _, broker := range client.SeedBrokers() {
		for name, want := range map[string]int16{topic: 0, "forbidden": kerr.TopicAuthorizationFailed.Code} {
			req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
			resp, err := req.RequestWith(ctx, broker)
			if err != nil {
				return err
			}
			if got := resp.Topics[0].ErrorCode; got != want {
				return fmt.Errorf("the topic %s has the error code %d, and not %d", name, got, want)
			}
		}
	}
	return nil
}

// connect makes the clients. They keep franz-go's defaults, among which are idempotence, acks=all and automatic commits.
func (load *shopLoad) connect(login []kgo.Opt) error {
	for range shopProducers {
		producer, err := kgo.NewClient(slices.Concat(login, []kgo.Opt{kgo.ProducerBatchCompression(kgo.Lz4Compression())})...)
		if err != nil {
			return err
		}
		load.producers = append(load.producers, producer)
	}

	for i := range load.groups {
		group := &load.groups[i]
		for member := range membersPerGroup {
			count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
				return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
					group.assigned[member].Add(int64(sign * len(partitions[load.topic])))
				}
			}
			consumer, err := kgo.NewClient(slices.Concat(login, []kgo.Opt{
				kgo.ConsumerGroup(fmt.Sprint(load.topic, "-", i)), kgo.ConsumeTopics(load.topic),
				kgo.OnPartitionsAssigned(count(1)), kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)),
			})...)
			if err != nil {
				return err
			}
			group.members = append(group.members, consumer)
		}
	}
	return nil
}

func (load *shopLoad) close() {
	clients := slices.Clone(load.producers)
	for i := range load.groups {
		clients = append(clients, load.groups[i].members...)
	}
	for _, client := range clients {
		client.Close()
	}
}

// checkBalanced fails until each group has shared all the partitions out evenly.
func (load *shopLoad) checkBalanced(partitions int) error {
	for i := range load.groups {
		total, fewest := 0, math.MaxInt
		for member := range membersPerGroup {
			count := int(load.groups[i].assigned[member].Load())
			total, fewest = total+count, min(fewest, count)
		}
		if total != partitions || fewest < partitions/membersPerGroup {
			return fmt.Errorf("group %d has assigned %d of %d partitions, and %d to one member", i, total, partitions, fewest)
		}
	}
	return nil
}

func (load *shopLoad) due(number uint64) time.Time {
	return load.start.Add(time.Duration(number) * load.interval)
}

// run produces until m.stop, and then waits until every group has had every record once.
func (load *shopLoad) run(ctx context.Context, m *meter) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	load.start = time.Now()
	err := inParallel(1+shopGroups*membersPerGroup, func(task int) error {
		if task == shopGroups*membersPerGroup {
			stop(load.produce(ctx, m, stop))
		} else {
			stop(load.consume(ctx, m, &load.groups[task/membersPerGroup], task%membersPerGroup))
		}
		return context.Cause(ctx)
	})
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// produce returns errStopped once all is delivered. The meter counts acknowledged records, from when every group is past the run-up.
func (load *shopLoad) produce(ctx context.Context, m *meter, fail func(error)) error {
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		} else if load.fewestReceived() >= int64(shopRunUp/load.interval) {
			m.done.Add(1)
		}
	}
	var sent uint64
	for ; !m.stop.Load() && ctx.Err() == nil; sent++ {
		record := &kgo.Record{Topic: load.topic, Key: binary.BigEndian.AppendUint64(nil, sent), Value: orderText(int(sent), shopRecordSize)}
		sleepUntil(load.due(sent))
		load.producers[sent%shopProducers].Produce(ctx, record, promise)
	}

	for _, producer := range load.producers {
		if err := producer.Flush(ctx); err != nil {
			return err
		}
	}
	err := retryUntilOK(ctx, func() error {
		if fewest := load.fewestReceived(); fewest < int64(sent) {
			return fmt.Errorf("a group has had %d of %d records", fewest, sent)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i := range load.groups {
		group := &load.groups[i]
		if group.received.Load() != int64(sent) || group.sum.Load() != sent*(sent-1)/2 {
			return fmt.Errorf("group %d has not had each of %d records once", i, sent)
		}
	}
	return errStopped
}

func (load *shopLoad) fewestReceived() int64 {
	fewest := int64(math.MaxInt64)
	for i := range load.groups {
		fewest = min(fewest, load.groups[i].received.Load())
	}
	return fewest
}

// consume runs one member until ctx ends. franz-go checks the CRCs.
func (load *shopLoad) consume(ctx context.Context, m *meter, group *shopGroup, member int) error {
	for {
		fetches := group.members[member].PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			const lz4 = 3 // This is the codec's number in a batch's attributes.
			if r.ProducerID < 0 || r.Attrs.CompressionType() != lz4 {
				return fmt.Errorf("offset %d of partition %d is not from an idempotent producer with lz4", r.Offset, r.Partition)
			}
			number := binary.BigEndian.Uint64(r.Key)
			m.addLatency(time.Since(load.due(number)))
			group.sum.Add(number)
			group.received.Add(1)
		}
	}
}
