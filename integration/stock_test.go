package integration

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The stock is one of everything that a release stores. The golden directories hold it, and the upgrade test carries it
// from one binary to the other. Changing it makes the golden directories wrong, so add a stock for each new level.
const (
	stockRecords = 30
	stockUser    = "alice"
	stockSecret  = "alice's password"
	stockWait    = time.Hour // of the timers and the delayed topic
)

func stockSettings() map[string]string {
	return map[string]string{
		"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2", "group.initial.rebalance.delay.ms": "0",
		"group.share.assignment.interval.ms": "0", "log.cleaner.backoff.ms": "50", "cluster.secret": "stock",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
	}
}

func stockACL() *kadm.ACLBuilder {
	return kadm.NewACLs().Allow("User:" + stockUser).AllowHosts("*").Topics("orders").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
}

func (u *user) writeStock() {
	u.create("orders", 1, "retention.ms=86400000")
	for n := range int64(stockRecords) {
		u.produce(numbered("orders", 0, n))
	}
	deleted, err := u.admin.DeleteRecords(u.ctx, kadm.Offsets{"orders": {0: {Topic: "orders", At: 2}}})
	u.must(errors.Join(err, deleted.Error()))

	u.create("t", 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	u.produce(keyed("kept", "old"), keyed("deleted", "old"))
	u.produce(keyed("kept", "new"), keyed("deleted", ""))
	u.awaitCompacted("kept=new", "deleted=")

	for name, opts := range protocols() {
		consumer := u.newClient(append(opts, kgo.ConsumerGroup(name), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())...)
		u.must(consumer.CommitRecords(u.ctx, u.read(consumer, 5)[4]))
		consumer.Close()
	}
	q := u.newQueue("jobs")
	q.add(4)
	m := q.join("worker")
	m.gets("0-3:1")
	u.must(m.ack(ack(0, 3, accept, release, reject, release)))
	m.leave()

	u.create("payments", 1)
	producer := u.newClient(kgo.TransactionalID("payer"), kgo.TransactionTimeout(15*time.Minute))
	u.open(producer, "payments", "aborted")
	u.must(producer.EndTransaction(u.ctx, kgo.TryAbort))
	u.open(producer, "payments", "committed")
	u.must(producer.EndTransaction(u.ctx, kgo.TryCommit))
	u.open(producer, "payments", "open")

	u.create("due", 1)
	u.create("timers", 1, "schedule.target.topic=due")
	after := "deliver-after=" + stockWait.String()
	u.produce(timer("delivered", "deliver-after=1ms"))
	u.produce(timer("cancelled", after, "schedule-id=a"), timer("replaced", after, "schedule-id=b"), timer("pending", after))
	u.produce(cancellation("a"), timer("replacement", after, "schedule-id=b"))
	u.readTopic("due", 1)
	u.create("delayed", 1, fmt.Sprint("delivery.delay.ms=", stockWait.Milliseconds()))
	u.produce(&kgo.Record{Topic: "delayed", Value: []byte("held")})

	u.writeStockOfRights()
}

func (u *user) writeStockOfRights() {
	users, err := u.admin.AlterUserSCRAMs(u.ctx, nil, []kadm.UpsertSCRAM{
		{User: stockUser, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: stockSecret},
	})
	u.must(errors.Join(err, users.Error()))
	acls, err := u.admin.CreateACLs(u.ctx, stockACL())
	u.must(err)
	u.must(acls[0].Err)
	quotas, err := u.admin.AlterClientQuotas(u.ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new(stockUser)}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1 << 20}},
	}})
	u.must(err)
	u.must(quotas[0].Err)
}

// checkStock changes nothing that a later call would notice.
func (u *user) checkStock() {
	u.Helper()
	for _, topic := range []string{
		"orders", "t", "jobs", "payments", "due", "timers", "delayed", "__consumer_offsets", "__transaction_state",
	} {
		u.awaitISR(topic, 3)
	}
	orders := u.readTopic("orders", stockRecords-2)
	u.equal("the orders", []int64{orders[0].Offset, int64(len(orders))}, []int64{2, stockRecords - 2})
	for _, r := range orders {
		u.must(misplaced(r))
	}
	u.equal("retention.ms", u.setting(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms")[0], "86400000")
	u.equal("the compacted topic", u.compacted(), []string{"kept=new", "deleted="})

	for name := range protocols() {
		u.equal("the offset of group "+name, u.committed(name, "orders"), int64(7))
	}
	u.await("the groups", func() error {
		groups, err := u.admin.ListGroups(u.ctx)
		types := fmt.Sprint(groups["classic"].GroupType, " ", groups["consumer"].GroupType, " ", groups["jobs"].GroupType)
		return errors.Join(err, holds(types == "classic consumer share", types))
	})
	u.equal("the share group's start and lag", (&queue{user: u, name: "jobs"}).progress(), [2]int64{1, 2})

	u.equal("the transaction", u.stockTransaction().State, "Ongoing")
	u.equal("the last stable offset", u.offset(u.admin.ListCommittedOffsets(u.ctx, "payments")), int64(4))
	u.equal("the payments", values(u.readTopic("payments", 1, readCommitted())), []string{"committed"})
	u.equal("the deliveries", u.offset(u.admin.ListEndOffsets(u.ctx, "due")), int64(1))
	u.equal("the delayed topic's end", u.offset(u.admin.ListEndOffsets(u.ctx, "delayed")), int64(0))

	u.checkStockOfRights()
}

func (u *user) checkStockOfRights() {
	users, err := u.admin.DescribeUserSCRAMs(u.ctx, stockUser)
	u.must(err)
	u.equal("the user", users[stockUser].CredInfos, []kadm.CredInfo{{Mechanism: kadm.ScramSha256, Iterations: 4096}})
	acls, err := u.admin.DescribeACLs(u.ctx, stockACL())
	u.must(err)
	u.equal("the ACLs", len(acls[0].Described), 1)
	quotas, err := u.admin.DescribeClientQuotas(u.ctx, false, nil)
	u.must(err)
	u.equal("the quotas", len(quotas), 1)
	u.equal("the quota", quotas[0].Values, kadm.ClientQuotaValues{{Key: "producer_byte_rate", Value: 1 << 20}})
}

func (u *user) stockTransaction() (described kadm.DescribedTransaction) {
	u.await("the transaction's coordinator", func() error {
		all, err := u.admin.DescribeTransactions(u.ctx, "payer")
		described = all["payer"]
		return errors.Join(err, described.Err)
	})
	return described
}

// finishStock takes up the work that was left open: the transaction, and the share group's released records.
func (u *user) finishStock() {
	open := u.stockTransaction()
	end := &kmsg.EndTxnRequest{TransactionalID: "payer", ProducerID: open.ProducerID, ProducerEpoch: open.ProducerEpoch, Commit: true}
	resp, err := end.RequestWith(u.ctx, u.client)
	u.must(err)
	u.equal("the commit's error", resp.ErrorCode, int16(0))
	u.equal("the payments", values(u.readTopic("payments", 2, readCommitted())), []string{"committed", "open"})

	metadata, err := u.metadata("jobs")
	u.must(err)
	(&queue{user: u, name: "jobs", id: metadata.Topics[0].TopicID}).join("successor").gets("1-1:2 3-3:2", waiting(patience/4))
}
