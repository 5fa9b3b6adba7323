package cli

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/protocol/private"
)

// TestOperatingOneBroker shares a broker among checks that use different topics and settings.
func TestOperatingOneBroker(t *testing.T) {
	_, c := startShell(t)
	checks := map[string]func(shell){
		"settings": checkBrokerSettings, "log levels": checkLogLevels, "quotas": checkQuotas, "trim": checkTrim,
		"keep partitions": checkKeepPartitions, "transactions": checkTransactions,
	}
	for name, check := range checks {
		t.Run(name, func(t *testing.T) { check(newShell(t, c.Addrs()...)) })
	}
}

func checkBrokerSettings(sh shell) {
	sh.prints("broker alter Default --set log.retention.ms=700000000", "Altered the default for all brokers.\n")
	sh.shows("broker describe default", "log.retention.ms cluster yes 700000000")
	sh.prints("broker alter 1 --set LOG.Retention.ms=800000000", "Altered broker 1.\n")
	sh.shows("broker describe 1", "log.retention.ms broker yes 800000000", "offsets.topic.num.partitions start no 2")
	sh.ok("broker alter 1 --unset log.retention.ms")
	sh.shows("broker describe 1", "log.retention.ms cluster yes 700000000")
	sh.ok("broker alter default --unset log.retention.ms")
	if out := sh.ok("broker describe 1"); strings.Contains(out, "log.retention.ms") {
		sh.t.Errorf("the setting is still there:\n%s", out)
	}
	sh.shows("broker describe 1 --all", "log.retention.ms default yes")
	sh.shows("__complete broker describe d", "default :4")

	sh.fails("broker alter 1 --set log.retention.ms=soon", "broker 1", "log.retention.ms")
	sh.fails("broker alter 1 --set node.id=2", "node.id")
	sh.fails("broker alter 9 --set log.retention.ms=1", "there is no broker 9")
	sh.fails("broker alter 1", "say what to change")
}

func checkLogLevels(sh shell) {
	sh.shows("broker log-level --set root=error --set klamm.groups=Debug", "1 klamm.groups DEBUG", "1 klamm.storage ERROR")
	if levels := decoded[[]loggerLevel](sh, "broker log-level 1"); !slices.Contains(levels, loggerLevel{1, "klamm.groups", "DEBUG"}) {
		sh.t.Errorf("levels: %v", levels)
	}
	sh.shows("broker log-level 1 --unset klamm.groups", "1 klamm.groups ERROR")
	sh.fails("broker log-level --set debug", "LOGGER=LEVEL")
	sh.fails("broker log-level --set root=loud", "broker 1", "LOUD")
	sh.fails("broker log-level --set nobody=info", "nobody")
}

func checkQuotas(sh shell) {
	sh.prints("quota list --json", "[]\n")
	sh.shows("quota set --principal User:shop --produce 10MiB --consume 20MiB", "shop - 10.0 MiB/s 20.0 MiB/s")
	sh.ok("quota set --principal shop --default-client-id --produce 2048")
	sh.ok("quota set --client-id importer --consume 1MiB")
	sh.shows("quota set --principal shop --consume off", "shop - 10.0 MiB/s -")
	sh.shows("quota list", "- importer - 1.0 MiB/s shop - 10.0 MiB/s - shop <default> 2.0 KiB/s -")

	sh.shows("quota delete --principal shop", "10.0 MiB/s")
	left := decoded[[]manage.Quota](sh, "quota list --principal shop")
	if len(left) != 1 || !left[0].DefaultClientID || *left[0].Produce != 2048 || left[0].Consume != nil {
		sh.t.Errorf("left: %+v", left)
	}
	sh.fails("quota delete --principal shop", "there is no quota")
	sh.fails("quota delete --principal= --client-id importer", "--principal is empty")
	sh.fails("quota set --produce 1MiB", "say for whom")
	sh.fails("quota set --principal * --produce 1MiB", "--default-principal")
	sh.fails("quota set --principal shop", "say what to limit")
	sh.fails("quota set --principal shop --produce fast", `--produce "fast"`)

	sh.shows("quota set --principal ops --request-percentage 12.5% --controller-mutation-rate 0.5", "ops - - - 12.5% 0.5/s - -")
	sh.shows("quota set --ip 2001:DB8:0::1 --connection-creation-rate 20", "- - - - - - 2001:db8::1 20/s")
	sh.shows("quota set --default-ip --connection-creation-rate 1000", "<default> 1000/s")
	sh.shows("quota delete --ip 2001:db8::0:1", "20/s")
	sh.shows("quota delete --principal ops", "12.5%")
	sh.prints("quota list --principal ops --json", "[]\n")
	sh.fails("quota set --principal ops --connection-creation-rate 5", "the quota of an ip")
	sh.fails("quota set --ip kafka-1 --connection-creation-rate 5", "not an IP address")
	sh.fails("quota set --principal ops --request-percentage NaN", `--request-percentage "NaN"`)
}

func checkTrim(sh shell) {
	sh.ok("topic create trimmed -p 2 --set retention.ms=-1")
	for p := range 2 {
		sh.fed(`{"value":"a","timestamp":1000}` + "\n" + `{"value":"b","timestamp":2000}` + "\n" + `{"value":"c"}` + "\n" +
			`{"value":"d"}`).
			ok(fmt.Sprint("produce trimmed --json -p ", p))
	}
	sh.fails("topic trim trimmed --before 1 --yes", "--partition")
	sh.fails("topic trim trimmed --before 5 -p 0 --yes", "ends at offset 4")
	sh.fails("topic trim trimmed --before 2200-01-01 --yes", "has not come yet")
	sh.fails("topic trim trimmed --before end", "nothing was changed")
	sh.shows("topic trim trimmed --before end --dry-run", "0 0 4 4 4 1 0 4 4 4")
	sh.prints("consume trimmed -e -p 0", "a\nb\nc\nd\n")

	sh.onTerminal().fed("y\n").ok("topic trim trimmed --before 3 -p 0")
	sh.prints("consume trimmed -e -p 1", "a\nb\nc\nd\n")
	sh.ok("topic trim trimmed --before 1d --yes")
	sh.prints("consume trimmed -e -p 0", "d\n")
	sh.prints("consume trimmed -e -p 1", "c\nd\n")
	sh.ok("topic trim trimmed --before 1d") // With nothing to delete there is nothing to ask.

	sh.ok("topic create compacted --set cleanup.policy=compact")
	sh.fed("k:v\n").ok("produce compacted -K :")
	sh.fails("topic trim compacted --before end --yes", "Trimmed 0 partitions", "only compact")
}

func checkKeepPartitions(sh shell) {
	sh.ok("topic create original kept rehashed -p 3")
	sh.ok("topic create narrow -p 2")
	// No partitioner would put one key into three partitions.
	for p := range 3 {
		sh.fed(fmt.Sprintf("k:%d\n", p)).ok(fmt.Sprint("produce original -K : -p ", p))
	}
	placed := func(topic string) []string {
		return slices.Sorted(strings.FieldsSeq(sh.ok("consume -e -f %p:%v\\n " + topic)))
	}
	copying := sh.fed(sh.ok("consume original -e --json"))

	copying.ok("produce kept --json --keep-partitions")
	if got := placed("kept"); !slices.Equal(got, []string{"0:0", "1:1", "2:2"}) {
		sh.t.Errorf("kept as %v", got)
	}
	contains(sh.t, copying.run(sh.t.Context(), "produce rehashed --json").errors, "--keep-partitions")
	if got := placed("rehashed"); len(got) != 3 || got[0][0] != got[2][0] {
		sh.t.Errorf("without the flag, one key went to %v", got)
	}

	copying.fails("produce narrow --json --keep-partitions", "from partition 2", "only 2 partitions")
	copying.fails("produce absent --json --keep-partitions", `there is no topic "absent"`)
	copying.fails("produce kept --keep-partitions", "needs --json")
	sh.fed(`{"value":"x"}`).fails("produce kept --json --keep-partitions", "line 1", "no partition")
}

func checkTransactions(sh shell) {
	t := sh.t
	sh.ok("topic create ledger")
	begin := func(id string) *kgo.Client {
		client := sh.client(kgo.TransactionalID(id), kgo.DefaultProduceTopic("ledger"), kgo.TransactionTimeout(5*patience))
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(t.Context(), kgo.StringRecord(id)).FirstErr())
		return client
	}
	must(t, begin("done").EndTransaction(t.Context(), kgo.TryCommit))
	eventually(t, "the commit is complete", func() bool { return len(decoded[[]transaction](sh, "transaction list")) == 0 })
	stuck := begin("stuck") // Its record is at offset 2.
	writeStrayRecord(sh, "ledger", decoded[transaction](sh, "transaction describe done"))
	sh.fed("plain\n").ok("produce ledger")

	if open := decoded[[]transaction](sh, "transaction list"); len(open) != 1 || open[0].ID != "stuck" || open[0].StartedMs == nil {
		t.Errorf("open: %+v", open)
	}
	sh.shows("transaction list --all", "done CompleteCommit", "stuck Ongoing")
	sh.shows("transaction describe stuck", "State Ongoing", "Timeout 5m0s", "ledger 0")
	sh.shows("__complete transaction abort st", "stuck :4")
	if hanging := decoded[[]hangingTransaction](sh, "transaction hanging"); len(hanging) != 1 || hanging[0].StartOffset != 3 {
		t.Errorf("hanging: %+v", hanging)
	}

	sh.fails("transaction describe nobody", `there is no transactional ID "nobody"`)
	sh.fails("transaction abort done --yes", "its state is CompleteCommit")
	sh.fails("transaction abort stuck", "nothing was changed")
	sh.fails("transaction abort-hanging ledger 0 --start-offset 2 --yes", "no hanging transaction starts at offset 2")
	sh.fails("transaction abort-hanging ledger 0 --start-offset 3", "nothing was changed")

	sh.ok("transaction abort stuck --yes")
	if err := stuck.EndTransaction(t.Context(), kgo.TryCommit); err == nil {
		t.Error("the aborted transaction was committed")
	}
	sh.prints("consume ledger -e", "done\n")
	sh.ok("transaction abort-hanging ledger 0 --start-offset 3 --yes")
	sh.prints("consume ledger -e", "done\nplain\n")
	sh.prints("transaction hanging ledger", "No transaction hangs.\n")
}

// writeStrayRecord opens a transaction in partition 0 that the coordinator does not know, as an old producer's late write can.
func writeStrayRecord(sh shell, topic string, finished transaction) {
	t := sh.t
	sh.ok("broker alter default --set transaction.partition.verification.enable=false")
	client := sh.client(kgo.MaxVersions(kversion.V3_6_0()))
	producers, err := kadm.NewClient(client).DescribeProducers(t.Context(), kadm.TopicsSet{topic: {0: {}}})
	must(t, err)
	last := producers[topic].Partitions[0].ActiveProducers[finished.ProducerID]

	record := kmsg.Record{Value: []byte("stray")}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	const transactional = 0x10
	batch := (&kmsg.RecordBatch{
		Magic: 2, Attributes: transactional, FirstTimestamp: last.LastTimestamp, MaxTimestamp: last.LastTimestamp,
		ProducerID: last.ProducerID, ProducerEpoch: last.ProducerEpoch, FirstSequence: last.LastSequence + 1,
		NumRecords: 1, Records: record.AppendTo(nil),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))

	resp, err := (&kmsg.ProduceRequest{
		TransactionID: &finished.ID, Acks: -1,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}},
	}).RequestWith(t.Context(), client)
	must(t, err)
	must(t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

func TestMovingAPartitionAndElectingLeaders(t *testing.T) {
	t.Parallel()
	c := newTestCluster(t, brokertest.Set("auto.leader.rebalance.enable", "false"))
	c.checkFlags = "--ignore single_copy"
	c.StartNodes(1, 2, 3, 4)
	c.awaitHealth(1, 2, 3, 4)
	sh := c.shell(1)
	partition := func() partitionDescription {
		return decoded[topicDescription](sh, "topic describe orders").Partitions[0]
	}
	isOn := func(replicas ...int32) {
		t.Helper()
		if got := partition().Replicas; !slices.Equal(got, replicas) {
			t.Fatalf("the replicas are %v, want %v", got, replicas)
		}
	}

	sh.ok("topic create orders -r 1 --set min.insync.replicas=1")
	sh.fed("first\n").ok("produce orders")
	sh.ok("partition move orders 0 --to 2 --yes")
	sh.shows("partition move orders 0 --to 2", "has these replicas already")
	sh.fails("partition move orders 0 --to 9 --yes", "there is no broker 9")
	sh.fails("partition move orders 0 --to 3,3 --yes", "twice")
	sh.fails("partition move orders 1 --to 3 --yes", "has no partition 1")
	sh.fails("partition move orders 0 --to 3", "nothing was changed")
	sh.fails("partition cancel orders 0", "not being reassigned")
	sh.shows("partition move orders 0 --to 4,2 --dry-run", "orders-0 2 4,2", "copies 1 replica", "from 1 replica to 2")
	isOn(2)

	c.Node(4).Stop()
	eventually(t, "broker 4 is down", func() bool { return strings.Contains(sh.run(t.Context(), "broker describe 4").errors, "is down") })
	sh.fails("partition move orders 0 --to 4 --yes", "broker 4 is down")
	sh.ok("broker alter 4 --set log.retention.ms=800000000")
	c.Node(4).Start()
	c.awaitHealth(1, 2, 3, 4)
	sh.shows("broker describe 4", "log.retention.ms broker yes 800000000")

	// Kafka's own throttle holds each move back until its plan has started, and the plan's rate then does so for minutes.
	sh.fed(strings.Repeat(strings.Repeat("x", 200_000)+"\n", 20)).ok("produce orders")
	sh.ok("topic alter orders --set leader.replication.throttled.replicas=*")
	sh.ok("broker alter default --set leader.replication.throttled.rate=1000")
	sh.ok("partition move orders 0 --to 4 --yes --no-wait --throttle 1KiB")
	sh.shows("partition move orders 0 --to 4 --dry-run", "1.0 KiB/s")
	sh.fails("partition move orders 0 --to 3 --yes", "moving to 4 already")
	sh.prints("partition cancel orders 0", "Cancelled the move of orders-0.\n")
	isOn(2)

	ctx, interrupt := context.WithCancel(t.Context())
	interrupted := make(chan result, 1)
	go func() { interrupted <- sh.run(ctx, "partition move orders 0 --to 3 --yes --throttle 1KiB") }()
	eventually(t, "the move has begun", func() bool { return len(partition().Replicas) == 2 })
	interrupt()
	contains(t, (<-interrupted).errors, "interrupted (the move was cancelled)")
	isOn(2)

	sh.ok("partition move orders 0 --to 4,2 --yes --no-wait --throttle 1KiB")
	sh.ok("partition move orders 0 --to 4,2 --no-wait --throttle 2KiB")
	sh.shows("partition move orders 0 --to 4,2 --dry-run", "2.0 KiB/s")
	sh.ok("partition cancel orders 0")
	sh.ok("topic alter orders --unset leader.replication.throttled.replicas")
	sh.ok("partition move orders 0 --to 4,2 --yes")
	isOn(4, 2)
	eventually(t, "broker 4 is in sync", func() bool { return len(partition().ISR) == 2 })

	// A move's plan ends by electing the preferred leader. A new order of the same replicas has no plan, and leaves the leader.
	eventually(t, "the plan has ended", func() bool { return !isRunning(decoded[private.Balance](sh, "cluster plan").Plan) })
	sh.ok("partition elect orders")
	sh.ok("partition move orders 0 --to 2,4 --yes")
	sh.shows("partition elect orders --dry-run", "orders-0 4 2,4")
	sh.ok("partition elect")
	if leader := partition().Leader; leader != 2 {
		t.Fatalf("broker %d leads after the election", leader)
	}
	sh.prints("partition elect orders -p 0", "Every partition has its preferred leader.\n")
	sh.prints("partition elect --unclean", "Every partition has a leader.\n")

	// Broker 2 misses a record, and then only it runs. It may lead only by an unclean election.
	c.Node(2).Stop()
	eventually(t, "only broker 4 is in sync", func() bool { return slices.Equal(partition().ISR, []int32{4}) })
	sh.fed("lost\n").ok("produce orders")
	c.Node(4).Stop()
	c.Node(2).Start()
	eventually(t, "the partition is offline", func() bool { return partition().Leader < 0 })
	sh.fails("partition elect orders", "Elected 0 leaders", "orders-0")
	sh.fails("partition elect orders --unclean", "loses the records", "nothing was changed")
	sh.ok("partition elect orders --unclean --yes")
	sh.prints("consume orders -e --from -1 -f %o", "20")
}
