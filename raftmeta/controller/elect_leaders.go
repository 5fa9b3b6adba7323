package controller

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The election types of ElectLeaders (KIP-460).
const (
	preferredElection = 0
	uncleanElection   = 1
)

// electLeaders decides ElectLeaders. A null list of topics means all partitions, and the reply then leaves out those that
// needed no election.
func (a admin) electLeaders(req *kmsg.ElectLeadersRequest) kmsg.Response {
	resp := kmsg.NewPtrElectLeadersResponse()
	asked := req.Topics
	var refusal error
	if req.ElectionType != preferredElection && req.ElectionType != uncleanElection {
		refusal = protocol.Errorf(kerr.InvalidRequest, "unknown election type %d", req.ElectionType)
		resp.ErrorCode = protocol.Code(refusal)
	} else if asked == nil {
		for _, t := range SortedTopics(a.img) {
			asked = append(asked, kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: indexesOf(t)})
		}
	}

	for _, rt := range asked {
		topic := kmsg.ElectLeadersResponseTopic{Topic: rt.Topic}
		for _, index := range rt.Partitions {
			err := refusal
			if err == nil {
				err = a.electLeader(rt.Topic, index, req.ElectionType)
			}
			if req.Topics == nil && errors.Is(err, kerr.ElectionNotNeeded) {
				continue
			}
			result := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			result.ErrorCode, result.ErrorMessage = Outcome(err)
			topic.Partitions = append(topic.Partitions, result)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (a admin) electLeader(topic string, index int32, electionType int8) error {
	p, err := a.findPartition(topic, index)
	if err != nil {
		return err
	}

	if electionType == preferredElection {
		if p.Leader == p.Replicas[0] {
			return kerr.ElectionNotNeeded
		}
		if !a.tryPreferredElection(p) {
			return protocol.Errorf(kerr.PreferredLeaderNotAvailable, "broker %d is not in sync, or is sick", p.Replicas[0])
		}
		return nil
	}

	if p.Leader != image.NoLeader {
		return kerr.ElectionNotNeeded
	}
	if !a.tryUncleanElection(p) {
		return protocol.Errorf(kerr.EligibleLeadersNotAvailable, "no replica is running")
	}
	return nil
}
