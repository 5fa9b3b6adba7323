package kafkadir

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
)

const (
	logStartFile      = "log-start-offset-checkpoint"
	highWatermarkFile = "replication-offset-checkpoint"
	metadataTopic     = "__cluster_metadata"
)

// Log is the directory of one replica.
type Log struct {
	ID   manifest.LogID // Its topic ID is zero if the directory names none.
	Path string
	// Start and HighWatermark are 0 if Kafka's checkpoints have no entry. The log starts no lower than its first segment.
	Start, HighWatermark int64
	Segments             []Segment
}

// Segment is one .log file.
type Segment struct {
	Path             string
	Base             int64
	Size, ModifiedMs int64
}

// Logs lists the replicas. It leaves out those that Kafka has deleted or set aside, and refuses work that Kafka has not finished.
func (d *Dir) Logs() ([]Log, error) {
	entries, err := os.ReadDir(d.Path)
	if err != nil {
		return nil, err
	}
	starts, startsErr := readOffsets(filepath.Join(d.Path, logStartFile))
	watermarks, watermarksErr := readOffsets(filepath.Join(d.Path, highWatermarkFile))
	if err := errors.Join(startsErr, watermarksErr); err != nil {
		return nil, err
	}

	var logs []Log
	for _, entry := range entries {
		path := filepath.Join(d.Path, entry.Name())
		if strings.HasSuffix(path, "-future") && isDir(path) {
			return nil, fmt.Errorf("%s is a replica on its way between two directories; start Kafka and let the move finish", path)
		}
		// The names that end in -delete and -stray are no partition's.
		id, isLog := manifest.ParseLogDir(entry.Name())
		if !isLog || id.Topic == metadataTopic || !isDir(path) {
			continue
		}

		log := Log{ID: id, Path: path, Start: starts[id], HighWatermark: watermarks[id]}
		log.ID.TopicID, err = readTopicID(filepath.Join(path, manifest.TopicIDFile))
		if err != nil {
			return nil, err
		}
		log.Segments, err = listSegments(path)
		if err != nil {
			return nil, err
		}
		logs = append(logs, log)
	}
	return logs, nil
}

// listSegments returns a log's segments in the order of their offsets, which is that of their names.
func listSegments(dir string) ([]Segment, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}

	var segments []Segment
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if strings.HasSuffix(path, ".swap") {
			return nil, fmt.Errorf("%s is left from a compaction that has not finished; start Kafka and stop it again", path)
		}
		base, suffix, ok := segment.ParseName(entry.Name())
		if !ok || suffix != segment.LogSuffix {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		segments = append(segments, Segment{Path: path, Base: base, Size: info.Size(), ModifiedMs: info.ModTime().UnixMilli()})
	}
	return segments, nil
}

// readTopicID returns zeros for a file that is missing or empty.
func readTopicID(path string) (id [16]byte, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return id, nil
	}
	if err != nil {
		return id, err
	}
	id, ok := parseTopicID(string(data))
	if !ok {
		return id, fmt.Errorf("%s is damaged; restore it from another replica", path)
	}
	return id, nil
}

func parseTopicID(text string) (id [16]byte, ok bool) {
	words := strings.Fields(text)
	if len(words) != 4 || strings.Join(words[:3], " ") != "version: 0 topic_id:" {
		return id, false
	}
	raw, err := base64.RawURLEncoding.DecodeString(words[3])
	if err != nil || len(raw) != len(id) {
		return id, false
	}
	return [16]byte(raw), true
}

// readOffsets reads one of Kafka's checkpoints. As in Kafka, a file that is missing or empty has no entries.
func readOffsets(path string) (map[manifest.LogID]int64, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	offsets, ok := parseOffsets(string(data))
	if !ok {
		return nil, fmt.Errorf("%s is damaged; restore it, or start Kafka without it and stop it again", path)
	}
	return offsets, nil
}

// parseOffsets reads a version, a count, and so many lines of a topic, a partition and an offset.
func parseOffsets(text string) (offsets map[manifest.LogID]int64, ok bool) {
	words := strings.Fields(text)
	if len(words) == 0 {
		return nil, true
	}
	if len(words)%3 != 2 || words[0] != "0" || words[1] != strconv.Itoa(len(words)/3) {
		return nil, false
	}

	offsets = map[manifest.LogID]int64{}
	for row := words[2:]; len(row) > 0; row = row[3:] {
		partition, partitionErr := strconv.ParseUint(row[1], 10, 31)
		offset, offsetErr := strconv.ParseUint(row[2], 10, 63)
		if partitionErr != nil || offsetErr != nil {
			return nil, false
		}
		offsets[manifest.LogID{Topic: row[0], Partition: int32(partition)}] = int64(offset)
	}
	return offsets, true
}
