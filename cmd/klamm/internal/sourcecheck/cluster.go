package sourcecheck

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/adopt"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// checkVisibility finds out whether the list of topics is whole, since Kafka silently leaves out those that the user may not
// describe. Only a right to every topic lets the user hear that one with a random name does not exist.
func (c *checker) checkVisibility(ctx context.Context) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: new("klamm-check-" + rand.Text())}}, false
	resp, err := req.RequestWith(ctx, c.client)
	if c.failed(kindCluster, "other topics", err) {
		return
	}
	if len(resp.Topics) > 0 && resp.Topics[0].ErrorCode == kerr.TopicAuthorizationFailed.Code {
		c.add(Unknown, kindCluster, "other topics", "the source lists only those that this user may describe; allow Describe on all topics")
	}
}

func (c *checker) checkFeatures(ctx context.Context) {
	req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "klamm", ClientSoftwareVersion: "check"}
	resp, err := req.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if c.failed(kindFeature, "all features", err) {
		return
	}

	c.versions = map[kmsg.Key]int16{}
	for _, api := range resp.ApiKeys {
		c.versions[kmsg.Key(api.ApiKey)] = api.MaxVersion
	}

	usesKRaft := false
	for _, feature := range resp.FinalizedFeatures {
		c.checkFeature(feature.Name, feature.MaxVersionLevel)
		usesKRaft = usesKRaft || feature.Name == image.MetadataVersion
	}
	if !usesKRaft {
		c.add(Note, kindFeature, "ZooKeeper mode", "a mirror can copy this cluster, but klamm adopt refuses it")
	}
}

func (c *checker) checkFeature(name string, level int16) {
	switch supported := image.Supported(image.SupportedFeatures(), name); {
	case name == image.MetadataVersion:
		if level < adopt.OldestMetadataVersion || level > adopt.NewestMetadataVersion {
			c.add(Note, kindFeature, name, "a mirror can copy this cluster, but klamm adopt reads only the levels %d to %d, and not %d",
				adopt.OldestMetadataVersion, adopt.NewestMetadataVersion, level)
		}
	case level <= supported.Max || name == "kraft.version": // Klamm has a quorum of its own.
	case name == "streams.version": // It is on by default, and matters only to the groups that use it.
		c.add(Note, kindFeature, name, "Klamm has no streams groups, so Kafka Streams must run with group.protocol=classic")
	default:
		c.add(Lost, kindFeature, name, "the source is at level %d, and Klamm goes up to %d", level, supported.Max)
	}
}

// checkGroups takes a group without a type for a classic one, since a broker that names no types has no others.
func (c *checker) checkGroups(ctx context.Context) {
	for _, shard := range c.client.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		resp, _ := shard.Resp.(*kmsg.ListGroupsResponse)
		err := shard.Err
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if c.failed(kindGroup, "the groups of "+brokerName(shard.Meta.NodeID), err) {
			continue
		}
		for _, group := range resp.Groups {
			c.groups = append(c.groups, group.Group)
			c.checkGroup(group.Group, strings.ToLower(group.GroupType))
		}
	}
}

func (c *checker) checkGroup(id, groupType string) {
	switch groupType {
	case "", "classic", "consumer":
	case "share":
		c.add(Lost, kindGroup, id, "the progress of a share group is not copied; let it finish its work before the move")
	case "streams":
		c.add(Lost, kindGroup, id, "Klamm has no streams groups; its offsets are kept, and its application needs group.protocol=classic")
	default:
		c.add(Lost, kindGroup, id, "Klamm has no groups of the type %q", groupType)
	}
}

// checkUsers also tells whether the list of groups was whole, since both need Describe on the cluster.
func (c *checker) checkUsers(ctx context.Context) {
	resp, err := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest().RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		c.add(Unknown, kindGroup, "other groups", "the source lists only those that this user may describe; allow Describe on the cluster")
	}
	if c.failed(kindUser, "SCRAM users", err) {
		return
	}
	for _, user := range resp.Results {
		c.add(Note, kindUser, user.User, "a mirror cannot read a password, so create the user by hand; klamm adopt keeps it")
	}
}

func (c *checker) checkQuotas(ctx context.Context) {
	quotas, err := c.admin.DescribeClientQuotas(ctx, false, nil)
	if c.failed(kindQuota, "all quotas", err) {
		return
	}
	empty, err := image.Empty().With(&image.FeatureRecord{
		Name: image.FormatVersion, Level: image.Supported(image.SupportedFeatures(), image.FormatVersion).Max,
	})
	if c.failed(kindQuota, "all quotas", err) {
		return
	}

	for _, quota := range quotas {
		for _, value := range quota.Values {
			name := value.Key + " of " + quota.Entity.String()
			if refusal := quotaRefusal(empty, quota.Entity, value); refusal != "" {
				c.add(Lost, kindQuota, name, "%s", refusal)
			} else {
				c.add(Note, kindQuota, name, "a mirror copies no quota, so set it by hand; klamm adopt keeps it")
			}
		}
	}
}

// quotaRefusal returns why a new cluster's controller would refuse the quota, or "".
func quotaRefusal(empty *image.Image, entity kadm.ClientQuotaEntity, value kadm.ClientQuotaValue) string {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: value.Key, Value: value.Value}}}
	for _, part := range entity {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: part.Type, Name: part.Name})
	}
	req := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}, ValidateOnly: true}
	_, resp, err := controller.Admin(empty, config.Defaults(), [16]byte{}, req)
	if err != nil {
		return err.Error()
	}
	if result := resp.(*kmsg.AlterClientQuotasResponse).Entries[0]; result.ErrorCode != 0 {
		return *result.ErrorMessage
	}
	return ""
}
