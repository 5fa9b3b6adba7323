package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"os"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has the row wide-3, whose requests each touch many partitions, and its floor.

const (
	widePartitions       = 900
	partitionsPerRequest = 50
	wideRecordSize       = 200
)

// wideConnections is how many connections the load has. Each has its own partitions, and each node gets as many.
func (t *trial) wideConnections() int {
	return len(t.Nodes) * t.scaled(widePartitions/partitionsPerRequest/len(t.Nodes))
}

// wideRequest is what one connection sends. createTopic deals the leaders out in turn, so every nodes-th partition has the same one.
func wideRequest(topic string, connection, nodes int) *kmsg.ProduceRequest {
	first := connection/nodes*nodes*partitionsPerRequest + connection%nodes
	records := shape{records: 1, size: wideRecordSize}.batch()
	partitions := make([]kmsg.ProduceRequestTopicPartition, partitionsPerRequest)
	for i := range partitions {
		partitions[i] = kmsg.ProduceRequestTopicPartition{Partition: int32(first + i*nodes), Records: records}
	}
	return &kmsg.ProduceRequest{
		Version: 12, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: partitions}},
	}
}

func produceWide(ctx context.Context, t *trial) (figures, error) {
	top, err := t.createTopic(ctx, t.wideConnections()*partitionsPerRequest, map[string]string{"file.delete.delay.ms": "0"})
	if err != nil {
		return nil, err
	}
	f, acked, err := t.produceWideTimed(ctx, top.name)
	if err != nil {
		return nil, err
	}
	// A follower that had dropped out would have spared its broker a part of the work.
	return f, errors.Join(t.checkFullISR(ctx, top.name), top.verify(ctx, acked))
}

func (t *trial) checkFullISR(ctx context.Context, topic string) error {
	resp, err := ask(ctx, t.Nodes[0].Addr, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	if err != nil {
		return err
	}
	described := resp.(*kmsg.MetadataResponse).Topics[0]
	for _, p := range described.Partitions {
		if len(p.ISR) < len(t.Nodes) {
			return fmt.Errorf("%s-%d has only the replicas %v in sync", topic, p.Partition, p.ISR)
		}
	}
	return kerr.ErrorForCode(described.ErrorCode)
}

func (t *trial) produceWideTimed(ctx context.Context, topic string) (f figures, acked []int64, err error) {
	acked = make([]int64, t.wideConnections()*partitionsPerRequest)
	conns := make([]*rawConn, t.wideConnections())
	requests := make([]*kmsg.ProduceRequest, len(conns))

	// Each connection's first request is not measured, since it waits for the followers to find its partitions.
	for i := range conns {
		conns[i], err = dial(ctx, t.Nodes[i%len(t.Nodes)].Addr)
		if err != nil {
			return nil, nil, err
		}
		defer conns[i].close()
		requests[i] = wideRequest(topic, i, len(t.Nodes))
		if _, err := conns[i].Write(encode(requests[i])); err != nil {
			return nil, nil, err
		}
		if err := conns[i].nextWideAck(requests[i], acked); err != nil {
			return nil, nil, err
		}
	}

	f, err = t.timed(ctx, func(m *meter) error {
		return inParallel(len(conns), func(i int) error { return conns[i].repeatWide(requests[i], acked, m) })
	})
	return f, acked, err
}

// repeatWide keeps inFlight copies of a request unanswered until m.stop.
func (w *rawConn) repeatWide(req *kmsg.ProduceRequest, acked []int64, m *meter) error {
	frame := encode(req)
	for unanswered := 0; ; unanswered-- {
		for ; unanswered < inFlight && !m.stop.Load(); unanswered++ {
			if _, err := w.Write(frame); err != nil {
				return err
			}
		}
		if unanswered == 0 {
			return nil
		}
		if err := w.nextWideAck(req, acked); err != nil {
			return err
		}
		m.done.Add(partitionsPerRequest)
	}
}

// nextWideAck reads the reply to req, and counts one record in acked for each of its partitions.
func (w *rawConn) nextWideAck(req *kmsg.ProduceRequest, acked []int64) error {
	resp, err := w.readResponse(req)
	if err != nil {
		return err
	}
	answers := resp.(*kmsg.ProduceResponse).Topics[0].Partitions
	if len(answers) != partitionsPerRequest {
		return fmt.Errorf("%d of %d partitions were answered", len(answers), partitionsPerRequest)
	}
	for i, p := range req.Topics[0].Partitions {
		if err := kerr.ErrorForCode(answers[i].ErrorCode); err != nil {
			return err
		}
		acked[p.Partition]++
	}
	return nil
}

func wideFloor(ctx context.Context, t *trial) (figures, error) {
	f, _, err := t.produceWideTimed(ctx, floor)
	return f, err
}

// replicaKey begins a frame that one of the floor's nodes sends to another. No Kafka request has it.
const replicaKey kmsg.Key = -1

// serveWide is the floor of wide-3. A leader takes one CRC and makes one write for each partition of a request. It sends all the
// requests that arrived together to both followers, which make one write for each partition, and then acknowledges them.
func serveWide(n floorNode) error {
	return n.accept(func(c net.Conn, path string) error {
		w := acceptedConn(c)
		start, err := w.in.Peek(6)
		if err != nil {
			return err
		}
		files := make(partitionFiles, partitionsPerRequest)
		for i := range files {
			files[i], err = os.Create(fmt.Sprint(path, "-", i))
			if err != nil {
				return err
			}
		}

		if requestKey(start[4:]) == replicaKey {
			return files.follow(w)
		}
		followers := make([]*rawConn, len(n.peers))
		for i, addr := range n.peers {
			followers[i], err = dial(context.Background(), addr)
			if err != nil {
				return err
			}
		}
		return files.lead(w, followers)
	})
}

type partitionFiles []*os.File

// store appends an equal share of frame to each file, with that share's CRC over its last bytes.
func (files partitionFiles) store(frame []byte) error {
	table, size := crc32.MakeTable(crc32.Castagnoli), len(frame)/len(files)
	for i, file := range files {
		share := frame[i*size:][:size]
		binary.BigEndian.PutUint32(share[size-4:], crc32.Checksum(share, table))
		if _, err := file.Write(share); err != nil {
			return err
		}
	}
	return nil
}

func (files partitionFiles) follow(leader *rawConn) error {
	ack := zeroAck()
	for {
		frame, err := leader.readFrame()
		if err != nil {
			return err
		}
		if err := files.store(frame); err != nil {
			return err
		}
		if _, err := leader.Write(ack); err != nil {
			return err
		}
	}
}

func (files partitionFiles) lead(client *rawConn, followers []*rawConn) error {
	ack := encodeResponse(&kmsg.ProduceResponse{Version: 12, Topics: []kmsg.ProduceResponseTopic{
		{Topic: floor, Partitions: make([]kmsg.ProduceResponseTopicPartition, len(files))},
	}})
	var copied, acks []byte
	for {
		copied, acks = append(copied[:0], 0, 0, 0, 0, 0xff, 0xff), acks[:0] // These are room for the size, and replicaKey.
		for len(acks) == 0 || client.in.Buffered() > 0 {
			frame, err := client.readFrame()
			if err != nil {
				return err
			}
			if err := files.store(frame); err != nil {
				return err
			}
			copied, acks = append(copied, frame...), append(acks, ack...)
		}

		binary.BigEndian.PutUint32(copied, uint32(len(copied)-4))
		for _, follower := range followers {
			if _, err := follower.Write(copied); err != nil {
				return err
			}
		}
		for _, follower := range followers {
			if _, err := follower.readFrame(); err != nil {
				return err
			}
		}
		if _, err := client.Write(acks); err != nil {
			return err
		}
	}
}
