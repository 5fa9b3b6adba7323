package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// countRefusal counts the error, if any, that a client gets for a partition, for both the topic and the client. The errors of other
// brokers are no refusals, but the usual signs of a change of leader.
func (h *Handlers) countRefusal(session *server.Session, ref replica.Ref, api kmsg.Key, code int16) {
	if code != 0 && !session.Peer {
		session.Meter.CountFlow(h.Replicas.CountRefusal(ref, api, code), private.Flow{Refusals: 1})
	}
}

// countDeniedProduce counts the partitions that the guard has refused, which the handler never sees.
func (c caller) countDeniedProduce(version int16, refused []kmsg.ProduceResponseTopic) {
	for _, topic := range refused {
		for _, partition := range topic.Partitions {
			ref := replica.Ref{Topic: topic.Topic, TopicID: topic.TopicID, ByID: version >= 13}
			c.handlers.countRefusal(c.session, ref, kmsg.Produce, partition.ErrorCode)
		}
	}
}

// countShareFetch counts the records that a member of a share group has acquired from one partition.
func (h *Handlers) countShareFetch(session *server.Session, result *share.Result) {
	h.countRefusal(session, result.Ref, kmsg.ShareFetch, protocol.Code(result.Err))
	if len(result.Records) == 0 {
		return
	}
	partition, err := h.Replicas.Lookup(result.Ref)
	if err != nil {
		return // The replica has just gone.
	}

	flow := private.Flow{BytesOut: int64(len(result.Records))}
	for _, acquired := range result.Acquired {
		flow.RecordsOut += acquired.Last - acquired.First + 1
	}
	partition.CountSent(flow)
	session.Meter.CountFlow(partition.ID().Topic, flow)
}
