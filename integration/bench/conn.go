package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// rawConn is a bare connection to one broker, which costs the benchmark far less CPU than a client would. It ends with its context.
type rawConn struct {
	net.Conn
	in      *bufio.Reader
	frame   []byte      // It is reused for every response.
	release func() bool // It detaches the connection from its context.
}

func dial(ctx context.Context, addr string) (*rawConn, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &rawConn{Conn: c, in: bufio.NewReader(c), release: context.AfterFunc(ctx, func() { c.Close() })}, nil
}

func (w *rawConn) close() {
	w.release()
	w.Close()
}

const (
	clientID = "bench"

	// requestHeader is the size of a key, a version, a correlation ID, the client ID with its length, and an empty list of tags.
	requestHeader = 2 + 2 + 4 + 2 + len(clientID) + 1
)

func encode(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, 0)
}

// readFrame returns a frame without its size. The next call overwrites it.
func (w *rawConn) readFrame() ([]byte, error) {
	prefix, err := w.in.Peek(4)
	if err != nil {
		return nil, err
	}
	size := 4 + int(binary.BigEndian.Uint32(prefix))
	w.frame = slices.Grow(w.frame[:0], size)[:size]
	_, err = io.ReadFull(w.in, w.frame)
	return w.frame[4:], err
}

// replyHeader is the size of a correlation ID and an empty list of tags. The benchmark uses only flexible versions (KIP-482).
const replyHeader = 5

// call returns a response whose byte slices last until the next one.
func (w *rawConn) call(req kmsg.Request) (kmsg.Response, error) {
	if _, err := w.Write(encode(req)); err != nil {
		return nil, err
	}
	return w.readResponse(req)
}

func (w *rawConn) readResponse(req kmsg.Request) (kmsg.Response, error) {
	frame, err := w.readFrame()
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(frame[replyHeader:])
}

// ask makes one call on a connection of its own.
func ask(ctx context.Context, addr string, req kmsg.Request) (kmsg.Response, error) {
	w, err := dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer w.close()
	return w.call(req)
}

func produceRequest(topic string, partition int, records []byte) []byte {
	return encode(&kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(partition), Records: records}}},
	}})
}

// nextAck reads the reply to a produceRequest, without decoding more than its error code.
func (w *rawConn) nextAck(topic string) error {
	frame, err := w.readFrame()
	if err != nil {
		return err
	}
	// These are the sizes of the fields before the error code, for one topic with a short name and one partition.
	const topicCount, nameLength, partitionCount, partition = 1, 1, 1, 4
	at := replyHeader + topicCount + nameLength + len(topic) + partitionCount + partition
	return kerr.ErrorForCode(int16(binary.BigEndian.Uint16(frame[at:])))
}

const fetchBytes = 1 << 20

func fetchRequest(topic string, partition int, offset int64, maxBytes int32) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(partition), offset, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version = 12 // It is the last version that names topics, and so needs no topic ID.
	req.MinBytes, req.MaxBytes = 1, maxBytes
	req.MaxWaitMillis = 500
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// fetch returns one partition's batches, which last until the next call.
func (w *rawConn) fetch(topic string, partition int, offset int64) ([]byte, error) {
	resp, err := w.call(fetchRequest(topic, partition, offset, fetchBytes))
	if err != nil {
		return nil, err
	}
	fetched := resp.(*kmsg.FetchResponse)
	if fetched.ErrorCode != 0 {
		return nil, kerr.ErrorForCode(fetched.ErrorCode)
	}
	p := &fetched.Topics[0].Partitions[0]
	return p.RecordBatches, kerr.ErrorForCode(p.ErrorCode)
}

// ListOffsets' special timestamps.
const (
	latest   = -1
	earliest = -2
)

func (t topic) offset(ctx context.Context, partition int, timestamp int64) (int64, error) {
	w, err := t.dial(ctx, partition)
	if err != nil {
		return 0, err
	}
	defer w.close()

	resp, err := w.call(&kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{
			Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
				{Partition: int32(partition), CurrentLeaderEpoch: -1, Timestamp: timestamp},
			},
		},
	}})
	if err != nil {
		return 0, err
	}

	p := resp.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
	if p.ErrorCode != 0 {
		return 0, fmt.Errorf("list the offsets of %s-%d: %w", t.name, partition, kerr.ErrorForCode(p.ErrorCode))
	}
	return p.Offset, nil
}
