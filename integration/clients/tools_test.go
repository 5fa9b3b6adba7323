//go:build clients

package clients

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTools(t *testing.T) {
	t.Parallel()
	shared := startTools(startCluster(t, 3))
	for _, tool := range []struct {
		name string
		test func(tools)
	}{
		{"topics", testTopics},
		{"configs", testConfigs},
		{"configs-for-delays", testDelaySettings},
		{"consumer-groups", testConsumerGroups},
		{"share-groups", testShareGroups},
		{"get-offsets,delete-records", testOffsets},
		{"reassign-partitions,leader-election", testReassignment},
		{"log-dirs", testLogDirs},
		{"transactions", testTransactionsTool},
		{"cluster,metadata-quorum", testClusterTools},
		{"features", testFeatures},
		{"perf-test", testPerf},
		{"dump-log", testDumpLog},
	} {
		t.Run(tool.name, func(t *testing.T) { tool.test(tools{shared.in(t), shared.host}) })
	}
}

func testTopics(k tools) {
	k.run("topics", "--create --topic t --partitions 2 --replication-factor 3 --config retention.ms=60000").has(`^Created topic t\.$`)
	k.shows("topics", "--list", `^t$`)
	k.fails("topics", "--create --topic t").has(`Topic 't' already exists`)
	k.fails("topics", "--create --topic wide --replication-factor 4").has(`InvalidReplicationFactorException`)
	k.shows("topics", "--describe --topic t",
		`^Topic: t TopicId: \S{22} PartitionCount: 2 ReplicationFactor: 3 Configs: .*retention.ms=60000`,
		`^Topic: t Partition: 1 Leader: \d Replicas: \d,\d,\d Isr: \d,\d,\d Elr: LastKnownElr:$`)
	k.run("topics", "--alter --topic t --partitions 3")
	k.shows("topics", "--describe --topic t", `PartitionCount: 3`)
	k.shows("topics", "--describe --under-replicated-partitions", `!Topic:`)
	k.run("topics", "--delete --topic t")
	k.shows("topics", "--list", `!^t$`)
}

func testConfigs(k tools) {
	k.createTopic("tuned", 1)
	for entity, setting := range map[string]string{
		"--entity-type topics --entity-name tuned": "max.message.bytes=2000000",
		"--entity-type brokers --entity-name 2":    "message.max.bytes=3000000",
		"--entity-type brokers --entity-default":   "log.retention.ms=86400000",
		"--entity-type groups --entity-name tuned": "consumer.session.timeout.ms=50000",
	} {
		key, _, _ := strings.Cut(setting, "=")
		k.run("configs", "--alter "+entity+" --add-config "+setting).has(`^Completed updating`)
		k.shows("configs", "--describe "+entity, `^`+setting+` sensitive=false synonyms=\{DYNAMIC_\w+:`+setting)
		k.run("configs", "--alter "+entity+" --delete-config "+key)
		k.shows("configs", "--describe "+entity, `!^`+key+`=`)
	}
	k.run("configs", "--describe --all --topic tuned").has(`^cleanup.policy=delete .*DEFAULT_CONFIG:log.cleanup.policy=delete`)
	k.run("configs", "--describe --all --broker 1").has(`^default.replication.factor=\d `, `^num.partitions=1 `)
	k.fails("configs", "--alter --topic tuned --add-config retention.ms=soon").has(`InvalidConfigurationException.*retention.ms`)
}

// These settings are Klamm's own, so this fails with -broker=kafka.
func testDelaySettings(k tools) {
	k.createTopic("due", 1)
	for topic, setting := range map[string]string{"slow": "delivery.delay.ms=60000", "timers": "schedule.target.topic=due"} {
		k.createTopic(topic, 1)
		k.run("configs", "--alter --topic "+topic+" --add-config "+setting).has(`^Completed updating`)
		k.shows("configs", "--describe --topic "+topic, `^`+setting+` `)
	}
}

func testConsumerGroups(k tools) {
	k.createTopic("lagging", 1)
	k.produce("lagging", numbered(0, 10))
	for _, protocol := range []string{"classic", "consumer"} {
		group := "--group " + protocol
		member := start(k.t, "member",
			java(k.t, "java", "Driver", "consume", k.Bootstrap(), "lagging", protocol, "group.protocol="+protocol))
		awaitLines(k.t, 10, member)
		k.shows("consumer-groups", "--describe --state "+group, ` Stable 1$`)
		k.run("consumer-groups", "--describe --members --verbose "+group).has(` /127.0.0.1 consumer-` + protocol + `-1 1 .*lagging:0`)
		k.run("consumer-groups", "--list --type").has(`(?i)^` + protocol + ` ` + protocol + `$`)
		k.run("groups", "--list").has(`(?i)^` + protocol + ` ` + protocol + ` consumer$`)
		refused, _ := k.try("consumer-groups", "--delete "+group)
		refused.has(`GroupNotEmptyException`)
		member.stop()

		for reset, offset := range map[string]int{
			"--to-earliest": 0, "--to-offset 7": 7, "--to-latest": 10, "--to-datetime 2001-01-01T00:00:00.000": 0,
		} {
			k.run("consumer-groups", "--reset-offsets --execute --topic lagging "+reset+" "+group)
			k.run("consumer-groups", "--describe "+group).has(fmt.Sprintf(`^%s lagging 0 %d 10 %d - - -$`, protocol, offset, 10-offset))
		}
		k.run("consumer-groups", "--delete-offsets --topic lagging "+group).has(`^lagging 0 Successful$`)
		k.run("consumer-groups", "--describe "+group).has(`!lagging`)
		k.run("consumer-groups", "--delete "+group).has(`was successful`)
		k.run("consumer-groups", "--list").has(`!^` + protocol + `$`)
	}
}

// KafkaShareConsumer, with two members on one partition, and the tool that looks after its group.
func testShareGroups(k tools) {
	k.createTopic("jobs", 1)
	k.run("configs", "--alter --entity-type groups --entity-name workers --add-config share.auto.offset.reset=earliest")
	k.shows("configs", "--describe --entity-type groups --entity-name workers", `^share.auto.offset.reset=earliest `)
	worker := func() *program {
		return start(k.t, "worker", java(k.t, "java", "Worker", k.Bootstrap(), "jobs", "workers"))
	}
	first, second := worker(), worker()
	k.shows("share-groups", "--describe --state --group workers", ` Stable 2$`)
	k.shows("share-groups", "--describe --members --group workers", ` /127.0.0.1 .*jobs:0`)

	// A worker gives each job back once, and then accepts it, or rejects it if it is poison.
	k.produce("jobs", []string{"a\tfine", "b\tpoison", "c\tfine too"})
	want := []string{"0 1 release", "0 2 accept", "1 1 release", "1 2 reject", "2 1 release", "2 2 accept"}
	awaitLines(k.t, len(want), first, second)
	first.stop()
	second.stop()
	must(k.t, same(sorted(slices.Concat(first.lines(), second.lines())), want))

	k.shows("share-groups", "--describe --offsets --group workers", `^workers jobs 0 3 0$`)
	k.run("share-groups", "--list").has(`^workers$`)
	k.run("share-groups", "--reset-offsets --to-earliest --execute --topic jobs --group workers")
	k.shows("share-groups", "--describe --offsets --group workers", `^workers jobs 0 0 3$`)
	k.run("share-groups", "--delete-offsets --topic jobs --group workers").has(`^jobs Successful$`)
	k.run("share-groups", "--delete --group workers").has(`was successful`)
	k.run("share-groups", "--list").has(`!^workers$`)
}

func testOffsets(k tools) {
	k.createTopic("timed", 1, "retention.ms=-1")
	records := toRecords("timed", numbered(0, 5))
	for i, ms := range []int64{1000, 2000, 9000, 3000, 4000} {
		records[i].Timestamp = time.UnixMilli(ms)
	}
	must(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
	for when, offset := range map[string]string{"earliest": "0", "latest": "5", "max-timestamp": "2", "1500": "1"} {
		k.run("get-offsets", "--topic timed --time "+when).has(`^timed:0:` + offset + `$`)
	}
	plan := k.file(`{"version": 1, "partitions": [{"topic": "timed", "partition": 0, "offset": 3}]}`)
	k.run("delete-records", "--offset-json-file "+plan).has(`^partition: timed-0 low_watermark: 3$`)
	k.run("get-offsets", "--topic timed --time earliest").has(`^timed:0:3$`)
}

func testReassignment(k tools) {
	k.run("topics", "--create --topic moving --replica-assignment 1:2")
	k.produce("moving", numbered(0, 100))
	topics := k.file(`{"version": 1, "topics": [{"topic": "moving"}]}`)
	k.run("reassign-partitions", "--generate --broker-list 2,3 --topics-to-move-json-file "+topics).has(`"replicas":\[[23],[23]\]`)
	move := func(replicas, options string) {
		plan := "--reassignment-json-file " +
			k.file(`{"version": 1, "partitions": [{"topic": "moving", "partition": 0, "replicas": [`+replicas+`]}]}`)
		k.run("reassign-partitions", "--execute "+options+" "+plan).has(`^Successfully started partition reassignment for moving-0$`)
		k.shows("reassign-partitions", "--verify "+plan, `^Reassignment of partition moving-0 is completed\.$`)
		k.shows("reassign-partitions", "--list", `^No partition reassignments found\.$`)
	}
	move("3,2", "--throttle 10000000")
	k.shows("topics", "--describe --topic moving", `Leader: 3 Replicas: 3,2 Isr: [23],[23] `, `!throttled.replicas=\d`)
	move("2,3", "")
	k.shows("topics", "--describe --topic moving", `Replicas: 2,3 `)
	k.run("leader-election", "--election-type preferred --topic moving --partition 0").has(`moving-0`)
	k.shows("topics", "--describe --topic moving", `Leader: 2 Replicas: 2,3 `)
	k.run("leader-election", "--election-type unclean --topic moving --partition 0").has(`^Valid replica already elected`)
	must(k.t, same(each(k.records("moving"), asInput), numbered(0, 100)))
}

func testLogDirs(k tools) {
	k.createTopic("sized", 1)
	k.produce("sized", numbered(0, 10))
	var patterns []string
	for _, n := range k.Nodes {
		patterns = append(patterns, regexp.QuoteMeta(`"logDir":"`+n.DataDir+`"`))
	}
	k.shows("log-dirs", "--describe --topic-list sized", append(patterns, `("partition":"sized-0","size":[1-9]\d+,.*){3}`)...)
}

func testTransactionsTool(k tools) {
	k.createTopic("ledger", 1)
	begin := func(id string) {
		producer := k.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
		must(k.t, producer.BeginTransaction())
		must(k.t, producer.ProduceSync(k.t.Context(), toRecords("ledger", numbered(0, 3))...).FirstErr())
	}
	awaitStable := func(offset int64) {
		eventually(k.t, func() error { return same([]string{fmt.Sprint(k.ends("ledger")[0])}, []string{fmt.Sprint(offset)}) })
	}
	begin("stuck")
	k.run("transactions", "list").has(`^stuck \d \d+ Ongoing$`)
	k.run("transactions", "describe --transactional-id stuck").has(`^\d stuck \d+ \d+ Ongoing 600000 .* ledger-0$`)
	k.run("transactions", "describe-producers --topic ledger --partition 0").has(`^\d+ \d+ -1 2 \d+ 0$`)
	k.run("transactions", "find-hanging --topic ledger --max-transaction-timeout 0").has(`^Topic Partition`, `!^ledger`)
	k.run("transactions", "abort --topic ledger --partition 0 --start-offset 0")
	awaitStable(4)
	begin("ended")
	k.run("transactions", "forceTerminateTransaction --transactionalId ended")
	awaitStable(8)
	must(k.t, same(each(k.records("ledger"), value), nil))
}

func testClusterTools(k tools) {
	metadata, err := k.admin.BrokerMetadata(k.t.Context())
	must(k.t, err)
	k.run("cluster", "cluster-id --bootstrap-server "+k.Bootstrap()).has(`^Cluster ID: ` + metadata.Cluster + `$`)
	endpoints := k.run("cluster", "list-endpoints --bootstrap-server "+k.Bootstrap())
	versions := k.run("broker-api-versions", "")
	replication := k.run("metadata-quorum", "describe --replication")
	for _, n := range k.Nodes {
		endpoints.has(fmt.Sprintf(`^%d %s .*unfenced`, n.ID, strings.Replace(n.Addr, ":", " ", 1)))
		versions.has(fmt.Sprintf(`^%s \(id: %d `, n.Addr, n.ID))
		replication.has(fmt.Sprintf(`^%d \S+ -?\d+ .* (Leader|Follower)$`, n.ID))
	}
	versions.has(`^Produce\(0\): 0 to 13 \[usable: 13\]`)
	k.run("metadata-quorum", "describe --status").has(`^ClusterId: `+metadata.Cluster+`$`,
		`^LeaderId: [123]$`, `^CurrentVoters: (.*"id": [123]){3}`)
}

func testFeatures(k tools) {
	level := func(n int) string {
		return fmt.Sprintf(`^Feature: transaction.version .* FinalizedVersionLevel: %d `, n)
	}
	k.run("features", "describe").has(level(2), `^Feature: group.version .* FinalizedVersionLevel: 1 `, `^Feature: metadata.version `)
	k.run("features", "upgrade --feature transaction.version=2 --dry-run").has(`^transaction.version can be upgraded to 2\.$`)
	k.fails("features", "upgrade --feature transaction.version=9").has(`^Could not upgrade transaction.version to 9\.`)
	k.run("features", "downgrade --feature transaction.version=1")
	k.shows("features", "describe", level(1))
	k.run("features", "upgrade --feature transaction.version=2")
	k.shows("features", "describe", level(2))
}

func testPerf(k tools) {
	k.createTopic("perf", 3)
	k.run("producer-perf-test", "--topic perf --num-records 5000 --record-size 100 --throughput -1").has(`^5000 records sent, .* 99.9th\.$`)
	k.run("consumer-perf-test", "--topic perf --num-records 5000 --timeout 120000").has(`^[^,]+, [^,]+, 0.4768, [\d.]+, 5000, `)
}

func testDumpLog(k tools) {
	k.createTopic("dumped", 1)
	producer := k.newClient(kgo.TransactionalID("dumped"), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	must(k.t, producer.BeginTransaction())
	must(k.t, producer.ProduceSync(k.t.Context(), toRecords("dumped", numbered(0, 2))...).FirstErr())
	must(k.t, producer.EndTransaction(k.t.Context(), kgo.TryCommit))
	k.await("dumped", 2)
	for _, n := range k.Nodes {
		k.run("dump-log", "--print-data-log --files "+filepath.Join(n.DataDir, "dumped-0", "00000000000000000000.log")).has(
			`^baseOffset: 0 .* isTransactional: true .* compresscodec: zstd .* isvalid: true$`,
			`^\| offset: 1 .* headerKeys: \[origin\] key: key-1 payload: 000001-`,
			`^\| offset: 2 .* endTxnMarker: COMMIT`,
			`!isvalid: false|invalid bytes`)
	}

	commitEnds(k.cluster, "dumped", "dumped")
	segments, err := filepath.Glob(filepath.Join(k.Node(1).DataDir, "__consumer_offsets-*", "*.log"))
	must(k.t, err)
	k.run("dump-log", "--offsets-decoder --files "+strings.Join(segments, ",")).
		has(`"group":"dumped","topic":"dumped","partition":0.*"offset":3,`, `!Error at offset`)
	segments, err = filepath.Glob(filepath.Join(k.Node(1).DataDir, "__transaction_state-*", "*.log"))
	must(k.t, err)
	k.run("dump-log", "--transaction-log-decoder --files "+strings.Join(segments, ",")).has(`"transactionalId":"dumped"`,
		`!Error at offset`)
}
