package txn

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	writeMarkersVersion = 2

	// Two tagged fields of Klamm's own keep a late copy of a request from ending the producer's next transaction.
	tagDecision     = 10_000 // On a marker, the offset of its Prepare record.
	tagLeaderEpochs = 10_000 // On a topic, the leader epoch of each partition.
)

var errReplyShape = errors.New("the reply does not match the request")

// EncodeMarkers returns the request that carries markers to another broker, in their order.
func EncodeMarkers(markers []replica.Marker) *kmsg.WriteTxnMarkersRequest {
	req := kmsg.NewPtrWriteTxnMarkersRequest()
	req.Version = writeMarkersVersion
	for len(markers) > 0 {
		n := 1
		for n < len(markers) && sameDecision(markers[0], markers[n]) {
			n++
		}
		req.Markers = append(req.Markers, encodeDecision(markers[:n]))
		markers = markers[n:]
	}
	return req
}

// sameDecision reports whether two markers differ only in their partition, and so can share an entry of the request.
func sameDecision(a, b replica.Marker) bool {
	a.TopicPartition, a.LeaderEpoch = b.TopicPartition, b.LeaderEpoch
	return a == b
}

// encodeDecision returns one entry of a request, for markers that all belong to the same transaction.
func encodeDecision(markers []replica.Marker) kmsg.WriteTxnMarkersRequestMarker {
	first, out := markers[0], kmsg.NewWriteTxnMarkersRequestMarker()
	out.ProducerID, out.ProducerEpoch, out.CoordinatorEpoch = first.ProducerID, first.ProducerEpoch, first.CoordinatorEpoch
	out.Committed, out.TransactionVersion = first.Commit, int8(first.TxnVersion)
	out.UnknownTags.Set(tagDecision, binary.BigEndian.AppendUint64(nil, uint64(first.Decision)))
	for len(markers) > 0 {
		topic := kmsg.NewWriteTxnMarkersRequestMarkerTopic()
		var epochs []byte
		topic.Topic = markers[0].Topic
		for ; len(markers) > 0 && markers[0].Topic == topic.Topic; markers = markers[1:] {
			topic.Partitions = append(topic.Partitions, markers[0].Partition)
			epochs = binary.BigEndian.AppendUint32(epochs, uint32(markers[0].LeaderEpoch))
		}
		topic.UnknownTags.Set(tagLeaderEpochs, epochs)
		out.Topics = append(out.Topics, topic)
	}
	return out
}

// DecodeMarkers returns one marker for each partition of a request, in order. Only a peer's tags are believed: an operator's
// tool can send this request too, to abort a hanging transaction (KIP-664).
func DecodeMarkers(req *kmsg.WriteTxnMarkersRequest, fromPeer bool) []replica.Marker {
	var markers []replica.Marker
	for _, in := range req.Markers {
		marker := replica.Marker{
			ProducerID: in.ProducerID, ProducerEpoch: in.ProducerEpoch, CoordinatorEpoch: in.CoordinatorEpoch,
			Commit: in.Committed, TxnVersion: int16(in.TransactionVersion), Decision: -1,
		}
		if raw := tag(&in.UnknownTags, tagDecision); fromPeer && len(raw) == 8 {
			marker.Decision = int64(binary.BigEndian.Uint64(raw))
		}
		for _, topic := range in.Topics {
			epochs := tag(&topic.UnknownTags, tagLeaderEpochs)
			for i, partition := range topic.Partitions {
				marker.Topic, marker.Partition, marker.LeaderEpoch = topic.Topic, partition, -1
				if fromPeer && len(epochs) == 4*len(topic.Partitions) {
					marker.LeaderEpoch = int32(binary.BigEndian.Uint32(epochs[4*i:]))
				}
				markers = append(markers, marker)
			}
		}
	}
	return markers
}

// MarkersResponse answers a request, given one error or nil for each marker that DecodeMarkers returned.
func MarkersResponse(req *kmsg.WriteTxnMarkersRequest, errs []error) *kmsg.WriteTxnMarkersResponse {
	resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	for _, in := range req.Markers {
		out := kmsg.WriteTxnMarkersResponseMarker{ProducerID: in.ProducerID}
		for _, topic := range in.Topics {
			result := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic}
			for _, partition := range topic.Partitions {
				result.Partitions = append(result.Partitions,
					kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: partition, ErrorCode: protocol.Code(errs[0])})
				errs = errs[1:]
			}
			out.Topics = append(out.Topics, result)
		}
		resp.Markers = append(resp.Markers, out)
	}
	return resp
}

// exchangeMarkers sends the markers of several transactions in one request, and returns one error or nil for each marker.
func exchangeMarkers(ctx context.Context, client *protocol.Client, items [][]replica.Marker) ([]error, error) {
	markers := slices.Concat(items...)
	resp, err := client.Do(ctx, EncodeMarkers(markers))
	if err != nil {
		return nil, err
	}

	errs := make([]error, 0, len(markers))
	for _, result := range resp.(*kmsg.WriteTxnMarkersResponse).Markers {
		for _, topic := range result.Topics {
			for _, p := range topic.Partitions {
				i, tp := len(errs), protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
				if i == len(markers) || markers[i].ProducerID != result.ProducerID || markers[i].TopicPartition != tp {
					return nil, errReplyShape
				}
				errs = append(errs, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}

	if len(errs) != len(markers) {
		return nil, errReplyShape
	}
	return errs, nil
}
