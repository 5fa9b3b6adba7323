//go:build clients

package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/kafka"
)

// The way back of docs/migration.md, with the settings printed there.
func TestMirrorMaker(t *testing.T) {
	t.Parallel()
	apache := connect(t, kafka.Start(t, kafka.Options{}))
	klamm := startCluster(t, 3)
	t.Run("in", func(t *testing.T) { migrate(apache.in(t), klamm.in(t), "orders") })
	t.Run("back", func(t *testing.T) { migrate(klamm.in(t), apache.in(t), "payments") })
}

func migrate(from, to *cluster, topic string) {
	t := from.t
	const deleted = 10 // records of each partition, so that offsets differ between the clusters
	from.createTopic(topic, 3, "retention.ms=123456789")
	from.produce(topic, numbered(0, 300))
	var starts kadm.Offsets
	for partition := range int32(3) {
		starts.AddOffset(topic, partition, deleted, -1)
	}
	trimmed, err := from.admin.DeleteRecords(t.Context(), starts)
	must(t, err)
	must(t, trimmed.Error())
	abortRecords(from, topic)
	behind, caughtUp := topic+"-behind", topic+"-caught-up"
	commitEnds(from, caughtUp, topic)
	commitEnds(from, behind, topic)
	mirror := startMirrorMaker(from, to, topic)
	to.await(topic, 300-3*deleted, mirror)
	to.awaitNoLag(behind, topic, mirror)

	var behindAt map[int32]int64
	for wave := range 100 {
		from.produce(topic, numbered(300+100*wave, 400+100*wave))
		if wave == 50 {
			behindAt = commitEnds(from, behind, topic)
		}
	}
	commitEnds(from, caughtUp, topic)

	originals := from.records(topic)
	whole := func(r *kgo.Record) string {
		return fmt.Sprintf("%d\t%d %s %s", r.Partition, r.Timestamp.UnixMilli(), asInput(r), r.Headers)
	}
	must(t, same(byKey(each(to.await(topic, len(originals), mirror), whole)), byKey(each(originals, whole))))
	to.awaitNoLag(caughtUp, topic, mirror)
	checkNothingSkipped(to, behind, topic, behindAt, originals, mirror)
	checkSetting(to, topic, "retention.ms", "123456789")
	mirror.stopJVM()
}

func startMirrorMaker(from, to *cluster, topic string) *program {
	t := from.t
	page, err := os.ReadFile("../../docs/migration.md")
	must(t, err)
	_, settings, _ := strings.Cut(string(page), "```properties\n")
	settings, _, _ = strings.Cut(settings, "```")
	settings = strings.NewReplacer(
		"kafka-1:9092", from.Bootstrap(), "klamm-1:9092", to.Bootstrap(), "topics = .*", "topics = "+topic,
	).Replace(settings)
	file := filepath.Join(t.TempDir(), "mm2.properties")
	must(t, os.WriteFile(file, []byte(settings), 0o600))
	return start(t, "MirrorMaker", java(t, "connect", "org.apache.kafka.connect.mirror.MirrorMaker", file))
}

func abortRecords(c *cluster, topic string) {
	producer := c.newClient(kgo.TransactionalID("aborts-" + topic))
	must(c.t, producer.BeginTransaction())
	must(c.t, producer.ProduceSync(c.t.Context(), toRecords(topic, numbered(900000, 900030))...).FirstErr())
	must(c.t, producer.EndTransaction(c.t.Context(), kgo.TryAbort))
}

func commitEnds(c *cluster, group, topic string) map[int32]int64 {
	ends := c.ends(topic)
	var offsets kadm.Offsets
	for partition, end := range ends {
		offsets.AddOffset(topic, partition, end, -1)
	}
	must(c.t, c.admin.CommitAllOffsets(c.t.Context(), group, offsets))
	return ends
}

// checkNothingSkipped checks that a lagging group arrives no further on than it was.
func checkNothingSkipped(to *cluster, group, topic string, was map[int32]int64, originals []*kgo.Record, mirror *program) {
	read := map[int32]int64{}
	for _, r := range originals {
		if r.Offset < was[r.Partition] {
			read[r.Partition]++
		}
	}
	var now map[int32]int64
	eventually(to.t, func() (err error) {
		now, err = to.committed(group, topic)
		if err == nil && len(now) != len(was) {
			err = fmt.Errorf("group %s has offsets %v, want one for each partition", group, now)
		}
		return err
	}, mirror)
	for partition, offset := range now {
		if offset > read[partition] {
			to.t.Errorf("group %s had read %d records of partition %d, but resumes at %d", group, read[partition], partition, offset)
		}
	}
}

func checkSetting(c *cluster, topic, key, want string) {
	configs, err := c.admin.DescribeTopicConfigs(c.t.Context(), topic)
	must(c.t, err)
	for _, config := range configs[0].Configs {
		if config.Key == key && config.MaybeValue() == want {
			return
		}
	}
	c.t.Errorf("%s lacks %s=%s", topic, key, want)
}
