package main

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/tcp"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The floor is a process that does only what no broker can avoid: it reads a request, takes its CRC and writes it to a file, or sends
// a part of a file. The same client measures it, so it shows how much of a broker's CPU time is the machine's own cost.

// serveFloor gives each connection a file of its own. It runs until its parent kills it.
func serveFloor(addr, dir string) error {
	l, err := tcp.Listen(addr)
	if err != nil {
		return err
	}
	for {
		c, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer c.Close()
			if err := floorLoop(c, filepath.Join(dir, c.RemoteAddr().String())); !errors.Is(err, io.EOF) {
				log.Print(err)
			}
		}()
	}
}

// floorLoop stores and acknowledges every request, until the first Fetch turns the connection over to floorSend.
func floorLoop(c net.Conn, path string) error {
	buffer, table := make([]byte, 2<<20), crc32.MakeTable(crc32.Castagnoli)
	// The response is zeros, which the client reads as "no error" wherever it looks for the code.
	ack := make([]byte, 64)
	binary.BigEndian.PutUint32(ack, uint32(len(ack)-4))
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
		if kmsg.Key(binary.BigEndian.Uint16(frame)) == kmsg.Fetch {
			return floorSend(c, file, len(frame)+4)
		}

		// The CRC goes into the response, so that the compiler cannot leave it out.
		binary.BigEndian.PutUint32(ack[len(ack)-4:], crc32.Checksum(frame, table))
		if position > segmentBytes+retentionBytes {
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
func floorSend(c net.Conn, file vfs.File, requestSize int) error {
	const size = backlogBytes / partitionCount
	data := randomBytes(fetchBytes)
	binary.BigEndian.PutUint32(data, fetchBytes-4)
	for at := int64(0); at < size; at += fetchBytes {
		if _, err := file.WriteAt(data, at); err != nil {
			return err
		}
	}

	for at := int64(0); ; at = (at + fetchBytes) % size {
		if err := file.SendTo(c, at, fetchBytes); err != nil {
			return err
		}
		if _, err := io.ReadFull(c, data[:requestSize]); err != nil {
			return err
		}
	}
}

// measureFloor starts this same program with -floor, and runs the row's load against it.
func measureFloor(ctx context.Context, o *options, r row) (figures, error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}

	c, err := process.Allocate(o.tmpfs, 1)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	n := c.Nodes[0]
	n.Command = []string{self, "-floor", n.Addr, "-tmpfs", c.Dir}
	n.Probe = func(ctx context.Context) error { return accepts(ctx, n.Addr) }
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	return r.floor(ctx, &trial{cluster: &cluster{Cluster: c}, window: o.window})
}

func accepts(ctx context.Context, addr string) error {
	w, err := dial(ctx, addr)
	if err == nil {
		w.close()
	}
	return err
}

func (s shape) produceFloor(ctx context.Context, t *trial) (figures, error) {
	f, _, err := s.produceTimed(ctx, t, topic{name: floor, leaders: t.Addrs()})
	return f, err
}

func consumeFloor(ctx context.Context, t *trial) (figures, error) {
	request := encode(fetchRequest(floor, 0, 0, fetchBytes))
	conns := make([]*rawConn, partitionCount)
	exchange := func(w *rawConn) error {
		_, err := w.Write(request)
		if err == nil {
			_, err = w.readFrame()
		}
		return err
	}
	for i := range conns {
		var err error
		conns[i], err = dial(ctx, t.Nodes[0].Addr)
		if err != nil {
			return nil, err
		}
		defer conns[i].close()
		if err := exchange(conns[i]); err != nil { // The first one fills the file, and is not measured.
			return nil, err
		}
	}

	// A response counts for as many records as would fit it in the real row.
	b := shape{records: 64, size: 1000}.batch()
	perFetch := int64(fetchBytes/len(b)) * int64(b.Count())
	return t.timed(ctx, func(m *meter) error {
		return inParallel(len(conns), func(i int) (err error) {
			for err == nil && !m.stop.Load() {
				err = exchange(conns[i])
				m.done.Add(perFetch)
			}
			return err
		})
	})
}
