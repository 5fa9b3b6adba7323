//go:build parity

package parity

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"
)

// difference is a way in which Klamm answers otherwise than Kafka on purpose.
type difference struct {
	reason string
	lines  []*regexp.Regexp
}

// because takes patterns for "API label: path: Kafka value, Klamm value".
func because(reason string, patterns ...string) difference {
	d := difference{reason: reason}
	for _, pattern := range patterns {
		d.lines = append(d.lines, regexp.MustCompile("^"+pattern+"$"))
	}
	return d
}

const (
	onlyKafka = `: Kafka present, Klamm \(absent\)`
	onlyKlamm = `: Kafka \(absent\), Klamm present`
)

// intended is also the list in docs/compatibility.md. A pattern that excuses nothing fails the suite.
var intended = []difference{
	because("**What is missing** is not advertised or reported, and settings that need it are refused. "+
		"Settings of streams groups are stored with looser checks.",
		`ApiVersions .*: ApiKeys\[(34|80|81|83|84|85|86|87|88|89|93|94)\]`+onlyKafka,
		`ApiVersions .*Features\[(streams|kraft).version\]`+onlyKafka,
		`DescribeConfigs .*Configs\[(consumer|share).assignor.offload.enable\]`+onlyKafka,
		`DescribeConfigs group.streams.assignors: .*ConfigType: Kafka LIST, Klamm STRING`,
		`Unknown streams\..*: Kafka \[40\], Klamm \[\]`),
	because("**Klamm has more:** the settings for delayed delivery, schemas, uploads and back-off, the feature `klamm.format.version`, "+
		"and CreateTopics 0-1 and DeleteTopics 0, which kafka-go still sends.",
		`(CreateTopics|DescribeConfigs) .*Configs\[(delivery.delay.ms|schedule\.[a-z.]+)\]`+onlyKlamm,
		`(CreateTopics|DescribeConfigs) .*Configs\[(confluent|schema)\.[a-z.]+\]`+onlyKlamm,
		`(CreateTopics|DescribeConfigs) .*Configs\[remote.upload.interval.ms\]`+onlyKlamm,
		`DescribeConfigs .*Configs\[share.retry.backoff(.max)?.ms\]`+onlyKlamm,
		`ApiVersions .*Features\[klamm.format.version\]`+onlyKlamm,
		`ApiVersions .*: ApiKeys\[(19|20)\].MinVersion: Kafka [12], Klamm 0`),
	because("**A dead letter keeps its record's own headers,** and a group's dead-letter topic must have a name that a topic can have. "+
		"[Queues](queues.md#dead-letters) has what else Klamm promises of a letter.",
		`Unknown own headers of a copy: value: Kafka \[\], Klamm \[schema\]`,
		`Unknown errors.deadletterqueue.topic.name.*: Kafka \[\], Klamm \[40\]`),
	because("**Some defaults differ,** for safety or for a faster failover, "+
		"and TLS and SASL settings cannot be altered through the API. [Configuration](configuration.md) has each.",
		`(CreateTopics|DescribeConfigs) .*Configs\[min.insync.replicas\](\.(Source|Value|ConfigSynonyms).*|`+onlyKafka+`)`,
		`DescribeConfigs (broker.heartbeat.interval.ms|broker.session.timeout.ms|group.coordinator.rebalance.protocols|`+
			`group.initial.rebalance.delay.ms|group.(consumer.)?max.size|log.retention.check.interval.ms|queued.max.request.bytes|`+
			`replica.selector.class|sasl.enabled.mechanisms|sasl.server.max.receive.size|follower.fetch.last.tiered.offset.enable|`+
			`authorizer.class.name|ssl.(key|trust)store.type): .*\.(Value: .*|ConfigSynonyms\[[^]]*\]: .*)`,
		`DescribeConfigs (broker.id|node.id|(offsets.topic|transaction.state.log).replication.factor|transaction.state.log.min.isr): `+
			`.*\.(Source: .*|ConfigSynonyms\[[^]]*\]: .*)`,
		`DescribeConfigs (ssl|sasl)\..*ReadOnly: Kafka false, Klamm true`),
	because("**The metadata log is Klamm's own.** Its offsets, epochs and directory IDs differ, "+
		"a lone broker has no controller listener, and `metadata.version` and eligible leader replicas cannot be lowered.",
		`DescribeQuorum .*\.(LogEndOffset|HighWatermark|LeaderEpoch): Kafka [1-9]\d*, Klamm [1-9]\d*`,
		`DescribeQuorum .*ReplicaDirectoryID: Kafka <zero ID>, Klamm <directory ID>`,
		`DescribeQuorum .*Listeners\[CONTROLLER\]`+onlyKafka,
		`ApiVersions .*: FinalizedFeaturesEpoch: Kafka \d+, Klamm \d+`,
		`ApiVersions .*: SupportedFeatures\[(eligible.leader.replicas|metadata).version\](.MinVersion: .*|`+onlyKlamm+`)`),
	because("**A malformed request gets an error that names the fault,** where Kafka answers UNKNOWN_SERVER_ERROR, "+
		"hangs up or guesses: CORRUPT_MESSAGE for a batch shorter than its header, "+
		"INVALID_RECORD for an unknown codec or records that do not decompress, and otherwise mostly INVALID_REQUEST. "+
		"A negative fetch limit counts as 0.",
		`Produce length below a header's: .*ErrorCode: Kafka -1, Klamm 2`,
		`Produce (unknown codec|not (gzip|snappy|lz4|zstd)): .*ErrorCode: Kafka -1, Klamm 87`,
		`Produce unknown codec: .*LogStartOffset: Kafka -1, Klamm 0`,
		`(Metadata neither name nor ID|IncrementalAlterConfigs unknown operation|ListOffsets unknown isolation): `+
			`.*ErrorCode: Kafka -1, Klamm 42`,
		`DescribeTopicPartitions no name: .*(ErrorCode: Kafka -1, Klamm 17|AuthorizedOperations: .*)`,
		`ShareFetch (d a topic that the group does not read|e unknown group): .*ErrorCode: Kafka -1, Klamm 3`,
		`DescribeShareGroupOffsets (not a|all of no) share group: Groups\[#1\].ErrorCode: Kafka (-1|0), Klamm 24`,
		`CreateACLs odd ACL (8|9|10|11|12): Results\[(#1\].ErrorCode: Kafka -1, Klamm 0|#2\].ErrorCode: Kafka -1, Klamm 42)`,
		`(CreateACLs odd ACL 13|(Describe|Delete)ACLs filter 0): connection: Kafka closed, Klamm open`,
		`AlterClientQuotas (type|entity) twice: .*`,
		`Fetch (unknown isolation|(request|partition) limit -1): .*`),
	because("**No record is lost or misnumbered.** If a Produce request names a partition twice, both batches are written; "+
		"Kafka drops the first. Wrong offset deltas in an uncompressed batch are put right; Kafka stores them.",
		`Produce partition twice: .*Partitions\[1#2\]`+onlyKlamm,
		`Fetch result of partition twice: .*`,
		`Fetch stored after offset delta: .*Records\[#1\].Offset: .*`),
	because("**A fetch carries nothing that the client throws away:** no cut-off batch at the end, "+
		"and no aborted transaction that begins after the last record.",
		`Fetch .*Fragment: Kafka true, Klamm false`,
		`Fetch .*: AbortedPastTheRecords: Kafka \d+, Klamm 0`),
	because("**A share group never acquires transaction markers,** so its ranges end before each. "+
		"Its start offset is reported as it is; Kafka reports it one acknowledgement late. The lag is the same.",
		`ShareFetch a fetches markers: .*\.(AcquiredRecords|Records.Batches)\[.*`,
		`DescribeShareGroupOffsets (progress|all done): .*StartOffset: (Kafka 0, Klamm [13]|Kafka 10, Klamm 12|Kafka 2, Klamm 4)`),
	because("**A caller without rights learns less.** A request in the middle of a login closes the connection, "+
		"without ILLEGAL_SASL_STATE. SCRAM does not tell an unknown user from a wrong password, "+
		"and a refusal does not hold the topic's ID. A change of mechanism is refused at the handshake, "+
		"and ApiVersions may be repeated before it.",
		`(\w+ before the password|SASLHandshake twice): connection: Kafka open, Klamm closed`,
		`Unknown no such credential: value: Kafka \[58\], Klamm \[0 58\]`,
		`AlterShareGroupOffsets request \d+: .*TopicID: Kafka <ID of t>, Klamm <zero ID>`,
		`SASLHandshake again with another mechanism: ErrorCode: Kafka 0, Klamm 33`,
		`ApiVersions second: connection: Kafka closed, Klamm open`),
	because("**Only the leader makes a consumer reset its offset.** A follower that lacks the offset answers NOT_LEADER_OR_FOLLOWER "+
		"and names the leader, since it may merely be behind. So does any broker but the leader to ShareAcknowledge.",
		`ShareAcknowledge s at broker [23]: .*(ErrorCode: Kafka 3, Klamm 6|LeaderID: Kafka 0, Klamm 1|NodeEndpoints\[1\]`+onlyKlamm+`)`,
		`Fetch past the end at broker 2: .*(ErrorCode: Kafka 1, Klamm 6|CurrentLeader.*|Brokers\[1\]`+onlyKlamm+`)`),
	because("**A quota's address is an IP address,** and is described in one spelling. "+
		"Kafka also takes a host name, and a rate that is infinite or not a number.",
		`AlterClientQuotas (host name|endless .*): .*ErrorCode: Kafka 0, Klamm 42`),
	because("**Followers use the peer port.** On a client port, a fetch with a replica ID is served as a consumer's.",
		`Fetch as a follower: .*`),
	because("**A fetch session keeps only a topic's ID,** so a deleted topic gives UNKNOWN_TOPIC_ID there, "+
		"and not UNKNOWN_TOPIC_OR_PARTITION. Clients refresh their metadata on both.",
		`Fetch deleted: .*ErrorCode: Kafka 3, Klamm 100`),
	because("**The offset of the highest timestamp** is never that of a deleted record, or of one without a timestamp.",
		`ListOffsets nearly emptied -3: .*Offset: Kafka 4, Klamm 5`,
		`ListOffsets timeless -3: .*(Offset|LeaderEpoch): Kafka 0, Klamm -1`),
	because("**A topic that Metadata creates is in that same reply,** which saves the client a retry. "+
		"One that was deleted before is first reported as unknown, as in Kafka.",
		`Metadata (unknown|create): Topics\[(none|new)\]\.(ErrorCode: Kafka 3, Klamm 0|TopicID: Kafka <zero ID>.*|Partitions\[0\]`+
			onlyKlamm+`)`),
	because("**An unknown broker setting is refused,** so that a typing mistake shows. Any broker can alter another's settings.",
		`IncrementalAlterConfigs nonsense: Resources\[1\].ErrorCode: Kafka 0, Klamm 42`,
		`IncrementalAlterConfigs at broker [23]: .*ErrorCode: Kafka 42, Klamm 0`),
	because("**A replica is \"last known eligible\" only once its copy is in doubt:** after an unclean stop. "+
		"Kafka also lists the last leader there.",
		`DescribeTopicPartitions lost: .*\.(LastKnownELR|EligibleLeaderReplicas): Kafka \[3?\], Klamm \[3?\]`),
	because("**A broker that holds replicas cannot be unregistered,** so that no partition names a broker that does not exist. "+
		"Kafka allows it.",
		`UnregisterBroker with replicas: ErrorCode: Kafka 0, Klamm 42`),
}

// excuse returns the pattern that allows a difference, or nil.
func excuse(line string) *regexp.Regexp {
	for _, d := range intended {
		for _, pattern := range d.lines {
			if pattern.MatchString(line) {
				return pattern
			}
		}
	}
	return nil
}

var update = flag.Bool("update", false, "rewrite the list in docs/compatibility.md")

func TestDocs(t *testing.T) {
	const path, begin, end = "../../docs/compatibility.md", "<!-- From integration/parity/intended_test.go. -->\n", "\n## "
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, _ := strings.Cut(rest, end)
	want := before + begin
	for _, d := range intended {
		want += "- " + d.reason + "\n"
	}
	want += end + after
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if want != string(page) {
		t.Errorf("%s is stale; run: go test -tags parity ./integration/parity -run TestDocs -update", path)
	}
}
