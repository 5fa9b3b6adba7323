package storage

import (
	"bytes"
	"testing"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// sample returns a stopped store with some of everything.
func sample(f *testing.F) *story {
	s := &story{rig: newRig(f)}
	for _, step := range s.steps()[:21] {
		must(f, step())
	}
	s.stop()
	return s
}

func FuzzCheckpoint(f *testing.F) {
	s := sample(f)
	data, err := vfs.ReadFile(s.disk, s.store.checkpoint.path)
	must(f, err)
	f.Add(data)
	f.Add(s.store.checkpoint.records[s.serial])
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, frame(data)} {
			c := checkpoint{records: map[int64][]byte{}}
			if c.load(file) == nil && (c.size > int64(len(file)) || c.live > c.size) {
				t.Fatalf("took %d bytes, %d of them live, from %d", c.size, c.live, len(file))
			}
		}
		if first, _, err := decodeState(data); err == nil {
			record, _ := first.encode(format.Newest)
			second, _, err := decodeState(record)
			must(t, err)
			again, _ := second.encode(format.Newest)
			equal(t, "a record survives a round trip", bytes.Equal(record, again), true)
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add(sample(f).producers.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := decodeSnapshot(encodeSnapshot(data, 1), 2); err == nil {
			t.Fatal("took a snapshot that follows another epoch")
		}
		if ps, err := decodeSnapshot(data, 1); err == nil {
			_, err := decodeSnapshot(encodeSnapshot(ps.encode(), 1), 1)
			must(t, err)
		}
		if first, err := decodeProducers(data); err == nil {
			second, err := decodeProducers(first.encode())
			must(t, err)
			alike(t, "round trip", second.encode(), first.encode())
		}
	})
}

func FuzzSmallFiles(f *testing.F) {
	f.Add(Identity{ClusterID: "c", NodeID: 1, FormatLevel: 1}.encode())
	f.Add(encodeMetadata([16]byte{1}))
	f.Add(encodeCleanMarker(7, 12))
	f.Add([]byte("orders-eu-12"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id, err := parseIdentity(data); err == nil {
			alike(t, "identity", id.encode(), data)
		}
		if id, ok := parseMetadata(data); ok {
			alike(t, "metadata", encodeMetadata(id), data)
		}
		if epoch := parseCleanMarker(data, 12); epoch != -1 {
			equal(t, "clean marker for another checkpoint", parseCleanMarker(data, 13), -1)
		}
		if _, isLog := parseLogName(string(data)); isLog {
			_, discarded := parseDiscardedName(string(data))
			equal(t, "a log's name is taken for a discarded one", discarded, false)
		}
	})
}

// Whatever bytes lie past the checkpoint, the log opens, and serves only good batches.
func FuzzTail(f *testing.F) {
	s := sample(f)
	last := s.active()
	f.Add([]byte(at(last.end, 1, record("k", "v"))))
	f.Add(make([]byte, 100))
	f.Fuzz(func(t *testing.T, data []byte) {
		disk := s.disk.Clone(vfs.Kill())
		old, err := vfs.ReadFile(disk, last.file.path)
		must(t, err)
		must(t, vfs.WriteFile(disk, last.file.path, append(old, data...)))
		r := (&rig{t: t, broker: s.broker, topic: s.topic}).on(disk)
		r.fill(1)
		r.scrub()
		equal(t, "damage", r.Damage(), nil)
		equal(t, "nothing is lost", len(r.batches()) > len(s.model.history), true)
	})
}

// Whatever an index holds, the answers are those of the log.
func FuzzIndex(f *testing.F) {
	s := sample(f)
	f.Add(make([]byte, 3*rowSize))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := (&rig{t: t, broker: s.broker, topic: s.topic}).on(s.disk.Clone(vfs.Kill()))
		must(t, vfs.WriteFile(r.disk, r.path(0, indexSuffix), data))
		must(t, vfs.WriteFile(r.disk, r.path(0, abortSuffix), data))
		s.model.check(r)
	})
}
