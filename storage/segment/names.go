package segment

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// As in Kafka, a file in a partition's directory is named after an offset, in 20 digits, and one of these suffixes.
const (
	LogSuffix      = ".log"
	IndexSuffix    = ".index"
	AbortSuffix    = ".txnindex"
	SnapshotSuffix = ".snapshot"
	// CleanedSuffix ends the name that compaction gives a file until the checkpoint lists it. See CleanedPath.
	CleanedSuffix = ".cleaned"
	// StartSuffix ends the name of an empty file that records the log's start offset, and belongs to no segment.
	StartSuffix = ".start"

	offsetDigits = 20
)

// Suffixes lists the files that a segment can have.
func Suffixes() []string { return []string{LogSuffix, IndexSuffix, AbortSuffix, SnapshotSuffix} }

// Path returns the path of the file in dir that is named after offset.
func Path(dir string, offset int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d%s", offsetDigits, offset, suffix))
}

// CleanedPath returns where compaction writes the file that is to replace path. The name has the new segment's generation,
// so recovery can tell from the checkpoint whether the swap took place.
func CleanedPath(path string, generation int64) string {
	return path + "." + strconv.FormatInt(generation, 10) + CleanedSuffix
}

// ParseName splits a file's name into its offset and the rest.
func ParseName(name string) (offset int64, suffix string, ok bool) {
	if len(name) <= offsetDigits || name[offsetDigits] != '.' {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return int64(n), name[offsetDigits:], err == nil
}

// OffsetsOf returns the offsets that name a directory's files with one suffix. They rise, since a listing is sorted by name.
func OffsetsOf(listing []vfs.Entry, suffix string) []int64 {
	var offsets []int64
	for _, entry := range listing {
		if offset, found, ok := ParseName(entry.Name); ok && found == suffix {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}
