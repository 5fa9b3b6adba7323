package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// underLoad produces numbered records to "orders", and checks every ISR as it goes. Its result stops it,
// and checks that the topic holds each record once.
func underLoad(sh shell, inSync int) (finish func()) {
	t := sh.t
	client := sh.client(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0))
	ctx, stop := context.WithCancel(t.Context())
	var sent []string
	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	load.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			sent = append(sent, fmt.Sprintf("%06d", len(sent)))
			if err := client.ProduceSync(t.Context(), kgo.StringRecord(sent[len(sent)-1])).FirstErr(); err != nil && ctx.Err() == nil {
				t.Errorf("produce: %v", err)
			}
		}
	})
	load.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			topics, _ := kadm.NewClient(client).ListTopics(ctx)
			topics.EachPartition(func(p kadm.PartitionDetail) {
				if len(p.ISR) < inSync {
					t.Errorf("%s-%d has only %v in sync", p.Topic, p.Partition, p.ISR)
				}
			})
		}
	})
	return func() {
		stop()
		load.Wait()
		if got := slices.Sorted(strings.FieldsSeq(sh.ok("consume orders -e"))); len(sent) == 0 || !slices.Equal(got, sent) {
			t.Errorf("sent %d records, and read %v", len(sent), got)
		}
	}
}

func (sh shell) loads() (replicas, leaders []int) {
	for _, b := range decoded[clusterStatus](sh, "cluster status").Brokers {
		replicas, leaders = append(replicas, b.Replicas), append(leaders, b.Leaders)
	}
	return replicas, leaders
}

func (sh shell) checkLoads(replicas, leaders []int) {
	sh.t.Helper()
	if hold, lead := sh.loads(); !slices.Equal(hold, replicas) || !slices.Equal(lead, leaders) {
		sh.t.Fatalf("the brokers hold %v and lead %v, want %v and %v", hold, lead, replicas, leaders)
	}
}

func TestRebalanceDrainAndRemoveUnderLoad(t *testing.T) {
	t.Parallel()
	c := newTestCluster(t, brokertest.Set("auto.leader.rebalance.enable", "false"))
	c.StartNodes(1, 2, 3)
	c.awaitHealth(1, 2, 3)
	sh := c.shell(1)
	sh.ok("topic create orders -p 12")
	sh.prints("cluster rebalance", "Nothing has to move.\n")
	sh.fails("cluster drain 3 -y", "needs 3 brokers", "add or start a broker")
	sh.fails("cluster drain 7", "there is no broker 7")
	finish := underLoad(sh, 3)

	// Broker 4 shares a rack with broker 3, so only that one may give up replicas.
	c.StartNodes(4)
	c.awaitHealth(1, 2, 3, 4)
	contains(t, sh.fails("cluster rebalance", "--yes").out, "4 rack3 0 -> 6 0 -> 3", "This copies 6 replicas")
	sh.checkLoads([]int{12, 12, 12, 0}, []int{4, 4, 4, 0})
	sh.ok("cluster rebalance -y")
	sh.checkLoads([]int{12, 12, 6, 6}, []int{3, 3, 3, 3})
	sh.prints("cluster rebalance", "Nothing has to move.\n")

	sh.fails("cluster remove 4", "klamm cluster drain 4")
	sh.fails("cluster drained --from 4", "broker 4 still holds 6 replicas", "klamm cluster drain 4")
	sh.fails("cluster drained --from 3", "broker 3 is a voter")
	sh.fails("cluster drained", "from")
	sh.prints("cluster drained --from 5", "There is no broker from 5 up.\n")
	if p := decoded[plan](sh, "cluster drain 4 -y --throttle off"); p.Copies != 6 || len(p.Moves) != 6 {
		t.Errorf("the drain was %+v", p)
	}
	if replicas, leaders := sh.loads(); !slices.Equal(replicas, []int{12, 12, 12, 0}) || leaders[3] != 0 {
		t.Errorf("the drain left %v replicas and %v leaders", replicas, leaders)
	}
	sh.shows("cluster status", "Cordoned 4")
	sh.shows("cluster plan", "drain of broker 4, done: 6 of 6 moves")
	sh.fails("topic create wide -r 4", "3 brokers that are not cordoned")
	contains(t, sh.run(t.Context(), "cluster rebalance --dry-run").errors, "until klamm cluster uncordon: 4")
	sh.prints("cluster uncordon 4", "Broker 4 takes new replicas.\n")
	sh.shows("cluster rebalance --dry-run", "4 rack3 0 -> 6")
	sh.fails("cluster drained --from 4", "broker 4 may be given new replicas")
	sh.ok("cluster drain 4")
	sh.prints("cluster drained --from 4", "Broker 4 is drained.\n")
	sh.shows("cluster status", "Cordoned 4")
	sh.fails("cluster remove 4", "stop it first")
	c.Node(4).Kill()
	eventually(t, "broker 4 is down", func() bool { return strings.Contains(sh.ok("cluster status"), "broker 4 is down") })
	sh.fails("cluster status --check", "broker 4 is down")
	sh.fails("cluster rebalance", "klamm cluster remove 4")
	sh.prints("cluster remove 4", "Removed broker 4.\n")
	c.awaitHealth(1, 2, 3)
	finish()
}

func TestAThrottledMoveCanBeInterruptedAndTakenUp(t *testing.T) {
	t.Parallel()
	c := newTestCluster(t, brokertest.Set("replica.fetch.max.bytes", "1100"))
	c.StartNodes(1, 2, 3)
	c.awaitHealth(1, 2, 3)
	sh := c.shell(1)
	sh.ok("topic create orders -r 1 --set max.message.bytes=1100")
	records := strings.Repeat(strings.Repeat("x", 899)+"\n", 150) // minutes, at 1 kB a second
	sh.fed(records).ok("produce orders")
	home := decoded[topicDescription](sh, "topic describe orders").Partitions[0].Replicas

	ctx, interrupt := context.WithCancel(t.Context())
	var mover sync.WaitGroup
	defer mover.Wait()
	defer interrupt()
	mover.Go(func() {
		contains(t, sh.run(ctx, "cluster rebalance --min-replicas 3 --throttle 1kB -y").errors, "interrupted", "again")
	})
	eventually(t, "the copies have begun", func() bool {
		brokers := decoded[clusterStatus](sh, "cluster status --check --ignore single_copy").Brokers
		return !slices.ContainsFunc(brokers, func(b brokerStatus) bool { return b.Bytes == nil || *b.Bytes == 0 })
	})
	sh.shows("cluster status", "Throttle 1000", "orders-0 moving")
	sh.shows("cluster rebalance --dry-run", "under way")
	interrupt()
	mover.Wait()
	d := decoded[topicDescription](sh, "topic describe orders")
	throttle := decoded[clusterStatus](sh, "cluster status").Throttle
	if !slices.Equal(d.Partitions[0].Replicas, home) || len(d.Settings) != 1 || throttle != "" {
		t.Errorf("the interruption left %+v, and the throttle %q", d, throttle)
	}

	// A plan outlives its command.
	sh.ok("cluster rebalance --min-replicas 2 --throttle 1kB -y --no-wait")
	eventually(t, "the copy has begun", func() bool { return strings.Contains(sh.ok("cluster plan"), "orders-0") })
	sh.fails("cluster drain 1", "a rebalance is running")
	sh.shows("cluster plan --throttle 2kB", "Throttle 2000", "rebalance: 0 of 1 move done")
	sh.shows("cluster plan --cancel", "Moving 0 partitions", "rebalance, cancelled")

	// A user's own move can be throttled too. It is never cancelled, and a later plan waits for it.
	admin := kadm.NewClient(sh.client())
	_, err := admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "follower.replication.throttled.rate", Value: new("1000")}})
	must(t, err)
	sh.ok("topic alter orders --set follower.replication.throttled.replicas=*")
	_, err = admin.AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{"orders": {0: {home[0], home[0]%3 + 1}}})
	must(t, err)
	sh.shows("cluster plan --throttle 3kB", "Throttle 3000", "wait for reassignments")
	sh.shows("cluster plan --cancel", "Moving 1 partition")
	sh.shows("cluster rebalance --min-replicas 3 -y", "under way", "This copies 2 replicas")
	if d := decoded[topicDescription](sh, "topic describe orders"); len(d.Partitions[0].ISR) != 3 {
		t.Errorf("it ended with %+v", d)
	}
	sh.prints("consume orders -e", records)
}
