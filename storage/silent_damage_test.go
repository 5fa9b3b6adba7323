package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/offline"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// directory is the content of a data directory, by path.
type directory map[string][]byte

func (d directory) read(t tester, disk vfs.FS, dir string) directory {
	entries, err := disk.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		path := filepath.Join(dir, e.Name)
		if e.Dir {
			d.read(t, disk, path)
			continue
		}
		d[path], err = vfs.ReadFile(disk, path)
		must(t, err)
	}
	return d
}

func (d directory) write(t tester, disk vfs.FS, root string) {
	for path, data := range d {
		must(t, disk.MkdirAll(filepath.Dir(root+path)))
		must(t, vfs.WriteFile(disk, root+path, data))
	}
}

func (d directory) with(path string, data []byte) directory {
	changed := maps.Clone(d)
	changed[path] = data
	return changed
}

// history is a data directory at several moments, the last of which is now.
type history struct {
	*rig
	moments []directory
	want    []string
	root    string // on the real disk, with a copy of now
}

func (h *history) now() directory { return h.moments[len(h.moments)-1] }

// newHistory takes a log through all that changes its files: appends, truncation, compaction and DeleteRecords.
func newHistory(t *testing.T) *history {
	h := &history{rig: newRig(t, compacted), root: t.TempDir()}
	h.topic.DeleteRetention = time.Hour
	remember := func() {
		h.stop()
		h.moments = append(h.moments, directory{}.read(t, h.disk, testDir))
		h.open()
	}
	round := func(pid int64, commit bool) {
		h.StartEpoch(int32(pid))
		h.put(plain(record("a", "1")), plain(record("a", "2")), plain(record("a", "3")), plain(record(fmt.Sprint("own", pid), "4")))
		h.put(h.transactional(pid, 0, 0, record("b", "5")), endTxn(pid, 0, commit))
	}
	remember()
	must(t, h.store.SetClusterID("cluster"))
	for pid := range int64(5) {
		round(pid, pid%2 == 1)
		h.commitAll()
		remember()
	}
	h.clean()
	must(t, h.AdvanceStart(3))
	remember()
	end := h.Offsets().End
	round(5, false)
	round(6, true)
	remember()
	must(t, h.Truncate(end))
	round(7, false)
	round(8, false)
	h.commitAll()
	must(t, h.AdvanceStart(4))
	remember()
	h.want = answers("no damage", h.rig)
	h.now().write(t, vfs.OS(), h.root)
	equal(t, "what Verify finds in the sound directory", h.verify("", nil), "")
	return h
}

const refused = "refused as damaged"

// answers is all that clients can ask of a log.
func answers(what string, r *rig) []string {
	r.commitAll()
	offsets := r.Offsets()
	all := []string{fmt.Sprint("bounds ", offsets.Start, offsets.End)}
	for _, p := range r.Producers() {
		all[0] += fmt.Sprint(" producer ", p.ProducerID, p.LastSequence, p.TxnFirstOffset)
	}
	for offset := offsets.Start; offset < offsets.End; offset++ {
		data, _, err := r.bytes(offset, offsets.End, 1, true)
		if _, damaged := errors.AsType[*CorruptionError](err); damaged {
			all = append(all, refused)
			continue
		}
		aborted, listErr := r.AbortedTransactions(offset, offset+1)
		if err != nil || listErr != nil {
			r.t.Fatalf("%s: at offset %d: %v", what, offset, errors.Join(err, listErr))
		}
		all = append(all, fmt.Sprintf("at %d: %x, aborted %v", offset, data, aborted))
	}
	return all
}

// verify returns what Verify finds once one file has other content.
func (h *history) verify(path string, data []byte) string {
	if path != "" {
		must(h.t, os.WriteFile(h.root+path, data, 0o600))
		defer func() { must(h.t, os.WriteFile(h.root+path, h.now()[path], 0o600)) }()
	}
	dir, err := offline.Open(h.root + testDir)
	if err != nil {
		return err.Error()
	}
	defer dir.Close()
	logs, err := dir.Verify(func(int) {})
	for _, l := range logs {
		err = errors.Join(err, errors.Join(l.Damage...), l.TornTail)
	}
	if err == nil {
		return ""
	}
	return err.Error()
}

// outcome starts on a directory. It fails the test unless each answer is right or is refused as damaged.
func (h *history) outcome(what string, files directory) (right bool) {
	r := &rig{t: h.t, disk: vfs.NewMem(), broker: h.broker, topic: h.topic}
	files.write(h.t, r.disk, "")
	var logged bytes.Buffer
	o := r.options()
	o.Log = zerolog.New(&logged)
	s, err := openWithoutWorkers(o)
	if err != nil {
		explained := strings.Contains(err.Error(), "damaged") || strings.Contains(err.Error(), "format version")
		equal(h.t, fmt.Sprintf("%s: %q names the cause", what, err), explained, true)
		return false
	}
	r.Log = s.Log(testID(), r.topic)
	got := answers(what, r)
	equal(h.t, what+": the log", got[0], h.want[0])
	for i := range got {
		if got[i] != h.want[i] && got[i] != refused {
			h.t.Fatalf("%s: got %s, want %s", what, got[i], h.want[i])
		}
	}
	right = slices.Equal(got, h.want)
	equal(h.t, what+": damage is logged", strings.Contains(logged.String(), "log is damaged"), r.Damage() != nil)
	equal(h.t, what+": what is refused is known as damage", right || r.Damage() != nil, true)
	return right
}

func kindOf(path string) string {
	if _, suffix, ok := segment.ParseName(filepath.Base(path)); ok {
		return suffix
	}
	return strings.TrimRight(filepath.Base(path), "0123456789")
}

// positionsToFlip takes the fields of each batch that its CRC leaves out or that lead to the next batch. Of another file
// it takes a sample, and the end, where a fault may pass for a torn write.
func positionsToFlip(t *testing.T, kind string, content []byte) (positions []int) {
	if kind != segment.LogSuffix {
		for position := len(content) - 1; position >= 0; position -= 1 + len(content)/15 {
			positions = append(positions, position)
		}
		return positions
	}
	const baseOffset, length, leaderEpoch, lastOffsetDelta = 7, 11, 15, 26
	var at int
	for _, b := range split(t, content) {
		positions = append(positions, at+baseOffset, at+length, at+leaderEpoch, at+lastOffsetDelta, at+len(b)-1)
		at += len(b)
	}
	return positions
}

func TestFlippedBitInAnyFileIsHarmlessOrNoticed(t *testing.T) {
	h := newHistory(t)
	kinds := map[string]bool{}
	for path, content := range h.now() {
		kind := kindOf(path)
		kinds[kind] = true
		for _, position := range positionsToFlip(t, kind, content) {
			flipped := slices.Clone(content)
			flipped[position] ^= 1 << (position % 2)
			what := fmt.Sprintf("a flipped bit at byte %d of %s", position, path)
			right := h.outcome(what, h.now().with(path, flipped))
			essential := kind == segment.LogSuffix || kind == manifest.CheckpointFile || kind == manifest.IdentityFile
			if !right && !essential {
				t.Fatalf("%s costs records, although the file can be done without", what)
			}
			found := h.verify(path, flipped)
			named := strings.Contains(found, filepath.Base(path)) || strings.Contains(found, "format version")
			equal(t, fmt.Sprintf("%s: Verify finds it in %q", what, found), named, true)
		}
	}
	alike(t, "kinds of file", slices.Sorted(maps.Keys(kinds)), []string{
		segment.IndexSuffix, segment.LogSuffix, segment.SnapshotSuffix, segment.StartSuffix, segment.AbortSuffix,
		manifest.CheckpointFile, manifest.FrameFilePrefix, manifest.CleanStopFile, manifest.IdentityFile, manifest.TopicIDFile,
	})
}

func TestOldCopyOfAnyFileIsHarmlessOrNoticed(t *testing.T) {
	h := newHistory(t)
	kinds := map[string]bool{}
	for moment, old := range h.moments {
		for path, content := range old {
			current, exists := h.now()[path]
			if exists && bytes.Equal(current, content) {
				continue
			}
			kind := kindOf(path)
			kinds[kind] = true
			what := fmt.Sprintf("%s from moment %d", path, moment)
			crashed := h.now().with(path, content)
			delete(crashed, testDir+"/"+manifest.CleanStopFile)
			unnumbered := h.now().with(path, content)
			maps.DeleteFunc(unnumbered, func(path string, _ []byte) bool { return kindOf(path) == manifest.FrameFilePrefix })
			for _, files := range []directory{h.now().with(path, content), crashed, unnumbered} {
				if !h.outcome(what, files) && kind != segment.LogSuffix {
					t.Fatalf("%s costs records, although the file can be done without", what)
				}
			}
			// An identity without the cluster's ID is completed by the metadata, and an index that only has rows to
			// spare is the current one as far as it is read.
			if exists && kind != manifest.IdentityFile && !bytes.HasPrefix(content, current) {
				found := h.verify(path, content)
				equal(t, fmt.Sprintf("%s: Verify finds it in %q", what, found), strings.Contains(found, filepath.Base(path)), true)
			}
		}
	}
	alike(t, "kinds of file that change", slices.Sorted(maps.Keys(kinds)), []string{
		segment.IndexSuffix, segment.LogSuffix, segment.SnapshotSuffix, segment.StartSuffix, segment.AbortSuffix,
		manifest.CheckpointFile, manifest.FrameFilePrefix, manifest.CleanStopFile, manifest.IdentityFile,
	})
}

func TestDeletedRecordsStayDeletedWithoutTheCheckpoint(t *testing.T) {
	for _, start := range []int64{2, 8, 11, 20} {
		r := newRig(t)
		r.fill(20)
		must(t, r.AdvanceStart(1))
		must(t, r.AdvanceStart(start))
		r.disk = r.disk.Clone(vfs.LoseUnsynced())
		must(t, r.disk.RemoveAll(r.store.checkpointPath()))
		r.open()
		alike(t, "bounds", []int64{r.Offsets().Start, r.Offsets().End}, []int64{start, 20})
		_, err := r.Read(start-1, 20, 1000, true)
		wantError(t, err, ErrOffsetOutOfRange)
	}
}

// The first release leaves no start file, or one that it knows nothing of.
func TestStartFileFollowsTheCheckpoint(t *testing.T) {
	r := newRig(t)
	r.fill(5)
	must(t, r.AdvanceStart(2))
	for _, left := range []string{r.path(1, segment.StartSuffix), r.path(4, segment.StartSuffix), r.dir + "/other"} {
		r.stop()
		must(t, r.disk.Rename(r.path(2, segment.StartSuffix), left))
		r.open()
		entries, err := r.disk.ReadDir(r.dir)
		must(t, err)
		alike(t, "the start and its files", []any{r.Offsets().Start, segment.OffsetsOf(entries, segment.StartSuffix)}, []any{2, []int64{2}})
	}
}

func TestOnlyTheRecentTailIsServedUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneSegment)
		large := plain(record("k", strings.Repeat("v", 400_000))) // It is larger than any read buffer.
		r.put(plain(record("k", "v")), large)
		reads := countOps(r.disk, vfs.OpRead)
		readsFor := func() int64 {
			reads.Store(0)
			slice, err := r.Read(0, 2, math.MaxInt32, true)
			must(t, err)
			defer slice.Release()
			return reads.Load()
		}
		equal(t, "reads of what was just written", readsFor(), 0)
		time.Sleep(time.Second)
		equal(t, "it is read once it is older", readsFor() > 0, true)
		equal(t, "reads of what was just checked", readsFor(), 0)

		r.flipBit(r.path(0, segment.LogSuffix), r.Size()-10)
		time.Sleep(time.Second)
		r.fill(1)
		r.checkServed(1, 2)
	})
}

func TestLookUpByTimeTrustsNoDamagedHeader(t *testing.T) {
	r := newRig(t, oneSegment, func(r *rig) { r.topic.IndexIntervalBytes = 4096 })
	for _, ms := range []int64{1, 4, 5} {
		r.put(plain(batch.Record{Timestamp: ms}))
	}
	const lastByteOfMaxTimestamp = 42
	r.flipBit(r.path(0, segment.LogSuffix), r.Size()/3+lastByteOfMaxTimestamp)
	_, _, err := r.OffsetForTime(4, 3)
	equal(t, "the look-up fails", errors.As(err, new(*CorruptionError)), true)
	equal(t, "the first damaged offset", r.Damage().Offset, 1)
}

func TestLookUpByTimeSkipsNoDamagedRecord(t *testing.T) {
	r := newRig(t, oneSegment, func(r *rig) { r.topic.IndexIntervalBytes = 4096 })
	for _, ms := range []int64{10, 20, 30, 40, 50} {
		r.put(plain(batch.Record{Timestamp: ms}))
	}
	for _, offset := range []int64{1, 4} {
		r.flipBit(r.path(0, segment.LogSuffix), r.Size()/5*(offset+1)-1)
	}

	const fails = -1
	for ms, want := range map[int64]int64{10: 0, 20: fails, 40: 3, 50: fails} {
		record, _, err := r.OffsetForTime(ms, 5)
		if errors.As(err, new(*CorruptionError)) {
			record.Offset, err = fails, nil
		}
		must(t, err)
		equal(t, fmt.Sprint("the offset for ", ms), record.Offset, want)
	}
}

func TestScrubRebuildsDerivedFiles(t *testing.T) {
	h := newHistory(t)
	for path, content := range h.now() {
		if kind := kindOf(path); kind != segment.IndexSuffix && kind != segment.AbortSuffix && kind != segment.SnapshotSuffix {
			continue
		}
		flipped := slices.Clone(content)
		flipped[0] ^= 1
		disk := vfs.NewMem()
		h.now().with(path, flipped).write(t, disk, "")
		r := h.on(disk)
		r.scrub()
		r.stop()
		repaired := &history{rig: r, root: t.TempDir()}
		directory{}.read(t, disk, testDir).write(t, vfs.OS(), repaired.root)
		equal(t, "what Verify finds after a scrub of "+path, repaired.verify("", nil), "")
	}
}

func TestFollowersDeleteOnlyBelowTheLeadersStart(t *testing.T) {
	r := newRig(t, func(r *rig) { r.topic.RetentionBytes = 0 })
	var logs []*Log
	for partition := range int32(10) {
		r.Log = r.store.Log(ID{Topic: "followed", Partition: partition}, r.topic)
		r.fill(20)
		logs = append(logs, r.Log)
	}
	must(t, r.store.Flush())
	r.store.applyRetention()
	equal(t, "start after a follower's own sweep", r.Offsets().Start, 0)

	ops, frame := countOps(r.disk, ""), r.store.checkpoint.LastFrame()
	for _, l := range logs {
		equal(t, "moved", l.FollowStart(10), true)
	}
	alike(t, "start, saved start and disk operations", []int64{r.Offsets().Start, r.SavedStart(), ops.Load()}, []int64{10, 0, 0})
	must(t, r.store.saveStarts())
	equal(t, "frames for all the logs", r.store.checkpoint.LastFrame()-frame, 1)
	equal(t, "saved start", r.SavedStart(), 10)
	_, err := r.disk.Size(r.path(0, segment.LogSuffix))
	wantError(t, err, fs.ErrNotExist)
	r.crash(vfs.LoseUnsynced())
	equal(t, "start after a power cut", r.store.Log(logs[0].id, r.topic).Offsets().Start, 10)
}

func TestAFollowedStartSurvivesACleanStop(t *testing.T) {
	r := newRig(t)
	r.fill(20)
	must(t, r.store.Flush())
	r.FollowStart(10)
	r.restart()
	equal(t, "start", r.Offsets().Start, 10)
}

// A checkpoint of the first release has no frame numbers, so only the clean stop's mark shows that it is old, and a start
// removes that mark.
func TestAnInterruptedRebuildDoesNotAcceptTheOldCheckpoint(t *testing.T) {
	h := newHistory(t)
	path := testDir + "/" + manifest.CheckpointFile
	files := h.now().with(path, h.moments[len(h.moments)-2][path])
	maps.DeleteFunc(files, func(path string, _ []byte) bool { return kindOf(path) == manifest.FrameFilePrefix })
	disk := vfs.NewMem()
	files.write(t, disk, "")
	must(t, disk.Sync(append(slices.Collect(maps.Keys(files)), "/", "/var", testDir, h.dir)...))
	for _, crashed := range crashPoints(disk, 0, func() { h.on(disk) }) {
		alike(t, "answers", answers("an interrupted rebuild", h.on(crashed)), h.want)
	}
}

// The file never changes, so its old copy is that of an earlier topic with the same name.
func TestTopicIDFileOfAnEarlierTopicIsNoticed(t *testing.T) {
	h := newHistory(t)
	path, earlier := h.dir+"/"+manifest.TopicIDFile, manifest.EncodeTopicID([16]byte{7, 7, 7})
	equal(t, "the records are served", h.outcome("another topic's ID", h.now().with(path, earlier)), false)
	equal(t, "Verify finds it", strings.Contains(h.verify(path, earlier), manifest.TopicIDFile), true)
}

// These files say all that they have to say by their names or their lengths.
func TestFilesWithoutContentCannotMislead(t *testing.T) {
	h := newHistory(t)
	for _, name := range []string{reserveFile, failureFile} {
		equal(t, "the answers with any bytes in "+name, h.outcome(name, h.now().with(testDir+"/"+name, []byte("\xff?"))), true)
	}
	for path := range h.now() {
		if kindOf(path) != manifest.FrameFilePrefix && kindOf(path) != segment.StartSuffix {
			continue
		}
		lastDigit := strings.LastIndexAny(path, "0123456789")
		for bit := range 4 {
			flipped := []byte(path)
			flipped[lastDigit] ^= 1 << bit
			files := h.now().with(string(flipped), nil)
			delete(files, path)
			equal(t, fmt.Sprintf("the answers with %s", flipped), h.outcome(string(flipped), files), true)
		}
	}
}
