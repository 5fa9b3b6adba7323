package storage

import (
	"testing"

	"github.com/klamm-mq/klamm/storage/segment"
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

// Whatever bytes lie past the checkpoint, the log opens, and serves only good batches.
func FuzzTail(f *testing.F) {
	s := sample(f)
	last := s.activeSegment()
	f.Add([]byte(at(last.End(), 1, record("k", "v"))))
	f.Add(make([]byte, 100))
	f.Fuzz(func(t *testing.T, data []byte) {
		disk := s.disk.Clone(vfs.Kill())
		old, err := vfs.ReadFile(disk, last.File().Path())
		must(t, err)
		must(t, vfs.WriteFile(disk, last.File().Path(), append(old, data...)))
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
	f.Add(make([]byte, 3*segment.RowSize))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := (&rig{t: t, broker: s.broker, topic: s.topic}).on(s.disk.Clone(vfs.Kill()))
		must(t, vfs.WriteFile(r.disk, r.path(0, segment.IndexSuffix), data))
		must(t, vfs.WriteFile(r.disk, r.path(0, segment.AbortSuffix), data))
		s.model.check(r)
	})
}
