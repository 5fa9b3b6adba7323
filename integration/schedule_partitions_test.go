package integration

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func inPartition(partition int32, r *kgo.Record) *kgo.Record {
	r.Partition = partition
	return r
}

// Nothing here falls due by waiting. A replacement that is due at once shows that its ID's old timer is gone, and the metric
// shows it for the cancelled ones.
func TestTheLastRecordWithAnIDWinsInAnyPartition(t *testing.T) {
	for _, brokers := range []int{1, 3} {
		t.Run(fmt.Sprint(brokers, " brokers"), func(t *testing.T) {
			c, u := embed(t, brokers)
			u.create("due", 3)
			u.create("timers", 1, toDue)
			far := func(id string) *kgo.Record { return timer("old "+id, "deliver-after=1h", "schedule-id="+id) }
			u.produce(far("before growing"))

			grown, err := u.admin.UpdatePartitions(u.ctx, 3, "timers")
			u.must(err)
			u.must(grown.Error())
			u.awaitISR("timers", brokers)
			producer := u.newClient()
			send := func(client *kgo.Client, partition int32, r *kgo.Record) {
				u.must(client.ProduceSync(u.ctx, inPartition(partition, r)).FirstErr())
			}
			for _, id := range []string{"replaced", "acks=1", "transaction", "restart"} {
				send(producer, 1, far(id))
			}

			send(producer, 2, cancellation("before growing"))
			send(producer, 0, timer("new", "deliver-after=0", "schedule-id=replaced"))
			send(u.newClient(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()), 2, cancellation("acks=1"))
			transactional := u.newClient(kgo.TransactionalID("t"))
			u.must(transactional.BeginTransaction())
			send(transactional, 0, cancellation("transaction"))
			u.must(transactional.EndTransaction(u.ctx, kgo.TryCommit))
			c.Node(u.awaitPartitions("leaders", "timers", hasLeader)[1].Leader).Restart()
			send(producer, 2, cancellation("restart"))

			u.equal("the delivery", values(u.readTopic("due", 1)), []string{"new"})
			for id := range int32(brokers) {
				u.awaitMetric(c.Node(id+1), "klamm_schedule_loading_partitions 0")
				u.awaitMetric(c.Node(id+1), "klamm_schedule_pending_records 0")
			}
		})
	}
}

func TestAFullScheduleRefusesTimersAndTakesCancellations(t *testing.T) {
	c, u := embed(t, 1, "schedule.max.pending.records=3")
	u.create("timers", 1, toDue)
	far := func(id string) *kgo.Record { return timer(id, "deliver-after=1h", "schedule-id="+id) }
	u.produce(far("a"), far("b"), far("c"))
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 3")

	u.fails("a timer too many", u.client.ProduceSync(u.ctx, far("d")).FirstErr(), kerr.PolicyViolation)
	u.awaitMetric(c.Node(1), "klamm_schedule_refused_batches_total 1")

	u.produce(cancellation("a"), cancellation("b"))
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 1")
	u.produce(far("d"))
}
