package storage

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// countOps counts the operations of a kind, or of any kind, from now on.
func countOps(disk *vfs.Mem, kind vfs.OpKind) *atomic.Int64 {
	var n atomic.Int64
	disk.SetHook(func(op vfs.Op) error {
		if kind == "" || op.Kind == kind {
			n.Add(1)
		}
		return nil
	})
	return &n
}

func TestOpenRefusesAndLeavesUntouched(t *testing.T) {
	good := string(manifest.Identity{NodeID: 1, FormatLevel: 1}.Encode())
	for _, c := range []struct{ file, content, want string }{
		{"meta.properties", "version=1", "Apache Kafka's data"},
		{"orders-0/00000000000000000000.log", "", `"orders-0" but no klamm.meta`},
		{manifest.IdentityFile, "format.version=3\nanything", "format version 3"},
		{manifest.IdentityFile, strings.Replace(good, "node.id=1", "node.id=3", 1), "klamm.meta is damaged"},
		{manifest.IdentityFile, string(manifest.Identity{NodeID: 2, FormatLevel: 1}.Encode()), "belongs to node 2"},
	} {
		r := newRig(t)
		r.disk = vfs.NewMem()
		path := filepath.Join(testDir, c.file)
		must(t, r.disk.MkdirAll(filepath.Dir(path)))
		must(t, vfs.WriteFile(r.disk, path, []byte(c.content)))
		created := countOps(r.disk, vfs.OpCreate)
		if _, err := Open(r.options()); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("with %s, error = %v, want one line with %q", c.file, err, c.want)
		}
		equal(t, "files created", created.Load(), 0)
	}
}

func TestRealDisk(t *testing.T) {
	r := newRig(t)
	o := r.options()
	o.FS, o.Dir = vfs.OS(), t.TempDir()
	must(t, o.FS.MkdirAll(filepath.Join(o.Dir, "lost+found")))
	s, err := Open(o)
	must(t, err)
	_, err = Open(o)
	alike(t, "a second open", err, "cannot use data directory "+o.Dir+": it is in use (locked by another process)")
	must(t, s.SetClusterID("some\ncluster"))
	id := s.Identity()
	r.Log = s.Log(testID(), r.topic)
	r.fill(20)
	must(t, s.Close(3))

	s, err = Open(o)
	must(t, err)
	defer s.Close(-1)
	r.Log = s.Log(testID(), r.topic)
	equal(t, "identity", s.Identity(), id)
	equal(t, "previous broker epoch", s.PreviousBrokerEpoch(), 3)
	equal(t, "batches", len(r.batches()), 20)
	equal(t, "another cluster is refused", s.SetClusterID("other") != nil, true)
}

func TestCleanMarkerServesOnce(t *testing.T) {
	r := newRig(t)
	r.restart()
	r.crash(vfs.LoseUnsynced())
	equal(t, "after a power cut", r.store.PreviousBrokerEpoch(), -1)
	must(t, r.store.Close(-1))
	wantError(t, r.try(plain(record("k", "v"))), ErrClosed)
	r.open()
	equal(t, "after an abort", r.store.PreviousBrokerEpoch(), -1)
}

func TestRecreatedTopicInheritsNothing(t *testing.T) {
	r := newRig(t)
	r.fill(3)
	old, id := r.Log, testID()
	id.TopicID[0]++
	r.Log = r.store.Log(id, r.topic)
	equal(t, "end", r.Offsets().End, 0)
	_, err := old.Read(0, 3, 100, true)
	wantError(t, err, ErrClosed)
	_, err = r.disk.Size(segment.Path(r.store.path(manifest.AsideDir(old.id, old.serial)), 0, segment.LogSuffix))
	must(t, err)
}

func TestIdleAndEmptyLogsCostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inBackground, func(r *rig) { r.broker.LogScrubBytesPerSecond = 0 })
		defer r.stop()
		r.fill(3)
		time.Sleep(time.Minute)
		equal(t, "synced by the background flush", r.Offsets().Synced, 3)
		ops := countOps(r.disk, "")
		for i := range int32(100) {
			l := r.store.Log(ID{Topic: "empty", Partition: i}, r.topic)
			l.StartEpoch(1)
			must(t, l.Sync(0))
			must(t, l.Truncate(0))
			if i%2 == 0 {
				must(t, r.store.Delete(l))
			}
		}
		time.Sleep(time.Hour)
		equal(t, "disk operations", ops.Load(), 0)
	})
}

func TestOpenFilesAreBounded(t *testing.T) {
	r := newRig(t)
	r.fill(100)
	must(t, r.store.Flush())
	equal(t, "batches", len(r.batches()), 100)
	equal(t, "open files", r.disk.OpenFiles(), r.broker.LogOpenFilesMax)
}

func TestDeleteFreesAFullDisk(t *testing.T) {
	r := newRig(t)
	r.fill(100)
	must(t, r.store.Flush())
	r.disk.SetCapacity(r.disk.Used())
	must(t, r.store.Delete(r.Log))
	wantError(t, r.store.Flush(), ErrDiskFull)
	must(t, r.store.Flush())
	r.restart()
	entries, err := r.disk.ReadDir(testDir)
	must(t, err)
	alike(t, "what is left", entries, []vfs.Entry{
		{Name: manifest.CheckpointFile}, {Name: manifest.FrameFile(r.store.checkpoint.LastFrame())}, {Name: manifest.IdentityFile},
	})
}

func TestCheckpointStaysSmall(t *testing.T) {
	r := newRig(t, func(r *rig) { r.topic.SegmentBytes = 1 << 20 })
	for i := range int64(300) {
		r.put(sequenced(i, 0, 0, record("k", "v")))
		must(t, r.store.Flush())
	}
	size, err := r.disk.Size(r.store.checkpointPath())
	must(t, err)
	equal(t, fmt.Sprint(size, " bytes is within the bound"), size < 2*manifest.RewriteSlack, true)
	r.crash(vfs.LoseUnsynced())
	equal(t, "producers", len(r.Producers()), 300)
}

func TestRetention(t *testing.T) {
	for name, c := range map[string]struct {
		adjust        func(*rig)
		highWatermark int64
		wantStart     int64
		wantFirstFile int64
	}{
		"by time, the active segment too": {func(r *rig) { r.topic.Retention = time.Minute }, 20, 20, 20},
		"not yet":                         {func(r *rig) { r.topic.Retention = 2 * time.Hour }, 20, 0, 0},
		"by size":                         {func(r *rig) { r.topic.RetentionBytes = 900 }, 20, 8, 8},
		"not past the high watermark":     {func(r *rig) { r.topic.Retention = time.Minute }, 19, 19, 16},
		"not if only compacted":           {func(r *rig) { compacted(r); r.topic.Retention, r.topic.RetentionBytes = 0, 0 }, 20, 0, 0},
		"compacted and deleted":           {func(r *rig) { r.topic.Compact, r.topic.Retention = true, time.Minute }, 20, 20, 20},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, inBackground)
				defer r.stop()
				for range 20 {
					r.put(plain(record("filler", "0123456789")))
				}
				r.SetHighWatermark(c.highWatermark)
				time.Sleep(time.Hour + time.Second)
				r.topic = new(*r.topic)
				c.adjust(r)
				r.SetConfig(r.topic)
				time.Sleep(time.Second)
				equal(t, "start", r.Offsets().Start, c.wantStart)
				equal(t, "announced", r.starts.Load() == 1, c.wantStart > 0)
				equal(t, "first file", strings.HasPrefix(r.files()[0], segment.Path("", c.wantFirstFile, "")), true)
				r.restart()
				r.fill(1)
				alike(t, "bounds after a restart", []int64{r.Offsets().Start, r.Offsets().End}, []int64{c.wantStart, 21})
			})
		})
	}
}

func TestRetentionBySizeFollowsALargeSegmentsRoll(t *testing.T) {
	for segmentMiB, wantStart := range map[int64]int64{17: 16, 9: 0} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, inBackground, func(r *rig) {
				r.broker.LogRetentionCheckInterval = time.Hour
				r.topic.SegmentBytes, r.topic.RetentionBytes, r.topic.MaxMessageBytes = segmentMiB<<20, 1, 2<<20
			})
			defer r.stop()
			time.Sleep(time.Minute) // The round that follows new settings has passed by then.
			for range 17 {
				r.put(plain(record("k", strings.Repeat("v", 1<<20))))
			}
			r.commitAll()
			time.Sleep(time.Second)
			equal(t, "start", r.Offsets().Start, wantStart)
		})
	}
}

func TestRetentionFreesAFullDisk(t *testing.T) {
	r := newRig(t)
	r.fill(20)
	r.disk.SetCapacity(r.disk.Used())
	r.topic.RetentionBytes = 0
	r.crash(vfs.Kill())
	r.commitAll()
	wantError(t, r.try(plain(record("k", "v"))), ErrDiskFull)
	r.store.applyRetention()
	r.fill(1)
	r.restart()
	equal(t, "offsets", r.Offsets(), Offsets{20, 21, 21, 21, 21})
}

func TestFreeSpaceFloor(t *testing.T) {
	r := newRig(t, func(r *rig) { r.broker.LogFreeSpaceFloorBytes = 10000 })
	r.disk.SetCapacity(12000)
	r.put(r.transactional(1, 0, 0, record("k", "v")))
	var err error
	for err == nil {
		err = r.try(plain(record("k", "v")))
	}
	wantError(t, err, ErrDiskFull)
	equal(t, "stopped near the floor", r.disk.Used() < 2200, true)
	r.restart()
	wantError(t, r.AppendReplica(at(r.Offsets().End, 0, record("k", "v")), 0), ErrDiskFull)
	r.put(endTxn(1, 0, true))
	commit := plain(record("k", "v"))
	r.store.Log(ID{Topic: "__consumer_offsets"}, r.topic).Append(0, commit)
	must(t, commit.Err)
	r.commitAll()
	must(t, r.AdvanceStart(math.MaxInt64))
	r.fill(1)
}

func TestSegmentAndFlushTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inBackground, func(r *rig) { r.topic.Segment, r.topic.Flush = time.Second, 100*time.Millisecond })
		defer r.stop()
		r.fill(2)
		time.Sleep(99 * time.Millisecond)
		equal(t, "synced before flush.ms", r.Offsets().Synced, 0)
		time.Sleep(2 * time.Millisecond)
		equal(t, "synced after flush.ms", r.Offsets().Synced, 2)
		time.Sleep(time.Second)
		r.fill(1)
		_, err := r.disk.Size(r.path(2, segment.LogSuffix))
		must(t, err)
	})
}

func TestFormatLevelIsRaisedDurablyAndNeverLowered(t *testing.T) {
	o := newRig(t).options()
	o.FS = vfs.NewMem()
	s, err := Open(o)
	must(t, err)
	equal(t, "a new directory's level", s.FormatLevel(), format.Oldest)
	must(t, s.RaiseFormatLevel(2))
	must(t, s.RaiseFormatLevel(1))
	must(t, s.SetClusterID("c"))
	must(t, s.Close(-1))

	meta, err := vfs.ReadFile(o.FS, s.path(manifest.IdentityFile))
	must(t, err)
	equal(t, "the first line names the level", strings.HasPrefix(string(meta), "format.version=2\n"), true)
	s, err = Open(o)
	must(t, err)
	equal(t, "the level after a restart", s.FormatLevel(), 2)
	must(t, s.Close(-1))
}
