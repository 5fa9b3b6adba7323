package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/tcp"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The floor is a process that does only what no broker can avoid, such as to read a request, take its CRC and write it to a file.
// The same client measures it, so it shows how much of a broker's CPU time is the machine's own cost.
// This file has the floor of plain producing and consuming. The others are beside their rows.

// floorRow is the floor of one row.
type floorRow struct {
	serve   func(floorNode) error // It runs in each of the floor's processes, until the benchmark kills them. It is nil if there are none.
	measure measureFunc           // It runs the row's load against them.
}

// floorNamed returns the row's floor or checkingFloor.
func (r row) floorNamed(name string) floorRow {
	if name == checkingFloor {
		return r.withCRC
	}
	return r.floor
}

// floorNode is what one of the floor's processes has.
type floorNode struct {
	listener net.Listener
	dir      string   // It is on the same medium as the brokers' logs.
	peers    []string // They are the addresses of the other nodes.
	keyStore string
}

func serveFloor(o *options) error {
	rows, err := selectRows(o.rows)
	if err != nil {
		return err
	}
	if len(rows) != 1 || rows[0].floorNamed(o.floorName).serve == nil {
		return errors.New("-floor needs -rows to name one row that has a floor")
	}
	l, err := tcp.Listen(o.floor)
	if err != nil {
		return err
	}
	node := floorNode{l, o.tmpfs, strings.Fields(o.floorPeers), filepath.Join(o.disk, keyStoreName)}
	return rows[0].floorNamed(o.floorName).serve(node)
}

// accept runs serve for each connection, with a path of its own for a file.
func (n floorNode) accept(serve func(c net.Conn, path string) error) error {
	for {
		c, err := n.listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer c.Close()
			if err := serve(c, filepath.Join(n.dir, c.RemoteAddr().String())); !errors.Is(err, io.EOF) {
				log.Print(err)
			}
		}()
	}
}

// acceptedConn reads frames at the floor's end of a connection.
func acceptedConn(c net.Conn) *rawConn { return &rawConn{Conn: c, in: bufio.NewReaderSize(c, 128<<10)} }

func requestKey(frame []byte) kmsg.Key { return kmsg.Key(binary.BigEndian.Uint16(frame)) }

// zeroAck is a response of zeros, which nextAck reads as "no error".
func zeroAck() []byte {
	ack := make([]byte, 64)
	binary.BigEndian.PutUint32(ack, uint32(len(ack)-4))
	return ack
}

func encodeResponse(resp kmsg.Response) []byte {
	frame := resp.AppendTo(make([]byte, 4+replyHeader))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// sendFunc sends fetchBytes of a file, from a position.
type sendFunc func(file vfs.File, position int64) error

// logFloor gives each connection a file of its own.
type logFloor struct {
	tls bool // Without it, the floor sends with sendfile.
	// gathers is for small requests. All that have arrived take one read of the socket, and their responses one write.
	gathers bool
	// retention is the size at which a file starts anew.
	retention int64
}

// floorRetention spreads what the brokers' topics keep over the floor's files.
func (s shape) floorRetention() int64 {
	return (segmentBytes + retentionBytes) * partitionCount / int64(s.connections)
}

func (f logFloor) serve(n floorNode) error {
	certificate, err := tls.LoadX509KeyPair(n.keyStore, n.keyStore)
	if err != nil {
		return err
	}
	return n.accept(func(c net.Conn, path string) error {
		if f.gathers || f.tls {
			gathering := gatheringConn{c, bufio.NewWriterSize(c, floorPieceSize)}
			c = bufferedConn{gathering, bufio.NewReaderSize(gathering, 128<<10)}
		}
		if f.tls {
			return f.loopOverTLS(c, path, certificate)
		}
		return f.loop(c, path, func(file vfs.File, position int64) error { return file.SendTo(c, position, fetchBytes) })
	})
}

// bufferedConn reads through a buffer.
type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// gatheringConn holds back what is written until the next read, so that many responses or TLS records share a system call.
type gatheringConn struct {
	net.Conn
	out *bufio.Writer
}

func (c gatheringConn) Write(p []byte) (int, error) { return c.out.Write(p) }

func (c gatheringConn) Read(p []byte) (int, error) {
	if err := c.out.Flush(); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// floorPieceSize stays in the processor's cache.
const floorPieceSize = 256 << 10

// loopOverTLS reads, encrypts and writes a file in pieces.
func (f logFloor) loopOverTLS(c net.Conn, path string, certificate tls.Certificate) error {
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, DynamicRecordSizingDisabled: true}
	encrypted := tls.Server(c, config)
	piece := make([]byte, floorPieceSize)
	return f.loop(encrypted, path, func(file vfs.File, position int64) error {
		_, err := io.CopyBuffer(encrypted, io.NewSectionReader(file, position, fetchBytes), piece)
		return err
	})
}

// loop stores and acknowledges every request, until the first Fetch turns the connection over to floorSend.
func (f logFloor) loop(c net.Conn, path string, send sendFunc) error {
	buffer, table, ack := make([]byte, 2<<20), crc32.MakeTable(crc32.Castagnoli), zeroAck()
	file, err := vfs.OS().Create(path)
	var position int64
	for err == nil {
		if _, err := io.ReadFull(c, buffer[:4]); err != nil {
			return err
		}
		frame := buffer[:binary.BigEndian.Uint32(buffer)]
		if _, err := io.ReadFull(c, frame); err != nil {
			return err
		}
		if requestKey(frame) == kmsg.Fetch {
			return floorSend(c, file, len(frame)+4, send)
		}

		// The CRC goes into the response, so that the compiler cannot leave it out.
		binary.BigEndian.PutUint32(ack[len(ack)-4:], crc32.Checksum(frame, table))
		if position > f.retention {
			position = 0
			err = file.Truncate(0)
		}
		_, writeErr := file.WriteAt(frame, position)
		_, ackErr := c.Write(ack)
		position += int64(len(frame))
		err = errors.Join(err, writeErr, ackErr)
	}
	return err
}

// floorSend answers every request with the next fetchBytes of a file.
func floorSend(c net.Conn, file vfs.File, requestSize int, send sendFunc) error {
	const size = backlogBytes / partitionCount
	data := randomBytes(fetchBytes)
	binary.BigEndian.PutUint32(data, fetchBytes-4)
	for at := int64(0); at < size; at += fetchBytes {
		if _, err := file.WriteAt(data, at); err != nil {
			return err
		}
	}

	for at := int64(0); ; at = (at + fetchBytes) % size {
		if err := send(file, at); err != nil {
			return err
		}
		if _, err := io.ReadFull(c, data[:requestSize]); err != nil {
			return err
		}
	}
}

// measureFloor starts this same program with -floor, once for each of the row's nodes, and runs the row's load against it.
func measureFloor(ctx context.Context, o *options, r row, name string) (figures, error) {
	r.floor = r.floorNamed(name)
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	if r.floor.serve == nil {
		return r.floor.measure(ctx, &trial{system: &system{name: floor, options: o}})
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}

	dir := o.tmpfs
	if r.onDisk {
		dir = o.disk
	}
	c, err := process.Network{Host: brokerHost}.Allocate(dir, r.nodes)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	for i, n := range c.Nodes {
		if err := os.Mkdir(n.DataDir, 0o750); err != nil {
			return nil, err
		}
		peers := strings.Join(slices.Delete(c.Addrs(), i, i+1), " ")
		n.Command = []string{
			self, "-floor", n.Addr, "-floor-name", name, "-floor-peers", peers, "-rows", r.name, "-tmpfs", n.DataDir, "-disk", o.disk,
		}
		n.Probe = func(ctx context.Context) error { return accepts(ctx, n.Addr) }
	}
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	return r.floor.measure(ctx, &trial{system: &system{name: floor, options: o}, cluster: &cluster{Cluster: c}, window: o.window})
}

func accepts(ctx context.Context, addr string) error {
	w, err := dial(ctx, addr)
	if err == nil {
		w.close()
	}
	return err
}

// floorTopic has one partition on each of the floor's nodes.
func (t *trial) floorTopic() topic { return topic{name: floor, leaders: t.Addrs()} }

// floor is the floor of a row that produces in this shape.
func (s shape) floor() floorRow {
	const largeRequest = 128 << 10
	return floorRow{logFloor{tls: s.tls, gathers: s.records*s.size < largeRequest, retention: s.floorRetention()}.serve, s.produceFloor}
}

func (s shape) produceFloor(ctx context.Context, t *trial) (figures, error) {
	top := t.floorTopic()
	if s.tls {
		top.tls = t.clientTLS
	}
	f, _, err := s.produceTimed(ctx, t, top)
	return f, err
}

// exchange sends a request and reads the response, without a look at it.
func (w *rawConn) exchange(request []byte) error {
	_, err := w.Write(request)
	if err == nil {
		_, err = w.readFrame()
	}
	return err
}

func consumeFloor(overTLS bool) measureFunc {
	return func(ctx context.Context, t *trial) (figures, error) {
		top := t.floorTopic()
		if overTLS {
			top.tls = t.clientTLS
		}
		request := encode(fetchRequest(floor, 0, 0, fetchBytes))
		conns := make([]*rawConn, partitionCount)
		for i := range conns {
			var err error
			conns[i], err = top.dial(ctx, 0)
			if err != nil {
				return nil, err
			}
			defer conns[i].close()
			if err := conns[i].exchange(request); err != nil { // The first one fills the file, and is not measured.
				return nil, err
			}
		}

		// A response counts for as many records as would fit it in the real row.
		b := shape{records: 64, size: 1000}.batch()
		perFetch := int64(fetchBytes/len(b)) * int64(b.Count())
		return t.timed(ctx, func(m *meter) error {
			return inParallel(len(conns), func(i int) (err error) {
				for err == nil && !m.stop.Load() {
					err = conns[i].exchange(request)
					m.done.Add(perFetch)
				}
				return err
			})
		})
	}
}
