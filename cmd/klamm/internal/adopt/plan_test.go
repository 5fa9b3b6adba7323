package adopt

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/manifest"
)

const (
	topicResource = kmsg.ConfigResourceTypeTopic
	lastSegment   = "orders-0/00000000000000000006.log"
)

type refusal struct {
	name, advice string
	provoke      func(*fakeKafka, *Options)
}

func committing(values ...[]byte) func(*fakeKafka, *Options) {
	return func(k *fakeKafka, _ *Options) { k.commit(values...) }
}

func writing(name, content string) func(*fakeKafka, *Options) {
	return func(k *fakeKafka, _ *Options) { k.write(name, []byte(content)) }
}

func removing(name string) func(*fakeKafka, *Options) {
	return func(k *fakeKafka, _ *Options) { k.remove(name) }
}

func refusalsOfFiles() []refusal {
	oldFormat, flipped := batchAt(7, 0), batchAt(6, 0)
	oldFormat[16] = 1
	flipped[len(flipped)-2] ^= 1
	return []refusal{
		{"no Kafka", "give what log.dirs names", removing("meta.properties")},
		{"crash", "stop it with SIGTERM", removing(".kafka_cleanshutdown")},
		{"ZooKeeper", "ZooKeeper mode; migrate", writing("meta.properties", "version=0\nbroker.id=1")},
		{"controller", "only a controller", writing("meta.properties", "version=1\nnode.id=9\ncluster.id="+clusterID)},
		{"future", "let the move finish", writing("orders-0.0123-future/x", "")},
		{"swap", "compaction that has not finished", writing(lastSegment+".swap", "")},
		{"bad checkpoint", "log-start-offset-checkpoint is damaged", writing("log-start-offset-checkpoint", "0\n2\norders 0 1\n")},
		{"start past the end", "but ends at 9", writing("log-start-offset-checkpoint", "0\n1\norders 0 10\n")},
		{"old segment", "MirrorMaker", writing(lastSegment, string(oldFormat))},
		{"old batch", "MirrorMaker", writing(lastSegment, string(batchAt(6, 0))+string(oldFormat))},
		{"flipped bit", "the file is damaged", writing(lastSegment, string(flipped))},
		{"torn tail", "cut off", writing(lastSegment, string(batchAt(6, 0)[:40]))},
		{"falling offset", "cannot follow offset 5", writing(lastSegment, string(batchAt(5, 0)))},
		{"falling epoch", "cannot follow offset 6 in epoch 2", writing(lastSegment, string(batchAt(6, 2))+string(batchAt(7, 1)))},
		{"directory left out", "give every directory", removing("orders-0")},
		{"no metadata", "metadata.log.dir", removing(kafkadir.MetadataDir)},
		{"snapshot without footer", "cut off", writing(kafkadir.MetadataDir+"/00000000000000000002-0000000001.checkpoint", "")},
	}
}

func refusalsOfMetadata() []refusal {
	return []refusal{
		{"old metadata.version", "raise it with kafka-features.sh", committing(featureRecord(6))},
		{"new metadata.version", "metadata.version is 34", committing(featureRecord(34))},
		{"migration", "has not been finalized", committing(record(21, int8(1)))},
		{"unknown type", "type 99 is unknown", committing(record(99))},
		{"unknown version", "version 1 of the metadata record of type 2", committing([]byte{1, 2, 1, 0})},
		{"tiered", "is tiered", committing(configRecord(topicResource, "orders", "remote.storage.enable", "true"))},
		{"reassignment", "being reassigned", committing(changeRecord("orders", tag{4, []int32{2}}))},
		{"hostile name", "may hold only", committing(topicRecords("../x", 1)...)},
		{"reserved name", "system topic in Klamm", committing(topicRecords("__audit_log", 1)...)},
		{"bad ACL", "delete it in Kafka", committing(record(18, [16]byte{1}, int8(2), "t", int8(3), "nobody", "*", int8(3), int8(2)))},
		{"unknown group record", "type 24 is unknown", func(k *fakeKafka, _ *Options) { k.groupRecord(24, []byte{0}) }},
	}
}

func refusalsOfArguments() []refusal {
	return []refusal{
		{"two brokers", "once for each broker", func(k *fakeKafka, o *Options) {
			o.KafkaDirs = append(o.KafkaDirs, newKafka(k, 2, 2).dir)
		}},
		{"stale --metadata", "highest epoch", func(k *fakeKafka, o *Options) {
			o.MetadataDir = newKafka(k, 1, 1).dir
			k.commit(record(20))
		}},
		{"foreign --metadata", "belongs to cluster other", func(k *fakeKafka, o *Options) {
			other := newKafka(k, 1, 1)
			other.write("meta.properties", []byte("version=1\nnode.id=1\ncluster.id=other"))
			o.MetadataDir = other.dir
		}},
		{"--data is Kafka's", "__cluster_metadata-1", func(k *fakeKafka, o *Options) { o.DataDir = k.dir }},
		{"--data in Kafka's", "would not start", func(k *fakeKafka, o *Options) {
			link := filepath.Join(k.TempDir(), "link")
			must(k, os.Symlink(k.path("orders-0"), link))
			o.DataDir = filepath.Join(link, "klamm")
		}},
		{"--data in use", "not empty", func(k *fakeKafka, o *Options) { o.DataDir = filepath.Dir(k.dir) }},
	}
}

func TestRefusalsSayWhatToDoAndChangeNothing(t *testing.T) {
	for _, c := range slices.Concat(refusalsOfFiles(), refusalsOfMetadata(), refusalsOfArguments()) {
		t.Run(c.name, func(t *testing.T) {
			k := newLoneKafka(t)
			options := k.options()
			options.Link, options.Skip = true, Kinds()
			c.provoke(k, &options)
			k.expectUnchanged()

			if _, err := k.adopt(options); err == nil || !strings.Contains(err.Error(), c.advice) {
				t.Errorf("got %v, want an error with %q", err, c.advice)
			}
			if exists(filepath.Join(options.DataDir, manifest.IdentityFile)) {
				t.Error("a broker could start on the directory")
			}
		})
	}
}

func TestWhatIsDroppedMustBeNamed(t *testing.T) {
	token := record(10, "User:a", "User:a", []int32{}, int64(1), int64(2), int64(3), "token-1")
	for _, c := range []refusal{
		{ShareGroups, "share group workers", func(k *fakeKafka, _ *Options) { k.groupRecord(11, []byte{0}) }},
		{StreamsGroups, "streams group workers", func(k *fakeKafka, _ *Options) { k.groupRecord(17, []byte{0}) }},
		{Tokens, "tokens (1)", committing(token)},
		{Settings, "vendor.knob of topic orders", committing(configRecord(topicResource, "orders", "vendor.knob", "1"))},
		{Settings, "metrics of client_metrics all", committing(configRecord(kmsg.ConfigResourceTypeClientMetrics, "all", "metrics", "*"))},
		{Settings, `vendor_rate of user "ann"`, committing(quotaRecord("ann", "vendor_rate", 1))},
	} {
		k := newLoneKafka(t)
		options := k.options()
		c.provoke(k, &options)
		options.Skip = slices.DeleteFunc(Kinds(), func(kind string) bool { return kind == c.name })

		p, err := k.adopt(options)
		if err == nil || !strings.HasSuffix(err.Error(), "--skip "+c.name) || exists(options.DataDir) {
			t.Fatalf("%s: got %v, want a refusal that names the flag, and no directory", c.advice, err)
		}
		if len(p.Dropped) != 1 || !strings.Contains(p.Dropped[0].Name, c.advice) {
			t.Errorf("the plan drops %v, want %s", p.Dropped, c.advice)
		}
		p.options.Skip = []string{c.name}
		must(t, p.CheckSkipped())
	}

	k := newLoneKafka(t)
	k.groupRecord(11, []byte{0}, nil)
	k.commit(token, record(26, "token-1"))
	if p := k.mustAdopt(k.options()); len(p.Dropped) > 0 {
		t.Errorf("the plan drops %v, which Kafka had deleted", p.Dropped)
	}
}

func imageOf(t *testing.T, k *fakeKafka) (*Plan, *image.Image) {
	t.Helper()
	p, err := NewPlan(k.options())
	must(t, err)
	img, err := image.Empty().With(p.records...)
	must(t, err)
	return p, img
}

func TestMetadataIsReplayedAsKafkaWould(t *testing.T) {
	k := newKafka(t, 3, 1, 2, 3)
	k.commit(changeRecord("orders", tag{0, []int32{2}}, tag{1, int32(2)}), changeRecord("orders", tag{6, []int32{1}}))
	k.commit(changeRecord("orders", tag{1, int32(2)}))
	k.commit(
		configRecord(topicResource, "orders", "retention.ms", "5"), configRecord(topicResource, "orders", "retention.ms", nil),
		configRecord(topicResource, "orders", "cleanup.policy", "compact"), configRecord(topicResource, "orders", "vendor.knob", "1"),
		quotaRecord("ann", "producer_byte_rate", 1024), record(15, int32(1), int64(5), int64(3000)),
	)
	k.commit(append(topicRecords("gone", 3), configRecord(topicResource, "gone", "retention.ms", "5"), record(9, idOf("gone")))...)
	k.segment("gone", 0, batchAt(0, 0))
	k.write("orders-0.0123-delete/00000000000000000000.log", []byte("junk"))
	k.write("orders-0.0123-stray/00000000000000000000.log", []byte("junk"))

	const begin, end, abort = 23, 24, 25
	k.commit(slices.Concat([][]byte{record(begin)}, topicRecords("ended", 1), [][]byte{record(end)})...)
	k.commit(slices.Concat([][]byte{record(begin)}, topicRecords("aborted", 1), [][]byte{record(abort)})...)
	k.commit(append([][]byte{record(begin)}, topicRecords("unfinished", 1)...)...)

	p, img := imageOf(t, k)
	if img.PartitionCount() != 2 || img.Topic("ended") == nil || !slices.Equal(p.Strays, []string{k.path("gone-0")}) {
		t.Errorf("got %d partitions and the strays %v, want orders and ended, and gone-0", img.PartitionCount(), p.Strays)
	}
	orders := img.TopicByID(idOf("orders"))
	if state := orders.Partitions[0]; state.LeaderEpoch != 100_002 || !slices.Equal(state.LastKnownELR, []int32{1, 2}) {
		t.Errorf("got %+v, want two elections and a leap, with the ISR and the ELR as candidates", state)
	}
	delete(orders.Configs, config.AdoptionMark)
	if len(orders.Configs) != 1 || orders.Configs["cleanup.policy"] != "compact" || img.QuotaCount() != 1 || img.NextProducerID() < 3000 {
		t.Errorf("got %v, %d quotas and the producer ID %d", orders.Configs, img.QuotaCount(), img.NextProducerID())
	}
}

func TestSnapshotStandsForTheLogBelowIt(t *testing.T) {
	k := newKafka(t, 1, 1)
	k.segment("orders", 0)
	whole, _ := imageOf(t, k)

	footer := place(batch.BuildMarker(-1, -1, 0, false, 0), k.next, 1)
	k.write(kafkadir.MetadataDir+"/00000000000000000004-0000000001.checkpoint", append(slices.Clone(k.metadata), footer...))
	k.write(kafkadir.MetadataDir+"/00000000000000000009-0000000001.checkpoint.part", []byte("unfinished"))
	k.metadata = nil
	k.commit(record(20))
	if got, _ := imageOf(t, k); got.Digest != whole.Digest || got.MetadataEnd != (kafkadir.Position{Epoch: 1, Offset: 5}) {
		t.Errorf("got the digest %s at %s, want %s at offset 5", got.Digest, got.MetadataEnd, whole.Digest)
	}

	k.next++
	k.commit(record(20))
	if _, err := NewPlan(k.options()); err == nil || !strings.Contains(err.Error(), "no segment holds offset 5") {
		t.Errorf("got %v for a log with a gap", err)
	}
}
