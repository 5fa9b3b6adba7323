//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The position of a batch's leader epoch. Past the checkpoint, nothing says what it should be.
const leaderEpochFrom, leaderEpochTo = 12, 16

// flip is a bit that was flipped in the batch that begins at an offset.
type flip struct {
	partition partition
	offset    int64
}

// flippedBits kills a node and flips a bit in several of its logs, and in files beside them. Once the node is back, a
// reader that checks no CRC asks it for those very batches, ahead of the scrub.
func (p planner) flippedBits() fault {
	seed := p.Uint64()
	var flips []flip
	return p.timed(fmt.Sprintf("n%d: kill, and flipped bits", p.loser+1), func(w *mixedLoad) {
		n, random := w.nodes[p.loser], rand.New(rand.NewPCG(seed, 0))
		n.kill()
		<-n.process.Load().dead
		w.damaged, flips = true, nil
		for _, target := range slices.Concat(w.plain, w.keyed, w.trimmed) {
			if offset, ok := n.flipInBatch(target, random); ok {
				flips = append(flips, flip{target, offset})
			}
			n.flipInDerivedFile(target, random)
		}
	}, func(w *mixedLoad) {
		n := w.nodes[p.loser]
		n.start()
		for _, f := range flips {
			name := w.clientName("rereader")
			w.wg.Go(func() { n.reread(name, f) })
		}
	})
}

// filesOf lists the files of a node that is down that are not empty and have one of the extensions.
func (n *node) filesOf(p partition, extensions ...string) (names []string) {
	entries, _ := n.disk.ReadDir(logDir(p)) // a replica that has no records has no directory
	for _, e := range entries {
		name := path.Join(logDir(p), e.Name)
		if size, _ := n.disk.Size(name); size > 0 && slices.Contains(extensions, path.Ext(name)) {
			names = append(names, name)
		}
	}
	return names
}

func (n *node) flipAt(name string, data []byte, position int, random *rand.Rand) {
	n.c.logf("flip a bit at byte %d of %s on %v", position, name, n)
	data[position] ^= 1 << random.IntN(8)
	n.c.must("flip a bit", vfs.WriteFile(n.disk, name, data))
}

// flipInBatch picks any byte of a batch, and half of the time its last, which is part of a record's ID.
func (n *node) flipInBatch(p partition, random *rand.Rand) (offset int64, ok bool) {
	names := n.filesOf(p, ".log")
	if len(names) == 0 {
		return 0, false
	}
	name := names[random.IntN(len(names))]
	data, err := vfs.ReadFile(n.disk, name)
	n.c.must("read a segment", err)
	var starts []int
	for b, rest, err := batch.Next(data); err == nil; b, rest, err = batch.Next(rest) {
		starts = append(starts, len(data)-len(rest)-len(b))
	}
	if len(starts) == 0 {
		return 0, false
	}
	start := starts[random.IntN(len(starts))]
	header := batch.Batch(data[start:])
	offset, within := header.BaseOffset(), random.IntN(header.Size())
	if random.IntN(2) == 0 || leaderEpochFrom <= within && within < leaderEpochTo {
		within = header.Size() - 1
	}
	n.flipAt(name, data, start+within, random)
	return offset, true
}

func (n *node) flipInDerivedFile(p partition, random *rand.Rand) {
	names := n.filesOf(p, ".index", ".txnindex")
	if len(names) == 0 || random.IntN(2) == 0 {
		return
	}
	name := names[random.IntN(len(names))]
	data, err := vfs.ReadFile(n.disk, name)
	n.c.must("read an index", err)
	n.flipAt(name, data, random.IntN(len(data)), random)
}

// reread gives the history the first records that the node serves from a flipped batch on, if it soon serves any.
func (n *node) reread(name string, f flip) {
	const tryFor, every = 3 * time.Second, 20 * time.Millisecond
	for deadline := time.Now().Add(tryFor); time.Now().Before(deadline) && sleep(n.c.ctx, every); {
		if !n.answers() {
			continue
		}
		records, _, err := n.read(f.partition, f.offset, f.offset+1, readUncommitted)
		if err != nil {
			continue
		}
		reader := n.c.history.NewConsumer(name, false)
		for _, r := range records {
			n.c.history.Read(reader, f.partition, r)
		}
		return
	}
}

// With the scrub off, only the read itself can bring the damage to light.
func TestConsumerGetsNoFlippedBit(t *testing.T) {
	flips := map[string]int{"base offset": 7, "length": 11, "leader epoch": 15, "records": batch.HeaderSize + 2}
	for name, position := range flips {
		t.Run(name, func(t *testing.T) {
			simulate(t, settings{"log.scrub.bytes.per.second": "0"}, func(c *cluster, a, b, z *node) {
				p := c.createPartition("t", nil, a, b, z)
				producer := c.newProducer()
				for range 3 {
					producer.write(p, keys(2)...)
				}
				intact := a.mustStored(p)
				time.Sleep(time.Second)
				a.flipInPlace(a.segments(p)[0], len(intact[0])+position)

				_, err := a.fetch(p, intact[1].BaseOffset(), readUncommitted)
				c.expectError("a fetch of the damaged batch", err, kerr.KafkaStorageError)
				c.awaitLeader(p, b, z)
				c.eventually("every replica has the intact log, and serves it", func() (err error) {
					stored, _ := a.stored(p)
					for _, n := range c.nodes {
						err = errors.Join(err, n.servesIntact(p, 6))
					}
					return errors.Join(err, unless(sameBatches(stored, intact), "%v has not", a))
				})
			})
		})
	}
}
