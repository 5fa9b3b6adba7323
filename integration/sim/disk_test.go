//go:build synctests

package sim

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// These helpers look into a node's files and not through its API, so a scenario can tell when a record has reached a replica although
// it is not committed yet.

// currentDisk is a copy of the node's files, so that looking triggers no fault.
func (n *node) currentDisk() *vfs.Mem {
	if p := n.running(); p != nil {
		return p.disk.Clone(vfs.Kill())
	}
	<-n.process.Load().dead
	return n.disk.Clone(vfs.Kill())
}

func logDir(p partition) string { return path.Join(dataDir, p.String()) }

func segmentsOn(disk vfs.FS, p partition) (paths []string, err error) {
	entries, err := disk.ReadDir(logDir(p))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name, ".log") {
			paths = append(paths, path.Join(logDir(p), e.Name))
		}
	}
	return paths, err
}

func (n *node) segments(p partition) []string {
	n.c.t.Helper()
	paths, err := segmentsOn(n.currentDisk(), p)
	n.c.must("list segments", err)
	return paths
}

// allSegments lists the segments of a node that is down, if they hold a record.
func (n *node) allSegments() (paths []string) {
	dirs, _ := n.disk.ReadDir(dataDir) // a new disk has none
	for _, dir := range dirs {
		files, _ := n.disk.ReadDir(path.Join(dataDir, dir.Name)) // nor has a plain file
		for _, file := range files {
			name := path.Join(dataDir, dir.Name, file.Name)
			if size, _ := n.disk.Size(name); strings.HasSuffix(name, ".log") && size > batch.HeaderSize+2 {
				paths = append(paths, name)
			}
		}
	}
	return paths
}

// stored returns the batches in the node's files, committed or not. A partial
// or damaged batch is an error.
func (n *node) stored(p partition) (batches []batch.Batch, err error) {
	disk := n.currentDisk()
	paths, err := segmentsOn(disk, p)
	if err != nil {
		return nil, err
	}
	for _, name := range paths {
		data, err := vfs.ReadFile(disk, name)
		for err == nil && len(data) > 0 {
			var b batch.Batch
			b, data, err = batch.Next(data)
			if err == nil {
				batches, err = append(batches, b), b.CheckCRC()
			}
		}
		if err != nil {
			return batches, fmt.Errorf("%s on %v: %w", name, n, err)
		}
	}
	return batches, nil
}

func (n *node) mustStored(p partition) []batch.Batch {
	n.c.t.Helper()
	batches, err := n.stored(p)
	n.c.must("read the log's files", err)
	return batches
}

// holds reports whether the first record of o is in the node's files.
func (n *node) holds(o *outgoing) bool {
	n.c.t.Helper()
	found := false
	for _, b := range n.mustStored(o.to) {
		n.c.must("read a batch", b.Each(func(r batch.Record) error {
			found = found || bytes.HasSuffix(r.Headers, []byte(o.writes[0].ID))
			return nil
		}))
	}
	return found
}

func (n *node) awaitHolds(o *outgoing) {
	n.c.t.Helper()
	n.c.eventually(n.name+" stores "+o.writes[0].ID, func() error { return unless(n.holds(o), "it does not") })
}

func sameBatches(a, b []batch.Batch) bool {
	return slices.EqualFunc(a, b, func(x, y batch.Batch) bool { return bytes.Equal(x, y) })
}

// bounds returns what the node tells consumers.
func (n *node) bounds(p partition) (highWatermark, lastStable int64) {
	n.c.t.Helper()
	n.c.eventually(fmt.Sprintf("%v serves %v", n, p), func() error {
		data, err := n.fetch(p, 0, readUncommitted)
		if err == nil {
			highWatermark, lastStable = data.HighWatermark, data.LastStableOffset
		}
		return err
	})
	return highWatermark, lastStable
}

func (n *node) expectWatermark(p partition, want int64) {
	n.c.t.Helper()
	got, _ := n.bounds(p)
	n.c.expect(got == want, "%v has the high watermark %d for %v, want %d", n, got, p, want)
}

// awaitStable waits until at least that much is committed and no transaction is open.
func (n *node) awaitStable(p partition, atLeast int64) (end int64) {
	n.c.t.Helper()
	n.c.eventually(fmt.Sprintf("%v is stable on %v", p, n), func() error {
		highWatermark, lastStable := n.bounds(p)
		end = highWatermark
		return unless(end >= atLeast && lastStable == end, "the high watermark is %d and the last stable offset %d", end, lastStable)
	})
	return end
}
