package main

import (
	"context"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/internal/tcp"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	storeDelay = 30 * time.Millisecond
	// coldPasses is how often the backlog is read for one figure. A pass takes about a second, and passes differ by a third.
	coldPasses = 4
)

// coldBacklog is a partition that only the bucket has, on the trial's broker.
type coldBacklog struct {
	*trial
	store *minio.Server
	top   topic
	end   int64
}

func readTiered(ctx context.Context, t *trial) (figures, error) {
	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	top, acked, err := t.fillBucket(ctx, 1, store.Settings())
	if err != nil {
		return nil, err
	}
	b := coldBacklog{t, store, top, acked[0]}
	f, err := b.compareWithGets(ctx, "http://"+store.Addr)
	if err == nil {
		err = b.addLatencies(ctx, f)
	}
	if err != nil {
		return nil, err
	}

	far, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer far.Close()
	go delayRequests(ctx, far, store.Addr)
	slow, err := b.compareWithGets(ctx, "http://"+far.Addr().String())
	f[overSlowGets] = slow[overGets]
	return f, err
}

// delayRequests relays connections to the store until l is closed, and holds back whatever is sent there by storeDelay. Distance takes
// no CPU, so the responses go from socket to socket in the kernel.
func delayRequests(ctx context.Context, l net.Listener, store string) {
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := minio.DialLoopback(ctx, store)
		if err != nil {
			return // The client reports that it was hung up on.
		}
		defer server.Close()
		go func() {
			defer client.Close()
			_, _ = io.Copy(client, server)
		}()
		for request := make([]byte, 64<<10); err == nil; {
			var n int
			n, err = client.Read(request)
			if err == nil && retry.Sleep(ctx, nil, storeDelay) {
				_, err = server.Write(request[:n])
			}
		}
	}
	for client, err := l.Accept(); err == nil; client, err = l.Accept() {
		go relay(client)
	}
}

// restartWith also empties the broker's cache.
func (b coldBacklog) restartWith(ctx context.Context, endpoint string) error {
	const setting = "remote.s3.endpoint="
	n := b.Nodes[0]
	n.Command[slices.IndexFunc(n.Command, func(arg string) bool { return strings.HasPrefix(arg, setting) })] = setting + endpoint
	if err := n.Terminate(ctx); err != nil {
		return err
	}
	return n.Start(ctx)
}

// compareWithGets reads the backlog by plain GETs and through the broker in turn, and then through a bare relay. The broker is
// restarted before each of its passes, so that each begins with an empty cache and no read-ahead.
func (b coldBacklog) compareWithGets(ctx context.Context, endpoint string) (figures, error) {
	client, err := b.store.Open(map[string]string{"remote.s3.endpoint": endpoint})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	keys, err := listObjects(ctx, client, "")
	if err != nil {
		return nil, err
	}

	var plain, through, brokerCPU time.Duration
	for range coldPasses {
		if err := b.restartWith(ctx, endpoint); err != nil {
			return nil, err
		}
		start := time.Now()
		if err := discardObjects(ctx, client, keys); err != nil {
			return nil, err
		}
		plain += time.Since(start)

		took, used, err := b.measureWindow(ctx, func() error { return b.top.verify(ctx, []int64{b.end}) })
		if err != nil {
			return nil, err
		}
		through, brokerCPU = through+took, brokerCPU+used
	}

	start := time.Now()
	err = relayObjects(ctx, client, keys)
	records := float64(coldPasses * b.end)
	return figures{
		readRate: records / through.Seconds(), overGets: plain.Seconds() / through.Seconds(), readCPU: micros(brokerCPU) / records,
		relayOverGets: plain.Seconds() / coldPasses / time.Since(start).Seconds(),
	}, err
}

// addLatencies runs the row latency alone, beside a consumer of the backlog, and beside plain GETs, in which the broker has no part.
func (b coldBacklog) addLatencies(ctx context.Context, f figures) error {
	client, err := b.store.Open(nil)
	if err != nil {
		return err
	}
	defer client.Close()
	keys, err := listObjects(ctx, client, "")
	if err != nil {
		return err
	}
	alone, err := latency(ctx, b.trial)
	if err != nil {
		return err
	}
	consumer, err := b.p99Beside(ctx, func(m *meter) error {
		return b.top.reread(ctx, 0, b.end, m, func() error { return nil }, batch.Batch.CheckCRC)
	})
	if err != nil {
		return err
	}
	gets, err := b.p99Beside(ctx, func(m *meter) (err error) {
		for i := 0; err == nil && !m.stop.Load(); i++ {
			err = copyObject(ctx, io.Discard, client, keys[i%len(keys)])
		}
		return err
	})
	f[p99], f[overAlone], f[besideGets] = consumer, consumer/alone[p99], gets/alone[p99]
	return err
}

// p99Beside runs the row latency beside a load, which ends when it sees m.stop.
func (t *trial) p99Beside(ctx context.Context, load func(m *meter) error) (float64, error) {
	var m meter
	var beside figures
	err := inParallel(2, func(task int) (err error) {
		if task == 0 {
			return load(&m)
		}
		defer m.stop.Store(true)
		beside, err = latency(ctx, t)
		return err
	})
	return beside[p99], err
}

// discardObjects sends one GET after another, each for a whole object.
func discardObjects(ctx context.Context, store objectstore.Store, keys []string) error {
	for _, key := range keys {
		if err := copyObject(ctx, io.Discard, store, key); err != nil {
			return err
		}
	}
	return nil
}

// relayObjects is the least that a broker and its consumer do. Each takes the CRC of every byte, and one sends it to the other.
// There are two such pairs, so that the cores are as full as they can be.
func relayObjects(ctx context.Context, store objectstore.Store, keys []string) error {
	const pairs = 2
	l, err := tcp.Listen(brokerHost + ":0")
	if err != nil {
		return err
	}
	defer l.Close()
	checksum := func() io.Writer { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }
	consumers := make([]*rawConn, pairs)
	for i := range consumers {
		consumers[i], err = dial(ctx, l.Addr().String())
		if err != nil {
			return err
		}
		defer consumers[i].close()
	}
	return inParallel(2*pairs, func(task int) error {
		if task >= pairs {
			return copyInPieces(checksum(), consumers[task-pairs])
		}
		consumer, err := l.Accept()
		if err != nil {
			return err
		}
		defer consumer.Close()
		for i := task; i < len(keys) && err == nil; i += pairs {
			err = copyObject(ctx, io.MultiWriter(checksum(), consumer), store, keys[i])
		}
		return err
	})
}

// listObjects returns the keys of all objects with records below dir.
func listObjects(ctx context.Context, store objectstore.Store, dir string) (keys []string, err error) {
	var names []string
	if err := store.List(ctx, dir, func(name string) { names = append(names, name) }); err != nil {
		return nil, err
	}
	for _, name := range names {
		if strings.HasSuffix(name, ".log") {
			keys = append(keys, dir+name)
		}
		if strings.HasSuffix(name, "/") {
			deeper, err := listObjects(ctx, store, dir+name)
			if err != nil {
				return nil, err
			}
			keys = append(keys, deeper...)
		}
	}
	return keys, nil
}

func copyObject(ctx context.Context, to io.Writer, store objectstore.Store, key string) error {
	body, err := store.Get(ctx, key, 0, objectstore.Whole)
	if err != nil {
		return err
	}
	defer body.Close()
	return copyInPieces(to, body)
}

// copyInPieces hides ReadFrom and WriteTo, which would copy 8 or 32 KiB at a time.
func copyInPieces(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10))
	return err
}
