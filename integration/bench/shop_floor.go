package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has the floor of the shop rows. It makes the exchanges that the load needs, each over TLS, and the writes to the
// partitions' files. It has no login, ACL, fetch session, group or commit, and neither decompresses nor encodes anything.
//
// A frame is its size, a key and a list of batches. A batch is the record's number, its partition, and filling.

const (
	shopBatchSize = 200                   // This is about the size of a batch of one of the row's records, with lz4.
	shopLinger    = 10 * time.Millisecond // This is franz-go's default.
	shopMembers   = shopGroups * membersPerGroup
	// shopQueue is how many batches may wait for a connection. It is seconds' worth.
	shopQueue = 4096
)

type shopBatch []byte

func (b shopBatch) number() uint64 { return binary.BigEndian.Uint64(b) }
func (b shopBatch) partition() int { return int(binary.BigEndian.Uint32(b[8:])) }

func shopFrame(key kmsg.Key, body []byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(2+len(body)))
	return append(binary.BigEndian.AppendUint16(frame, uint16(key)), body...)
}

// shopFrameOf makes a frame of one batch and all that wait behind it.
func shopFrameOf(key kmsg.Key, first []byte, waiting chan []byte) []byte {
	for len(waiting) > 0 {
		first = append(first, <-waiting...)
	}
	return shopFrame(key, first)
}

// shopNode is one of the floor's three processes.
type shopNode struct {
	floorNode
	peerTLS *tls.Config
	logs    [shopPartitions]*os.File
	// committed has the batches that each member of each group has yet to fetch.
	committed [shopMembers]chan []byte
}

func serveShop(n floorNode) error {
	certificate, err := tls.LoadX509KeyPair(n.keyStore, n.keyStore)
	if err != nil {
		return err
	}
	node := &shopNode{floorNode: n, peerTLS: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: brokerHost}}
	node.peerTLS.RootCAs.AddCert(certificate.Leaf)
	for i := range node.logs {
		node.logs[i], err = os.Create(filepath.Join(n.dir, fmt.Sprint(i)))
		if err != nil {
			return err
		}
	}
	for i := range node.committed {
		node.committed[i] = make(chan []byte, shopQueue)
	}

	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	return n.accept(func(c net.Conn, _ string) error { return node.serve(acceptedConn(tls.Server(c, config))) })
}

func (n *shopNode) serve(w *rawConn) error {
	var followers []*rawConn
	for {
		frame, err := w.readFrame()
		if err != nil {
			return err
		}

		key, body, reply := requestKey(frame), frame[2:], zeroAck()
		switch key {
		case kmsg.Fetch:
			queue := n.committed[body[0]]
			reply = shopFrameOf(kmsg.Fetch, <-queue, queue)
		case replicaKey:
			err = n.store(body)
		default:
			if followers == nil {
				followers, err = dialAll(context.Background(), topic{leaders: n.peers, tls: n.peerTLS})
			}
			err = errors.Join(err, n.store(body), n.commit(body, followers))
		}
		if _, writeErr := w.Write(reply); err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
	}
}

// store appends each batch to its partition's file, with its CRC over its last bytes.
func (n *shopNode) store(batches []byte) error {
	table := crc32.MakeTable(crc32.Castagnoli)
	for b := range slices.Chunk(batches, shopBatchSize) {
		binary.BigEndian.PutUint32(b[shopBatchSize-4:], crc32.Checksum(b, table))
		if _, err := n.logs[shopBatch(b).partition()].Write(b); err != nil {
			return err
		}
	}
	return nil
}

// commit has both followers store the batches, and then gives each batch to one member of each group.
func (n *shopNode) commit(batches []byte, followers []*rawConn) error {
	frame := shopFrame(replicaKey, batches)
	for _, follower := range followers {
		if _, err := follower.Write(frame); err != nil {
			return err
		}
	}
	for _, follower := range followers {
		if _, err := follower.readFrame(); err != nil {
			return err
		}
	}

	for b := range slices.Chunk(batches, shopBatchSize) {
		for group := range shopGroups {
			n.committed[group*membersPerGroup+shopBatch(b).partition()%membersPerGroup] <- slices.Clone(b)
		}
	}
	return nil
}

// dialAll connects to each leader of a topic.
func dialAll(ctx context.Context, top topic) (conns []*rawConn, err error) {
	for p := range top.leaders {
		w, err := top.dial(ctx, p)
		if err != nil {
			return nil, err
		}
		conns = append(conns, w)
	}
	return conns, nil
}

// floor runs the shop's load against the floor. Each producer and each member has a connection to every node.
func (r shopRate) floor(ctx context.Context, t *trial) (figures, error) {
	ctx, stop := context.WithCancelCause(ctx) // Its end closes the connections.
	defer stop(nil)
	top := t.floorTopic()
	top.tls = t.clientTLS
	var conns []*rawConn
	for range shopProducers + shopMembers {
		toEach, err := dialAll(ctx, top)
		if err != nil {
			return nil, err
		}
		conns = append(conns, toEach...)
	}

	nodes, load := len(top.leaders), &shopLoad{interval: r.interval(t), start: time.Now()}
	lingering := make([]chan []byte, shopProducers*nodes)
	for i := range lingering {
		lingering[i] = make(chan []byte, shopQueue)
	}

	t.window *= shopWindows
	return t.timed(ctx, func(m *meter) error {
		_ = inParallel(len(conns)+1, func(i int) error { // The first error is the cause of ctx.
			switch {
			case i < len(lingering):
				stop(load.sendToFloor(ctx, conns[i], lingering[i], m))
			case i < len(conns):
				stop(load.fetchFromFloor(conns[i], (i-len(lingering))/nodes, m))
			default:
				stop(load.feedFloor(ctx, lingering, m))
			}
			return nil
		})
		if err := context.Cause(ctx); !errors.Is(err, errStopped) {
			return err
		}
		return nil
	})
}

// feedFloor gives each record, when it is due, to its producer's queue for the leader of a random partition.
func (load *shopLoad) feedFloor(ctx context.Context, lingering []chan []byte, m *meter) error {
	nodes := len(lingering) / shopProducers
	for number := uint64(0); !m.stop.Load() && ctx.Err() == nil; number++ {
		b, partition := make([]byte, shopBatchSize), rand.IntN(shopPartitions)
		binary.BigEndian.PutUint64(b, number)
		binary.BigEndian.PutUint32(b[8:], uint32(partition))
		sleepUntil(load.due(number))
		select {
		case lingering[int(number%shopProducers)*nodes+partition%nodes] <- b:
		case <-ctx.Done():
		}
	}
	return errStopped
}

// sendToFloor sends all that has come within the linger of a first batch, as a stock producer does.
func (load *shopLoad) sendToFloor(ctx context.Context, w *rawConn, lingering chan []byte, m *meter) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case first := <-lingering:
			time.Sleep(time.Until(load.due(shopBatch(first).number()).Add(shopLinger)))
			frame := shopFrameOf(kmsg.Produce, first, lingering)
			if err := w.exchange(frame); err != nil {
				return err
			}
			m.done.Add(int64(len(frame) / shopBatchSize))
		}
	}
}

func (load *shopLoad) fetchFromFloor(w *rawConn, member int, m *meter) error {
	request := shopFrame(kmsg.Fetch, []byte{byte(member)})
	for {
		if _, err := w.Write(request); err != nil {
			return err
		}
		frame, err := w.readFrame()
		if err != nil {
			return err
		}
		for b := range slices.Chunk(frame[2:], shopBatchSize) {
			m.addLatency(time.Since(load.due(shopBatch(b).number())))
		}
	}
}
