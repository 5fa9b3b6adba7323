package integration

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func startQueues(t *testing.T, opts ...brokertest.Option) *brokertest.Cluster {
	return brokertest.Start(t, append(opts,
		brokertest.Set("offsets.topic.num.partitions", "1"), brokertest.Set("transaction.state.log.num.partitions", "1"),
		brokertest.Set("group.share.assignment.interval.ms", "0"), brokertest.Set("group.share.min.record.lock.duration.ms", "1000"))...)
}

func TestShareProtocol(t *testing.T) {
	t.Parallel()
	c := startQueues(t)
	for name, test := range map[string]func(*user, string){
		"acknowledgements": shareAcknowledgements, "fetch-limits": shareFetchLimits, "sessions": shareSessions,
		"delivery-limit": shareDeliveryLimit, "lock-limit": shareLockLimit, "expiry": shareExpiry, "renewal": shareRenewal,
		"start": shareStart, "reset": shareReset, "transactions": shareTransactions, "deleted-records": shareDeletedRecords,
		"delay": shareDelay, "membership": shareMembership, "settings": shareSettings,
		"letters": shareLetters, "bare-letters": shareBareLetters, "waiting-letters": shareWaitingLetters, "back-off": shareBackoff,
		"excerpts": shareExcerpts, "full-window": shareFullWindow,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(connect(t, c), name)
		})
	}
}

func shareAcknowledgements(u *user, name string) {
	q := u.newQueue(name)
	q.add(4, 4)
	a, b := q.join("a"), q.join("b")
	a.gets("0-3:1", atMost(4))
	b.gets("4-7:1")
	u.fails("another's record", a.ack(ack(0, 0, accept), ack(4, 4, accept)), kerr.InvalidRecordState)
	u.fails("an undelivered record", b.ack(ack(7, 8, accept)), kerr.InvalidRequest)
	u.fails("too few types", a.ack(ack(0, 3, accept, accept)), kerr.InvalidRequest)
	u.must(a.ack(ack(0, 3, accept, release, reject, release)))
	u.equal("start and lag", q.progress(), [2]int64{1, 6})
	u.fails("a second acknowledgement", a.ack(ack(2, 2, accept)), kerr.InvalidRecordState)
	u.must(a.ack(ack(0, 0, accept))) // below the start
	b.gets("1-1:2 3-3:2", func(req *kmsg.ShareFetchRequest) {
		req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: q.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
				{FirstOffset: 4, LastOffset: 7, AcknowledgeTypes: []int8{accept}},
			},
		}}}}
	})
	a.gets("")
	b.closeSession(ack(1, 1, accept), ack(3, 3, accept))
	u.equal("start and lag", q.progress(), [2]int64{8, 0})
}

func shareFetchLimits(u *user, name string) {
	q := u.newQueue(name)
	q.add(5, 5, 5, 5, 5, 5, 5, 5)
	m := q.join("a")
	m.gets("0-9:1", func(req *kmsg.ShareFetchRequest) { req.MaxRecords = 6 })
	m.gets("10-11:1", atMost(2))
	m.gets("12-14:1", func(req *kmsg.ShareFetchRequest) { req.MaxBytes = 1 })
	m.gets("15-19:1", func(req *kmsg.ShareFetchRequest) { req.MaxBytes = 1000 })
	m.gets("20-29:1 30-39:1", func(req *kmsg.ShareFetchRequest) { req.BatchSize = 10 })
	q.add(1)
	began := time.Now()
	m.gets("40-40:1", waiting(200*time.Millisecond), func(req *kmsg.ShareFetchRequest) { req.MinBytes = 1000 })
	u.must(holds(time.Since(began) >= 200*time.Millisecond, "a wait for MinBytes"))
	q.add(10)
	m.gets("41-50:1", func(req *kmsg.ShareFetchRequest) { req.MinBytes = 1000 })
}

// A client that fetches ahead cannot acknowledge while its fetch waits.
func shareFullWindow(u *user, name string) {
	q := u.newQueue(name, "share.partition.max.record.locks=100")
	q.add(100, 1)
	m := q.join("a")
	m.gets("0-99:1")
	began := time.Now()
	for range 12 {
		got, err := m.try() // It would otherwise return with the records, once their locks had run out.
		u.must(errors.Join(err, holds(got == "", got)))
	}
	u.must(holds(time.Since(began) >= 200*time.Millisecond, "waits that double, so that the member does not spin"))
	idle := q.join("b")
	began = time.Now()
	idle.gets("")
	u.must(holds(time.Since(began) >= 100*time.Millisecond, "the whole wait for a member without locks"))
	u.must(m.ack(ack(0, 99, accept)))
	m.gets("100-100:1")
}

func shareSessions(u *user, name string) {
	q := u.newQueue(name)
	q.add(2)
	a, b, c := q.join("a"), q.join("b"), q.join("c")
	u.fails("opening with an acknowledgement", a.ack(ack(0, 0, accept)), kerr.InvalidShareSessionEpoch)
	inEpoch := func(epoch int32) error {
		_, err := a.try(func(req *kmsg.ShareFetchRequest) { req.ShareSessionEpoch = epoch })
		return err
	}
	u.fails("no session", inEpoch(1), kerr.ShareSessionNotFound)
	a.gets("0-1:1")
	u.fails("a wrong epoch", inEpoch(5), kerr.InvalidShareSessionEpoch)
	a.epoch = 0
	a.gets("")
	a.closeSession(ack(0, 0, accept)) // opening it again has kept the locks
	u.fails("a closed session", inEpoch(1), kerr.ShareSessionNotFound)
	b.gets("1-1:2")
	c.gets("")
	b.conn.Close()
	c.gets("1-1:3", waiting(20*time.Second)) // the lock would last for 30
	q.add(1)
	c.gets("", func(req *kmsg.ShareFetchRequest) {
		req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: q.id, Partitions: []int32{0}}}
	})
	u.must(c.ack(ack(1, 1, accept)))
	_, err := c.try(func(req *kmsg.ShareFetchRequest) {
		req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: [16]byte{1}, Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)}}
	})
	u.fails("an unknown topic", err, kerr.UnknownTopicID)
}

func shareDeliveryLimit(u *user, name string) {
	q := u.newQueue(name)
	q.add(4)
	m := q.join("a")
	for _, step := range []struct {
		want        string
		first, last int64
	}{{"0-3:1", 0, 3}, {"0-3:2", 0, 3}, {"0-3:3", 0, 3}, {"0-1:4", 0, 1}, {"0-0:5", 0, 0}, {"1-1:5", 1, 1}} {
		m.gets(step.want)
		u.must(m.ack(ack(step.first, step.last, release)))
	}
	u.equal("start and lag", q.progress(), [2]int64{2, 2})
}

func shareLockLimit(u *user, name string) {
	q := u.newQueue(name, "share.partition.max.record.locks=100")
	q.add(60, 60, 60)
	m := q.join("a")
	m.gets("0-119:1")
	u.must(m.ack(ack(1, 119, accept)))
	m.gets("")
	u.must(m.ack(ack(0, 0, accept)))
	m.gets("120-179:1")
}

func shareExpiry(u *user, name string) {
	q := u.newQueue(name, "share.record.lock.duration.ms=1000")
	q.add(2)
	a, b := q.join("a"), q.join("b")
	began := time.Now()
	a.gets("0-1:1")
	b.gets("0-1:2")
	u.must(holds(time.Since(began) >= time.Second, "the lock's time"))
	u.fails("a late acknowledgement", a.ack(ack(0, 1, accept)), kerr.InvalidRecordState)
}

func shareRenewal(u *user, name string) {
	q := u.newQueue(name)
	q.add(2)
	a, b := q.join("a"), q.join("b")
	a.gets("0-1:1")
	q.set("share.renew.acknowledge.enable=false")
	u.fails("a forbidden renewal", a.ack(ack(0, 0, renew)), kerr.InvalidRecordState)
	q.set("share.renew.acknowledge.enable=true")
	_, err := a.try(func(req *kmsg.ShareFetchRequest) { req.IsRenewAck = true })
	u.fails("a renewal that fetches", err, kerr.InvalidRequest)
	// A renewal that shortens the lock shows the new deadline without a race against the old one.
	q.set("share.record.lock.duration.ms=1000")
	u.must(a.ack(ack(1, 1, renew)))
	b.gets("1-1:2")
}

func shareStart(u *user, name string) {
	q := u.newQueue(name, "share.auto.offset.reset=latest")
	q.add(3)
	m := q.join("a")
	u.equal("start and lag before a fetch", q.progress(), [2]int64{-1, -1})
	m.gets("")
	u.await("the start to be stored", func() error { p := q.progress(); return holds(p == [2]int64{3, 0}, p) })
	q.add(1)
	m.gets("3-3:1")

	q = u.newQueue(name+"-by-duration", "share.auto.offset.reset=by_duration:PT1H")
	u.produce(&kgo.Record{Topic: q.name, Timestamp: time.Now().Add(-2 * time.Hour)})
	q.add(1)
	q.join("a").gets("1-1:1")
}

// shareReset leaves a session open, so that the leader still holds the state from before the reset.
func shareReset(u *user, name string) {
	q := u.newQueue(name)
	q.add(5)
	a := q.join("a")
	a.gets("0-4:1")
	u.must(a.ack(ack(0, 4, accept)))
	u.fails("resetting a group with members", q.reset(2), kerr.NonEmptyGroup)
	a.leave()
	u.must(q.reset(2))
	u.equal("start and lag", q.progress(), [2]int64{2, 3})
	b := q.join("b")
	b.gets("2-4:1")
	b.closeSession(ack(2, 4, accept))
	b.leave()
	deleted, err := u.admin.DeleteShareGroupOffsets(u.ctx, name, name)
	u.must(errors.Join(err, deleted.Error()))
	u.equal("start and lag", q.progress(), [2]int64{-1, -1})
	q.join("c").gets("0-4:1")
}

func shareTransactions(u *user, name string) {
	q := u.newQueue(name, "share.isolation.level=read_committed")
	producer := u.newClient(kgo.TransactionalID(name))
	write := func() {
		u.must(producer.BeginTransaction())
		u.must(producer.ProduceSync(u.ctx, &kgo.Record{Topic: name}).FirstErr())
	}
	write()
	u.must(producer.EndTransaction(u.ctx, kgo.TryAbort))
	write()
	m := q.join("a")
	m.gets("")
	u.must(producer.EndTransaction(u.ctx, kgo.TryCommit))
	m.gets("2-2:1")
	u.must(m.ack(ack(2, 2, accept)))
	u.equal("start and lag, past the marker", q.progress(), [2]int64{4, 0})
	q.set("share.isolation.level=read_uncommitted")
	write()
	m.gets("4-4:1")
}

func shareDeletedRecords(u *user, name string) {
	q := u.newQueue(name)
	q.add(3, 3)
	m := q.join("a")
	m.gets("0-1:1", atMost(2))
	deleted, err := u.admin.DeleteRecords(u.ctx, kadm.Offsets{name: {0: {Topic: name, At: 4}}})
	u.must(errors.Join(err, deleted.Error()))
	m.gets("4-5:1")
	u.must(m.ack(ack(0, 1, release), ack(4, 5, accept)))
	u.equal("start and lag", q.progress(), [2]int64{6, 0})
	_, err = u.admin.DeleteTopic(u.ctx, name)
	u.must(err)
	_, err = m.try()
	u.fails("a deleted topic", err, kerr.UnknownTopicID)
}

func shareDelay(u *user, name string) {
	q := u.newQueue(name, "delivery.delay.ms=500")
	m := q.join("a")
	began := time.Now().Truncate(time.Millisecond)
	q.add(1)
	m.gets("0-0:1")
	u.must(holds(time.Since(began) >= 500*time.Millisecond, "the delay"))
	u.must(m.ack(ack(0, 0, accept)))
	u.alter(name, "delivery.delay.ms", "3600000")
	q.add(1)
	m.gets("")
	u.equal("start and lag", q.progress(), [2]int64{1, 0})

	// A group that starts at the end has yet to get what is not due.
	q = u.newQueue(name+"-latest", "delivery.delay.ms=3600000", "share.auto.offset.reset=latest")
	q.add(2)
	m = q.join("a")
	m.gets("")
	u.await("the start to be stored", func() error { p := q.progress(); return holds(p == [2]int64{0, 0}, p) })
	u.alter(q.name, "delivery.delay.ms", "1")
	m.gets("0-1:1")
}

func shareSettings(u *user, name string) {
	q := u.newQueue(name, "share.delivery.count.limit=2", "share.heartbeat.interval.ms=7000", "share.record.lock.duration.ms=40000")
	for setting, want := range map[string]string{
		"errors.deadletterqueue.topic.name=__dlq":   "must not begin with __",
		"errors.deadletterqueue.topic.name=dlq.a b": "may hold only ASCII letters",
		"share.delivery.count.limit=11":             "group.share.max.delivery.count.limit (10)",
		"share.record.lock.duration.ms=60001":       "group.share.max.record.lock.duration.ms (60000)",
		"share.auto.offset.reset=by_duration:1h":    "such as by_duration:PT1H",
	} {
		message, err := q.trySet(setting)
		u.fails(setting, err, kerr.InvalidConfig)
		u.must(holds(strings.Contains(message, want), setting, message))
	}

	q.add(1)
	m := q.join("a")
	beat, err := m.heartbeat(0)
	u.must(err)
	u.equal("the heartbeat interval", beat.HeartbeatIntervalMillis, int32(7000))
	for _, want := range []string{"0-0:1", "0-0:2"} {
		m.gets(want)
		u.must(m.ack(ack(0, 0, release)))
	}
	u.equal("start and lag at the delivery limit", q.progress(), [2]int64{1, 0})
}

func shareMembership(u *user, name string) {
	q := u.newQueue(name)
	a, b := q.join("a"), q.join("b")
	_, err := a.heartbeat(100)
	u.fails("a wrong epoch", err, kerr.FencedMemberEpoch)
	u.fails("committing an offset", commitOffset(u.ctx, u.client, name, name, 1), kerr.GroupIDNotFound)
	b.leave()
	_, err = b.heartbeat(1)
	u.fails("a member that has left", err, kerr.UnknownMemberID)
	described, err := u.admin.DescribeShareGroups(u.ctx, name)
	u.must(errors.Join(err, described.Error()))
	g := described[name]
	u.equal("the group", []any{g.GroupState, len(g.Members), g.Members[0].MemberID}, []any{"Stable", 1, "a"})
	_, err = u.admin.DeleteGroup(u.ctx, name)
	u.fails("deleting a group with members", err, kerr.NonEmptyGroup)
	a.leave()
	_, err = u.admin.DeleteGroup(u.ctx, name)
	u.must(err)
	_, err = a.heartbeat(1)
	u.fails("a deleted group", err, kerr.GroupIDNotFound)
}

func TestShareSessionLimit(t *testing.T) {
	t.Parallel()
	q := connect(t, startQueues(t, brokertest.Set("group.share.max.share.sessions", "1"))).newQueue("q")
	q.add(1)
	a, b := q.join("a"), q.join("b")
	a.gets("0-0:1")
	_, err := b.try(waiting(0))
	q.fails("a second session", err, kerr.ShareSessionLimitReached)
	a.closeSession()
	b.gets("0-0:2")
}
