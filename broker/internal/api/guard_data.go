package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
)

func mayProduce(c caller, req *kmsg.ProduceRequest) verdict {
	if req.TransactionID != nil {
		if err := c.transaction(auth.Write, *req.TransactionID); err != nil {
			return refuseIf(req, err)
		}
	}
	return refuseEach[kmsg.ProduceResponseTopic](&req.Topics, func(t *kmsg.ProduceRequestTopic) error {
		ref := replica.Ref{Topic: t.Topic, TopicID: t.TopicID, ByID: req.Version >= 13}
		if err := c.topicOrID(auth.Write, ref.ByID, t.Topic, t.TopicID); err != nil {
			return err
		}
		return c.writesThrough(ref.In(c.img))
	})
}

// mayFetch leaves the topics to the handler, which checks Read on each as it reads: a fetch session holds topics
// that the request does not name.
func mayFetch(c caller, req *kmsg.FetchRequest) verdict {
	claimsReplica := req.Version < 15 && req.ReplicaID >= 0 || req.Version >= 15 && req.ReplicaState.ID >= 0
	if !claimsReplica || c.AllowsCluster(auth.ClusterAction) {
		return verdict{}
	}
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	resp.Topics = sift[kmsg.FetchResponseTopic](&req.Topics, func(*kmsg.FetchRequestTopic) error { return kerr.TopicAuthorizationFailed })
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			t.Partitions[i].RecordBatches = []byte{}
		}
	}
	return verdict{refusal: resp}
}

func (h *Handlers) readableBy(access *auth.Access) func(replica.Ref) error {
	return func(ref replica.Ref) error {
		return caller{access, h, h.Images.Current()}.topicOrID(auth.Read, ref.ByID, ref.Topic, ref.TopicID)
	}
}

func mayListOffsets(c caller, req *kmsg.ListOffsetsRequest) verdict {
	return refuseEach[kmsg.ListOffsetsResponseTopic](&req.Topics, func(t *kmsg.ListOffsetsRequestTopic) error {
		return c.topic(auth.Describe, t.Topic)
	})
}

func mayOffsetForLeaderEpoch(c caller, req *kmsg.OffsetForLeaderEpochRequest) verdict {
	if c.AllowsCluster(auth.ClusterAction) {
		return verdict{}
	}
	return refuseEach[kmsg.OffsetForLeaderEpochResponseTopic](&req.Topics, func(t *kmsg.OffsetForLeaderEpochRequestTopic) error {
		return c.topic(auth.Describe, t.Topic)
	})
}

func mayDeleteRecords(c caller, req *kmsg.DeleteRecordsRequest) verdict {
	return refuseEach[kmsg.DeleteRecordsResponseTopic](&req.Topics, func(t *kmsg.DeleteRecordsRequestTopic) error {
		return c.topic(auth.Delete, t.Topic)
	})
}

func mayDescribeProducers(c caller, req *kmsg.DescribeProducersRequest) verdict {
	return refuseEach[kmsg.DescribeProducersResponseTopic](&req.Topics, func(t *kmsg.DescribeProducersRequestTopic) error {
		return c.topic(auth.Read, t.Topic)
	})
}

func mayAlterReplicaLogDirs(c caller, req *kmsg.AlterReplicaLogDirsRequest) verdict {
	err := c.cluster(auth.Alter)
	if err == nil {
		return verdict{}
	}
	resp := req.ResponseKind().(*kmsg.AlterReplicaLogDirsResponse)
	for _, dir := range req.Dirs {
		for i := range dir.Topics {
			resp.Topics = append(resp.Topics, failure[kmsg.AlterReplicaLogDirsResponseTopic](&dir.Topics[i], err))
		}
	}
	return verdict{refusal: resp}
}

func mayWriteTxnMarkers(c caller, req *kmsg.WriteTxnMarkersRequest) verdict {
	if c.AllowsCluster(auth.Alter) {
		return verdict{}
	}
	return refuseIf(req, c.cluster(auth.ClusterAction))
}
