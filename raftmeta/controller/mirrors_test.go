package controller

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (c *cluster) alterMirror(action string, found private.MirrorFindings) int16 {
	c.t.Helper()
	found.ClusterID = "source"
	req := &private.AlterMirror{Args: private.AlterMirrorArgs{Action: action, Mirror: "m", TopicPattern: "t", Found: &found}}
	return ask[*private.Response[private.AlterMirrorArgs, private.MirrorOutcome]](c, req).ErrorCode
}

// withMirror mirrors the topic t, whose one partition has the epoch 50 on the source.
func (c *cluster) withMirror() *cluster {
	c.code(c.alterMirror(private.MirrorCreate, private.MirrorFindings{}), nil)
	c.code(c.alterMirror(private.MirrorFollow, private.MirrorFindings{
		Topics: []private.SourceTopic{{Name: "t", ID: [16]byte{1}, LeaderEpochs: []int32{50}}},
		AddACLs: []private.MirroredACL{
			{ResourceType: 2, ResourceName: "t", PatternType: 3, Principal: "User:a", Host: "*", Operation: 3, Permission: 3},
		},
	}), nil)
	return c
}

func (c *cluster) reportMirrored(epoch int32, report private.PartitionReport) {
	report.TopicID, report.LeaderEpoch = c.img.Topic("t").ID, epoch
	c.code(c.alterMirror(private.MirrorReport, private.MirrorFindings{Partitions: []private.PartitionReport{report}}), nil)
}

func TestOnlyTheCurrentLeaderOfAMirroredPartitionIsHeard(t *testing.T) {
	c := newCluster(t, 3).withMirror()
	state := func() []any {
		m := c.img.Topic("t").Mirror
		return []any{m.State, c.p().LeaderEpoch, m.Partitions[0].Skipped, m.Partitions[0].WritableFrom}
	}
	c.equal(state(), "[mirroring 1050 0 0]")
	c.reportMirrored(1049, private.PartitionReport{Failure: private.SourceDiverged, SourceEpoch: new(int32(1050))})
	c.reportMirrored(1050, private.PartitionReport{WritableFrom: 7})
	c.equal(state(), "[mirroring 1050 0 0]")

	c.reportMirrored(1050, private.PartitionReport{SkippedFrom: 3, SkippedTo: 5, SourceEpoch: new(int32(1050))})
	c.reportMirrored(2050, private.PartitionReport{SkippedFrom: 3, SkippedTo: 6})
	c.equal(state(), "[mirroring 2050 3 0]")

	c.code(c.alterMirror(private.MirrorPromote, private.MirrorFindings{}), kerr.PolicyViolation)
	c.code(c.alterMirror(private.MirrorFailover, private.MirrorFindings{}), nil)
	c.reportMirrored(2050, private.PartitionReport{WritableFrom: 7})
	c.equal(state(), "[promoting 2051 3 0]")
	c.reportMirrored(2051, private.PartitionReport{WritableFrom: 7})
	c.equal(state(), "[promoted 2051 3 7]")
}

func TestMirrorsSurviveASnapshot(t *testing.T) {
	c := newCluster(t, 3).withMirror()
	var snapshot bytes.Buffer
	c.is(c.img.WriteSnapshot(&snapshot), nil)
	restored, err := image.ReadSnapshot(&snapshot)
	c.is(err, nil)
	if !reflect.DeepEqual(restored.Mirrors(), c.img.Mirrors()) || !reflect.DeepEqual(restored.Topic("t").Mirror, c.img.Topic("t").Mirror) {
		t.Errorf("the mirror is restored as %+v, with %+v", restored.Mirrors(), restored.Topic("t").Mirror)
	}
	c.equal(restored.ACLCount(), "1")
	for acl := range restored.ACLs() {
		c.equal(restored.MirrorOfACL(acl), "m")
	}
}

func TestMirrorNeedsFormatLevel2(t *testing.T) {
	c := newCluster(t, 1)
	c.commit([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: 1}}, nil)
	c.code(c.alterMirror(private.MirrorCreate, private.MirrorFindings{}), kerr.UnsupportedVersion)
}
