package produce

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/producer"
)

func brokersOwn(size int) batch.Batch {
	return replicatest.OneRecord(producer.NumberedBatch{ProducerID: producer.NumberedID(1), Number: 1}.Header(), size)
}

// fakeLeader returns a connection to a broker that answers each Produce request with answer, and hangs up if that gives nil.
func fakeLeader(answer func(*kmsg.ProduceRequest) *kmsg.ProduceResponse) net.Conn {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		for {
			var size int32
			if binary.Read(server, binary.BigEndian, &size) != nil {
				return
			}
			frame := kbin.Reader{Src: make([]byte, size)}
			if _, err := io.ReadFull(server, frame.Src); err != nil {
				return
			}
			frame.Int16() // The API key.
			req := &kmsg.ProduceRequest{Version: frame.Int16()}
			correlationID := frame.Int32()
			frame.NullableString() // The client ID.
			frame.Uvarint()        // The count of the header's tags.
			if req.ReadFrom(frame.Src) != nil {
				return
			}

			resp := answer(req)
			if resp == nil {
				return
			}
			reply := resp.AppendTo(append(kbin.AppendInt32(nil, correlationID), 0))
			if _, err := server.Write(kbin.AppendBytes(nil, reply)); err != nil {
				return
			}
		}
	}()
	return client
}

// answerByIndex gives each partition its own index as the error code.
func answerByIndex(req *kmsg.ProduceRequest) *kmsg.ProduceResponse {
	resp := &kmsg.ProduceResponse{Version: req.Version}
	for _, topic := range req.Topics {
		reply := kmsg.NewProduceResponseTopicPartition()
		reply.ErrorCode = int16(topic.Partitions[0].Partition)
		resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{Partitions: []kmsg.ProduceResponseTopicPartition{reply}})
	}
	return resp
}

func TestALocalAppendIsFreeOfTheTopicsLimitsAndIsWrittenOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Alone())
		const tooLarge = 2 << 20
		if err := f.send("client", brokersOwn(tooLarge)).Err; !errors.Is(err, kerr.MessageTooLarge) {
			t.Fatalf("a client's copy of the batch got %v", err)
		}
		for range 2 {
			err := f.pipeline.Append(t.Context(), replicatest.TopicID(), 0, brokersOwn(tooLarge))
			if err != nil || f.Offsets().HighWatermark != 1 {
				t.Fatalf("got %v with %+v", err, f.Offsets())
			}
		}
	})
}

func TestARemoteAppendIsAProduceRequestWithAcksAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Following(1, 2))
		var got *kmsg.ProduceRequest
		f.answer = func(req *kmsg.ProduceRequest) *kmsg.ProduceResponse {
			got = req
			return answerByIndex(req)
		}
		if err := f.pipeline.Append(t.Context(), replicatest.TopicID(), 0, brokersOwn(1)); err != nil {
			t.Fatal(err)
		}
		if got.Version != 13 || got.Acks != -1 || got.Topics[0].TopicID != replicatest.TopicID() {
			t.Fatalf("the leader got %+v", got)
		}
	})
}

func TestARemoteAppendEndsWhenTheLeaderChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Following(1, 2))
		f.answer = func(*kmsg.ProduceRequest) *kmsg.ProduceResponse {
			<-t.Context().Done()
			return nil
		}
		result, began := make(chan error), time.Now()
		go func() { result <- f.pipeline.Append(t.Context(), replicatest.TopicID(), 0, brokersOwn(1)) }()
		synctest.Wait()

		f.Change(func(p *image.Partition) { p.Leader, p.LeaderEpoch = 3, 1 })
		f.images.Publish(f.Image)
		if err := <-result; !errors.Is(err, kerr.NetworkException) || time.Since(began) > 0 {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestBatchesKeepTheirOutcomesWhenALaterRequestFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		conn := fakeLeader(func(req *kmsg.ProduceRequest) *kmsg.ProduceResponse {
			requests++
			if requests > 1 {
				return nil
			}
			return answerByIndex(req)
		})
		client := protocol.NewClient(func(context.Context) (net.Conn, error) { return conn, nil }, "test")
		defer client.Close()

		errs, err := exchangeBatches(t.Context(), client, []remoteBatch{
			{replicatest.Ref(0), brokersOwn(1)},
			{replicatest.Ref(int32(kerr.NotLeaderForPartition.Code)), brokersOwn(1)},
			{replicatest.Ref(0), brokersOwn(maxSharedRequestBytes)},
		})
		if err != nil || len(errs) != 3 {
			t.Fatalf("got %v and %v", errs, err)
		}
		for i, want := range []error{nil, kerr.NotLeaderForPartition, kerr.NetworkException} {
			if !errors.Is(errs[i], want) {
				t.Errorf("batch %d got %v, want %v", i, errs[i], want)
			}
		}
	})
}
