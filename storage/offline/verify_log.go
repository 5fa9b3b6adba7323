package offline

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/epoch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// logVerifier works through one log's files in order. The report's End is always the offset that comes next.
type logVerifier struct {
	report   LogReport
	dir      string
	state    *manifest.LogState
	progress func(bytes int)

	// noCheckpoint makes every batch count as once synced, since nothing says that it was not.
	noCheckpoint bool
	lastEpoch    int32
}

func newLogVerifier(dir string, state *manifest.LogState, progress func(bytes int)) *logVerifier {
	report := LogReport{ID: state.ID, Start: state.Start, End: state.Start}
	return &logVerifier{report: report, dir: dir, state: state, progress: progress, lastEpoch: epoch.None}
}

func (v *logVerifier) run() LogReport {
	for i, info := range v.state.Segments {
		v.verifySegment(info, i == len(v.state.Segments)-1)
		v.addDamage(v.verifySnapshot(info.Base))
	}
	v.addDamage(v.verifyTopicID())

	listing, err := vfs.OS().ReadDir(v.dir)
	if !errors.Is(err, fs.ErrNotExist) {
		v.addDamage(err)
	}
	bases := segment.OffsetsOf(listing, segment.LogSuffix)
	v.verifyUnlistedSegments(bases)

	// Without a checkpoint, the log starts at its first segment, or at the offset that its start file names.
	if v.noCheckpoint {
		starts := append(segment.OffsetsOf(listing, segment.StartSuffix), v.report.Start)
		if len(bases) > 0 {
			starts = append(starts, bases[0])
		}
		v.report.Start = min(slices.Max(starts), v.report.End)
	}
	return v.report
}

func (v *logVerifier) addDamage(findings ...error) {
	for _, err := range findings {
		if err != nil {
			v.report.Damage = append(v.report.Damage, err)
		}
	}
}

// verifyUnlistedSegments checks the .log files that were started after the checkpoint.
func (v *logVerifier) verifyUnlistedSegments(bases []int64) {
	listed := v.state.Segments
	for _, base := range bases {
		// A file below the checkpoint's end is listed, or was about to be removed. One at the end is listed if it was empty.
		isLastListed := len(listed) > 0 && listed[len(listed)-1].Base == base
		if v.report.TornTail != nil || base < v.state.End || isLastListed {
			continue
		}

		if base == v.report.End || v.noCheckpoint {
			v.verifySegment(segment.Info{Base: base, End: base}, true)
		} else {
			v.report.TornTail = fmt.Errorf("%s does not follow offset %d", segment.Path(v.dir, base, segment.LogSuffix), v.report.End)
		}
	}
}

// verifySegment checks a segment, of which info describes the synced part. Only a last segment may go on past that.
func (v *logVerifier) verifySegment(info segment.Info, isLast bool) {
	path, indexes := currentPath(v.dir, info, segment.LogSuffix), openIndexes(v.dir, info)
	defer indexes.close()

	var goodBytes int64
	v.report.End = info.Base
	err := ReadSegment(path, func(position int64, b batch.Batch) error {
		synced := position < info.Size
		if !synced && !isLast {
			return fmt.Errorf("%s goes on past the %d bytes that it had", path, info.Size)
		}
		if err := v.verifyBatch(b, info, synced); err != nil {
			return &BadBatch{path, position, err}
		}
		if err := indexes.compare(b, position+int64(b.Size())); err != nil {
			return &BadBatch{path, position, err}
		}
		goodBytes += int64(b.Size())
		return nil
	})
	v.report.End = max(v.report.End, info.End)

	_, badBatch := errors.AsType[*BadBatch](err)
	pastSyncedPart := isLast && goodBytes >= info.Size && !v.noCheckpoint
	switch {
	case err == nil && goodBytes < info.Size:
		v.addDamage(fmt.Errorf("%s has %d bytes, and had %d", path, goodBytes, info.Size))
	case err == nil, info.Size == 0 && errors.Is(err, fs.ErrNotExist):
		v.addDamage(indexes.finish()...)
	case badBatch && pastSyncedPart:
		v.report.TornTail = err
		v.addDamage(indexes.finish()...)
	default:
		v.addDamage(err)
	}
}

// currentPath returns where one of a segment's files is now. A crash can leave a compacted file under its temporary name,
// and the next start finishes the rename.
func currentPath(dir string, info segment.Info, suffix string) string {
	path := segment.Path(dir, info.Base, suffix)
	temporary := segment.CleanedPath(path, info.Generation)
	if _, err := os.Stat(temporary); err == nil {
		return temporary
	}
	return path
}

// verifyBatch checks the next batch and each of its records, and counts it.
func (v *logVerifier) verifyBatch(b batch.Batch, info segment.Info, synced bool) error {
	v.progress(b.Size())
	if err := b.CheckCRC(); err != nil {
		return err
	}

	// The CRC covers neither the base offset nor the leader epoch.
	if err := v.verifyOffsets(b, info, synced); err != nil {
		return err
	}
	if want := v.state.Epochs.At(b.BaseOffset()); synced && want != epoch.None && want != b.LeaderEpoch() {
		return fmt.Errorf("a batch has leader epoch %d, and was written in %d", b.LeaderEpoch(), want)
	}
	if b.LeaderEpoch() < v.lastEpoch {
		return fmt.Errorf("the leader epoch falls from %d to %d", v.lastEpoch, b.LeaderEpoch())
	}
	if err := b.Each(func(batch.Record) error { return nil }); err != nil {
		return err
	}

	v.report.End, v.lastEpoch = b.LastOffset()+1, b.LeaderEpoch()
	v.report.Batches++
	v.report.Bytes += int64(b.Size())
	if !b.Control() {
		v.report.Records += int64(b.Count())
	}
	return nil
}

func (v *logVerifier) verifyOffsets(b batch.Batch, info segment.Info, synced bool) error {
	next := v.report.End
	if !synced {
		next = max(next, info.End) // The synced part may end in a gap.
	}

	mayHaveGaps := synced && info.HasGaps || v.noCheckpoint
	follows := b.BaseOffset() == next || b.BaseOffset() > next && mayHaveGaps
	if !follows || synced && b.LastOffset() >= info.End {
		return fmt.Errorf("a batch has offset %d, where %d comes next", b.BaseOffset(), next)
	}
	return nil
}

// verifySnapshot passes a file that is missing, since a broker whose disk is full does without it.
func (v *logVerifier) verifySnapshot(base int64) error {
	path := segment.Path(v.dir, base, segment.SnapshotSuffix)
	data, err := os.ReadFile(path)
	if err == nil {
		_, err = producer.DecodeSnapshot(data, v.state.Epochs.At(base-1))
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("%s: %w; a broker rebuilds this file", path, err)
}

// verifyTopicID passes a log that has no synced segment, since its directory need not exist.
func (v *logVerifier) verifyTopicID() error {
	path, topicID := filepath.Join(v.dir, manifest.TopicIDFile), v.state.ID.TopicID
	content, _ := os.ReadFile(path) // A file that cannot be read does not hold the ID.
	if len(v.state.Segments) == 0 || bytes.Equal(content, manifest.EncodeTopicID(topicID)) {
		return nil
	}
	return fmt.Errorf("%s does not hold the topic's ID, %s", path, manifest.FormatUUID(topicID))
}
