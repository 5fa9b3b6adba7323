package clientfaults

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// librdkafka and sarama cannot parse a reply with null records.
// https://github.com/twmb/franz-go/pull/1187, https://github.com/estuary/flow/pull/1693
func TestFetchedRecordsAreNeverNull(t *testing.T) {
	_, c := start(t)
	idle := c.createTopic("idle")
	lowest, highest := c.versions(kmsg.Fetch)
	for version := lowest; version <= highest; version++ {
		for name, p := range map[string]kmsg.FetchResponseTopicPartition{
			"an idle partition":      c.fetch(version, idle, 0, 0, 1<<20),
			"an offset past the end": c.fetch(version, idle, 0, 9, 1<<20),
			"an unknown partition":   c.fetch(version, idle, 9, 0, 1<<20),
			"an unknown topic":       c.fetch(version, topic{"unknown", [16]byte{9}}, 0, 0, 1<<20),
		} {
			if failed := name != "an idle partition"; p.RecordBatches == nil || failed != (p.ErrorCode != 0) {
				t.Errorf("v%d of %s has error %v and records %#v", version, name, kerr.ErrorForCode(p.ErrorCode), p.RecordBatches)
			}
		}
	}
}

// sarama before 1.48 cannot parse null metadata.
// https://github.com/nisshi-io/nisshi/commit/8dc6583b12c30676db279bde67986c5c55e40d19
func TestOffsetMetadataIsNeverNull(t *testing.T) {
	_, c := start(t)
	events := c.createTopic("events")
	c.commit(2, "committed", events, 7)
	lowest, highest := c.versions(kmsg.OffsetFetch)
	for version := lowest; version <= highest; version++ {
		for group, offset := range map[string]int64{"committed": 7, "unknown": -1} {
			p := c.committed(version, group, events)
			if p.Offset != offset || p.LeaderEpoch != -1 || p.Metadata == nil || *p.Metadata != "" {
				t.Errorf("v%d of group %s is %+v, want offset %d, epoch -1 and empty metadata", version, group, p, offset)
			}
		}
	}
}

// https://github.com/redpanda-data/redpanda/issues/922, https://github.com/spring-projects/spring-kafka/issues/2853
func TestClusterIDIsSetAndLasts(t *testing.T) {
	cluster, c := start(t)
	id := c.metadata(2).ClusterID
	if id == nil || *id == "" {
		t.Fatal("Metadata has no cluster ID")
	}
	cluster.Node(1).Restart()
	c = dial(t, cluster.Addr())
	if after := ask[*kmsg.DescribeClusterResponse](c, 0, kmsg.NewPtrDescribeClusterRequest()).ClusterID; after != *id {
		t.Errorf("the cluster ID went from %q to %q", *id, after)
	}
}

// librdkafka drops the records of a reply that names one.
// https://github.com/nisshi-io/nisshi/issues/62
func TestFetchNamesNoPreferredReplicaUnasked(t *testing.T) {
	_, c := start(t)
	events := c.createTopic("events")
	c.produce(7, events, newBatch("a"))
	lowest, highest := c.versions(kmsg.Fetch)
	for version := lowest; version <= highest; version++ {
		p := c.fetch(version, events, 0, 0, 1<<20)
		if p.PreferredReadReplica != -1 || p.HighWatermark != 1 || len(c.split(p.RecordBatches)) != 1 {
			t.Errorf("v%d gives %+v, want one batch and no preferred replica", version, p)
		}
	}
}
