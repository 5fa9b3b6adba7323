package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol"
)

// mayMetadata answers alike for a hidden topic and one that does not exist.
func mayMetadata(c caller, req *kmsg.MetadataRequest) verdict {
	_, ids, valid := askedTopics(req)
	if !valid {
		return verdict{}
	}
	var v verdict
	all := req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
	if len(ids) == 0 {
		creates := c.h.Config().AutoCreateTopicsEnable && (req.Version < 4 || req.AllowAutoTopicCreation)
		v = refuseEach[kmsg.MetadataResponseTopic](&req.Topics, func(t *kmsg.MetadataRequestTopic) error {
			if err := c.topic(auth.Describe, *t.Topic); err != nil || !creates || c.img.Topic(*t.Topic) != nil {
				return err
			}
			return c.creation(*t.Topic)
		})
	}
	return amending(v, func(resp *kmsg.MetadataResponse) {
		resp.AuthorizedOperations = c.clusterOperations(resp.AuthorizedOperations)
		if all {
			resp.Topics = visible(c, auth.Topic, resp.Topics, func(t kmsg.MetadataResponseTopic) string { return *t.Topic })
		} else if len(req.Topics) == 0 {
			resp.Topics = nil // in v0 the emptied list asked for all
		}
		for i := range resp.Topics {
			switch t := &resp.Topics[i]; {
			case t.Topic == nil:
			case c.Allows(auth.Describe, auth.Topic, *t.Topic):
				t.AuthorizedOperations = c.Among(t.AuthorizedOperations, auth.Topic, *t.Topic)
			default: // it was asked for by ID
				*t = failure[kmsg.MetadataResponseTopic](&t.TopicID, kerr.TopicAuthorizationFailed)
			}
		}
	})
}

func (c caller) creation(topic string) error {
	if c.AllowsCluster(auth.Create) {
		return nil
	}
	return c.topic(auth.Create, topic)
}

func (c caller) clusterOperations(operations int32) int32 {
	if operations > 0 && !c.AllowsCluster(auth.Describe) {
		return 0
	}
	return c.Among(operations, auth.Cluster, auth.ClusterName)
}

func mayDescribeCluster(c caller, req *kmsg.DescribeClusterRequest) verdict {
	if health.AsksForReport(req) {
		if err := c.cluster(auth.Describe); err != nil {
			return refuseIf(req, err)
		}
	}
	return amending(verdict{}, func(resp *kmsg.DescribeClusterResponse) {
		resp.ClusterAuthorizedOperations = c.clusterOperations(resp.ClusterAuthorizedOperations)
	})
}

// mayDescribeTopicPartitions names the visible topics to the handler, so that no hidden one ends up in a cursor.
func mayDescribeTopicPartitions(c caller, req *kmsg.DescribeTopicPartitionsRequest) verdict {
	names, _, valid := pageStart(c.img, req)
	resp := req.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	if !valid {
		return verdict{}
	}
	refused := sift[kmsg.DescribeTopicPartitionsResponseTopic](&names, func(name *string) error { return c.topic(auth.Describe, *name) })
	if len(req.Topics) > 0 {
		resp.Topics = refused
	}
	if len(names) == 0 {
		return verdict{refusal: resp}
	}
	req.Topics = make([]kmsg.DescribeTopicPartitionsRequestTopic, len(names))
	for i, name := range names {
		req.Topics[i].Topic = name
	}
	if req.Cursor != nil && req.Cursor.Topic != names[0] {
		req.Cursor = nil
	}
	return amending(verdict{}, func(page *kmsg.DescribeTopicPartitionsResponse) {
		for i := range page.Topics {
			t := &page.Topics[i]
			t.AuthorizedOperations = c.Among(t.AuthorizedOperations, auth.Topic, *t.Topic)
		}
		page.Topics = append(page.Topics, resp.Topics...)
	})
}

func mayCreateTopics(c caller, req *kmsg.CreateTopicsRequest) verdict {
	v := refuseEach[kmsg.CreateTopicsResponseTopic](&req.Topics, func(t *kmsg.CreateTopicsRequestTopic) error {
		err := c.creation(t.Topic)
		for _, set := range t.Configs {
			err = cmp.Or(err, c.setsTarget(set.Name, set.Value))
		}
		return err
	})
	return amending(v, func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			t := &resp.Topics[i]
			if err := c.topic(auth.DescribeConfigs, t.Topic); err != nil && t.ErrorCode == 0 {
				t.ConfigErrorCode, t.NumPartitions, t.ReplicationFactor, t.Configs = protocol.Code(err), -1, -1, []kmsg.CreateTopicsResponseTopicConfig{}
			}
		}
	})
}

func mayDeleteTopics(c caller, req *kmsg.DeleteTopicsRequest) verdict {
	if c.AllowsCluster(auth.Delete) {
		return verdict{}
	}
	byName := func(name *string) error {
		err := c.topic(auth.Delete, *name)
		if err != nil && c.img.Topic(*name) == nil && c.Allows(auth.Describe, auth.Topic, *name) {
			return kerr.UnknownTopicOrPartition
		}
		return err
	}
	if req.Version < 6 {
		return refuseEach[kmsg.DeleteTopicsResponseTopic](&req.TopicNames, byName)
	}
	return refuseEach[kmsg.DeleteTopicsResponseTopic](&req.Topics, func(t *kmsg.DeleteTopicsRequestTopic) error {
		switch hasID := t.TopicID != [16]byte{}; {
		case hasID == (t.Topic != nil):
			return protocol.Errorf(kerr.InvalidRequest, "give either the topic's name or its ID")
		case !hasID:
			return byName(t.Topic)
		}
		err := c.topicID(auth.Delete, t.TopicID)
		if err != nil && c.topicID(auth.Describe, t.TopicID) == nil {
			t.Topic = new(c.img.TopicByID(t.TopicID).Name)
		}
		return err
	})
}

func mayCreatePartitions(c caller, req *kmsg.CreatePartitionsRequest) verdict {
	return refuseEach[kmsg.CreatePartitionsResponseTopic](&req.Topics, func(t *kmsg.CreatePartitionsRequestTopic) error {
		return c.topic(auth.Alter, t.Topic)
	})
}

func (c caller) configs(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) error {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return c.topic(op, name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.group(op, name)
	default:
		return c.cluster(op)
	}
}

func mayDescribeConfigs(c caller, req *kmsg.DescribeConfigsRequest) verdict {
	return refuseEach[kmsg.DescribeConfigsResponseResource](&req.Resources, func(r *kmsg.DescribeConfigsRequestResource) error {
		return c.configs(auth.DescribeConfigs, r.ResourceType, r.ResourceName)
	})
}

func mayAlterConfigs(c caller, req *kmsg.AlterConfigsRequest) verdict {
	return refuseEach[kmsg.AlterConfigsResponseResource](&req.Resources, func(r *kmsg.AlterConfigsRequestResource) error {
		err := c.configs(auth.AlterConfigs, r.ResourceType, r.ResourceName)
		for _, set := range r.Configs {
			err = cmp.Or(err, c.setsTarget(set.Name, set.Value), c.divertsSchedule(r.ResourceName, set.Name, set.Value))
		}
		return err
	})
}

func mayIncrementalAlterConfigs(c caller, req *kmsg.IncrementalAlterConfigsRequest) verdict {
	return refuseEach[kmsg.IncrementalAlterConfigsResponseResource](&req.Resources, func(r *kmsg.IncrementalAlterConfigsRequestResource) error {
		err := c.configs(auth.AlterConfigs, r.ResourceType, r.ResourceName)
		for _, set := range r.Configs {
			err = cmp.Or(err, c.setsTarget(set.Name, set.Value), c.divertsSchedule(r.ResourceName, set.Name, set.Value))
		}
		return err
	})
}

// mayElectLeaders and the like repeat their refusal for each partition, as Kafka does.
func mayElectLeaders(c caller, req *kmsg.ElectLeadersRequest) verdict {
	return refuseThroughout(req, c.cluster(auth.Alter))
}

func mayAlterReassignments(c caller, req *kmsg.AlterPartitionAssignmentsRequest) verdict {
	return refuseThroughout(req, c.cluster(auth.Alter))
}

func mayListReassignments(c caller, req *kmsg.ListPartitionReassignmentsRequest) verdict {
	return refuseThroughout(req, c.cluster(auth.Describe))
}
