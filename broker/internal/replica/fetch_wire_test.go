package replica

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTopicsOfAFetchShareItsRoomButNoPartition(t *testing.T) {
	topics := []byte{1, 1, 2, 1, 3, 3}
	for expected := range len(topics) + 2 {
		req := kmsg.NewPtrFetchRequest()
		for i, topic := range topics {
			Position{}.AddTo(req, Ref{TopicID: [16]byte{topic}, Partition: int32(i)}, expected)
		}

		var next int32
		for _, topic := range req.Topics {
			for _, asked := range topic.Partitions {
				if asked.Partition != next || topic.TopicID[0] != topics[next] {
					t.Fatalf("with room for %d, the request is %+v", expected, req)
				}
				next++
			}
		}
		if int(next) != len(topics) {
			t.Fatalf("with room for %d, the request has %d partitions", expected, next)
		}
	}
}
