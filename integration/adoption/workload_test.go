//go:build parity

package adoption

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/kafka"
)

const password = "correct horse"

func (m *move) hasShareGroups() bool { return m.release == kafka.Version }

// groups returns a group for each protocol that the release has.
func (m *move) groups() []string {
	if strings.HasPrefix(m.release, "3.") {
		return []string{"classic"}
	}
	return []string{"classic", "consumer"}
}

// client returns a client that the caller closes.
func (m *move) client(options ...kgo.Opt) *kgo.Client {
	common := []kgo.Opt{
		kgo.SeedBrokers(m.cluster.Node(1).Addr), kgo.DisableClientMetrics(), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1),
	}
	client, err := kgo.NewClient(append(common, options...)...)
	m.must(err)
	return client
}

func (m *move) createTopic(admin *kadm.Client, name string, partitions int32, settings ...string) {
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	m.eventually(func() error {
		_, err := admin.CreateTopic(m.ctx, partitions, int16(len(m.cluster.Nodes)), configs, name)
		return err
	})
}

// produce writes count records of about size bytes to a partition, under five keys.
func (m *move) produce(client *kgo.Client, topic string, partition int32, count, size int) {
	var records []*kgo.Record
	for i := range count {
		value := make([]byte, size)
		rand.Read(value)
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: fmt.Append(nil, i%5), Value: value})
	}
	m.must(client.ProduceSync(m.ctx, records...).FirstErr())
}

func (m *move) fillKafka() {
	client := m.client()
	defer client.Close()
	admin := kadm.NewClient(client)
	m.createTopic(admin, "orders", 3, "retention.ms=-1")
	m.createTopic(admin, "trimmed", 1, "segment.bytes=1048576")
	m.createTopic(admin, "table", 1, "cleanup.policy=compact", "segment.ms=50", "min.cleanable.dirty.ratio=0")
	m.createTopic(admin, "payments", 1)
	m.createTopic(admin, "unused", 1)
	m.createTopic(admin, "again", 2, "retention.bytes=1000000")

	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		producer := m.client(kgo.ProducerBatchCompression(codec))
		m.produce(producer, "orders", int32(i), 50, 1)
		producer.Close()
	}
	for range 12 {
		m.produce(client, "trimmed", 0, 10, 40<<10)
	}
	trimmed, err := admin.DeleteRecords(m.ctx, kadm.OffsetsList{{Topic: "trimmed", At: 35}}.Offsets())
	m.must(errors.Join(err, trimmed.Error()))

	m.produce(client, "again", 0, 20, 10)
	_, err = admin.DeleteTopic(m.ctx, "again")
	m.must(err)
	m.createTopic(admin, "again", 1)
	producer := m.client()
	m.produce(producer, "again", 0, 3, 10)
	producer.Close()

	m.compact(client)
	m.transact()
	for _, group := range m.groups() {
		m.consumeAndCommit(group, 150)
	}
	m.secure(admin)
	if m.hasShareGroups() {
		m.joinShareGroup(client)
	}
}

// compact returns once Kafka's cleaner has left a gap at the start of "table". It then keeps the cleaner from changing more.
func (m *move) compact(client *kgo.Client) {
	m.eventually(func() error {
		m.produce(client, "table", 0, 20, 10)
		reader := m.client(kgo.ConsumeTopics("table"))
		defer reader.Close()
		if first := reader.PollRecords(m.ctx, 1).Records(); len(first) == 0 || first[0].Offset == 0 {
			return errors.New("table has not been compacted")
		}
		return nil
	})
	altered, err := kadm.NewClient(client).AlterTopicConfigs(m.ctx,
		[]kadm.AlterConfig{{Name: "min.compaction.lag.ms", Value: new("86400000")}}, "table")
	m.must(err)
	m.must(altered[0].Err)
}

func (m *move) transact() {
	client := m.client(kgo.TransactionalID("finished"))
	defer client.Close()
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		m.must(client.BeginTransaction())
		m.produce(client, "payments", 0, 4, 10)
		m.must(client.EndTransaction(m.ctx, outcome))
	}
}

// openTransaction returns a producer that is in the middle of a transaction, and stays so during the move.
func (m *move) openTransaction() *kgo.Client {
	client := m.client(kgo.TransactionalID("open"), kgo.TransactionTimeout(15*time.Minute), kgo.RetryTimeout(time.Minute))
	m.Cleanup(client.Close)
	m.must(client.BeginTransaction())
	m.produce(client, "payments", 0, 2, 10)
	return client
}

// consumeAndCommit reads "orders" as a member of the group, which is named after its protocol. It fails unless the group had
// exactly count records left.
func (m *move) consumeAndCommit(group string, count int) {
	options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit()}
	if group == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := m.client(options...)
	defer client.Close()
	read := 0
	for read < count {
		read += client.PollFetches(m.ctx).NumRecords()
		m.must(m.ctx.Err())
	}
	m.must(client.CommitUncommittedOffsets(m.ctx))

	listed, err := kadm.NewClient(client).ListGroupsByType(m.ctx, []string{group})
	m.must(err)
	if _, found := listed[group]; !found || read != count {
		m.Errorf("group %s has read %d records, want %d; the groups of that type are %v", group, read, count, listed.Groups())
	}
}

// secure adds users, ACLs, quotas and a setting for the cluster, and takes some of each away again.
func (m *move) secure(admin *kadm.Client) {
	for _, user := range []string{"ann", "gone"} {
		upsert := kadm.UpsertSCRAM{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}
		users, err := admin.AlterUserSCRAMs(m.ctx, nil, []kadm.UpsertSCRAM{upsert})
		m.must(errors.Join(err, users.Error()))

		_, err = admin.CreateACLs(m.ctx, aclsOf(user))
		m.must(err)
		m.alterQuota(admin, user, kadm.AlterClientQuotaOp{Key: "producer_byte_rate", Value: 1 << 20})
	}

	users, err := admin.AlterUserSCRAMs(m.ctx, []kadm.DeleteSCRAM{{User: "gone", Mechanism: kadm.ScramSha512}}, nil)
	m.must(errors.Join(err, users.Error()))
	_, err = admin.DeleteACLs(m.ctx, aclsOf("gone"))
	m.must(err)
	m.alterQuota(admin, "gone", kadm.AlterClientQuotaOp{Key: "producer_byte_rate", Remove: true})

	m.alterQuota(admin, "bob", kadm.AlterClientQuotaOp{Key: "request_percentage", Value: 12.5})
	m.alterQuota(admin, "cy", kadm.AlterClientQuotaOp{Key: "controller_mutation_rate", Value: 3})

	altered, err := admin.AlterBrokerConfigs(m.ctx, []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("2000000")}})
	m.must(err)
	m.must(altered[0].Err)
}

func aclsOf(user string) *kadm.ACLBuilder {
	return kadm.NewACLs().Topics("ord").ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:" + user).AllowHosts("*").
		Operations(kadm.OpWrite)
}

func (m *move) alterQuota(admin *kadm.Client, user string, op kadm.AlterClientQuotaOp) {
	altered, err := admin.AlterClientQuotas(m.ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &user}, {Type: "client-id"}}, Ops: []kadm.AlterClientQuotaOp{op},
	}})
	m.must(err)
	m.must(altered[0].Err)
}

func (m *move) joinShareGroup(client *kgo.Client) {
	m.eventually(func() error {
		req := kmsg.NewPtrShareGroupHeartbeatRequest()
		req.GroupID, req.MemberID, req.SubscribedTopicNames = "workers", "AAAAAAAAAAAAAAAAAAAAAQ", []string{"unused"}
		resp, err := req.RequestWith(m.ctx, client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// leaveAReplicaBehind stops broker 3, and writes records that it lacks.
func (m *move) leaveAReplicaBehind() {
	_ = m.cluster.Node(3).Terminate(m.ctx) // A JVM's status after SIGTERM is not 0.
	client := m.client()
	defer client.Close()
	m.produce(client, "trimmed", 0, 10, 10)
	m.produce(client, "again", 0, 10, 10)
	m.awaitISRs(client, 2)
}

func (m *move) awaitISRs(client *kgo.Client, size int) {
	m.eventually(func() (err error) {
		metadata, err := kadm.NewClient(client).Metadata(m.ctx)
		metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) != size && p.Topic != "__share_group_state" {
				err = fmt.Errorf("%s-%d has the ISR %v", p.Topic, p.Partition, p.ISR)
			}
		})
		return err
	})
}
