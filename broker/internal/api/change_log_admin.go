package api

import (
	"encoding/base64"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
)

// describeSetting gives "name=value", with the value hidden unless it is known to be no secret.
func describeSetting(resource kmsg.ConfigResourceType, name, operator string, value *string) string {
	switch {
	case value == nil:
		return name + " unset"
	case !config.MayShow(resource, name):
		return name + operator + "[hidden]"
	}
	return name + operator + *value
}

func logCreateTopics(l changeLog, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	if req.ValidateOnly {
		return
	}
	asked := keyed(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, t := range resp.Topics {
		var settings []string
		for _, c := range asked[t.Topic].Configs {
			settings = append(settings, describeSetting(kmsg.ConfigResourceTypeTopic, c.Name, "=", c.Value))
		}
		l.entry(t.ErrorCode).Str("topic", t.Topic).Strs("settings", settings).Msg("created a topic")
	}
}

func logDeleteTopics(l changeLog, _ *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	for _, t := range resp.Topics {
		line := l.entry(t.ErrorCode)
		if t.Topic != nil {
			line = line.Str("topic", *t.Topic)
		}
		if t.TopicID != [16]byte{} {
			line = line.Str("topic_id", base64.RawURLEncoding.EncodeToString(t.TopicID[:]))
		}
		line.Msg("deleted a topic")
	}
}

func logCreatePartitions(l changeLog, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	if req.ValidateOnly {
		return
	}
	asked := keyed(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, t := range resp.Topics {
		l.entry(t.ErrorCode).Str("topic", t.Topic).Int32("partitions", asked[t.Topic].Count).Msg("added partitions")
	}
}

func logDeleteRecords(l changeLog, req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	asked := map[topicPartition]int64{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[topicPartition{t.Topic, p.Partition}] = p.Offset
		}
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			before := asked[topicPartition{t.Topic, p.Partition}]
			if before < 0 {
				before = p.LowWatermark
			}
			l.entry(p.ErrorCode).Str("topic", t.Topic).Int32("partition", p.Partition).Int64("before", before).Msg("deleted records")
		}
	}
}

type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (l changeLog) settings(code int16, resource configResource, settings []string, message string) {
	l.entry(code).Stringer("resource_type", resource.kind).Str("resource", resource.name).Strs("settings", settings).Msg(message)
}

func logAlterConfigs(l changeLog, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	if req.ValidateOnly {
		return
	}
	asked := map[configResource][]string{}
	for _, r := range req.Resources {
		resource := configResource{r.ResourceType, r.ResourceName}
		for _, c := range r.Configs {
			asked[resource] = append(asked[resource], describeSetting(r.ResourceType, c.Name, "=", c.Value))
		}
	}
	for _, r := range resp.Resources {
		resource := configResource{r.ResourceType, r.ResourceName}
		l.settings(r.ErrorCode, resource, asked[resource], "replaced all settings")
	}
}

func logIncrementalAlterConfigs(l changeLog, req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	if req.ValidateOnly {
		return
	}
	asked := map[configResource][]string{}
	for _, r := range req.Resources {
		resource := configResource{r.ResourceType, r.ResourceName}
		for _, c := range r.Configs {
			operator, value := "=", c.Value
			switch c.Op {
			case kmsg.IncrementalAlterConfigOpDelete:
				value = nil
			case kmsg.IncrementalAlterConfigOpAppend:
				operator = "+="
			case kmsg.IncrementalAlterConfigOpSubtract:
				operator = "-="
			}
			asked[resource] = append(asked[resource], describeSetting(r.ResourceType, c.Name, operator, value))
		}
	}
	for _, r := range resp.Resources {
		resource := configResource{r.ResourceType, r.ResourceName}
		l.settings(r.ErrorCode, resource, asked[resource], "altered settings")
	}
}

func logElectLeaders(l changeLog, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	unclean := req.ElectionType == 1
	if req.Topics == nil && resp.ErrorCode != 0 {
		l.entry(resp.ErrorCode).Bool("unclean", unclean).Msg("elected the leaders of all partitions")
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			l.entry(resp.ErrorCode, p.ErrorCode).Str("topic", t.Topic).Int32("partition", p.Partition).Bool("unclean", unclean).
				Msg("elected a leader")
		}
	}
}

func logReassignments(l changeLog, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	codes := map[topicPartition]int16{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			codes[topicPartition{t.Topic, p.Partition}] = p.ErrorCode
		}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			line := l.entry(resp.ErrorCode, codes[topicPartition{t.Topic, p.Partition}]).Str("topic", t.Topic).Int32("partition", p.Partition)
			if p.Replicas == nil {
				line.Msg("cancelled a reassignment")
			} else {
				line.Ints32("replicas", p.Replicas).Msg("reassigned a partition")
			}
		}
	}
}

func logUnregisterBroker(l changeLog, req *kmsg.UnregisterBrokerRequest, resp *kmsg.UnregisterBrokerResponse) {
	l.entry(resp.ErrorCode).Int32("broker", req.BrokerID).Msg("removed a broker")
}

func logUpdateFeatures(l changeLog, req *kmsg.UpdateFeaturesRequest, resp *kmsg.UpdateFeaturesResponse) {
	if req.ValidateOnly {
		return
	}
	results := keyed(resp.Results, func(r kmsg.UpdateFeaturesResponseResult) string { return r.Feature })
	for _, u := range req.FeatureUpdates {
		l.entry(resp.ErrorCode, results[u.Feature].ErrorCode).Str("feature", u.Feature).Int16("feature_level", u.MaxVersionLevel).
			Msg("set a feature's level")
	}
}

func logTxnMarkers(l changeLog, req *kmsg.WriteTxnMarkersRequest, resp *kmsg.WriteTxnMarkersResponse) {
	asked := keyed(req.Markers, func(m kmsg.WriteTxnMarkersRequestMarker) int64 { return m.ProducerID })
	for _, m := range resp.Markers {
		for _, t := range m.Topics {
			for _, p := range t.Partitions {
				l.entry(p.ErrorCode).Str("topic", t.Topic).Int32("partition", p.Partition).Int64("producer_id", m.ProducerID).
					Bool("committed", asked[m.ProducerID].Committed).Msg("ended a transaction by force")
			}
		}
	}
}
