package manifest

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// LogID names a log. A topic that is deleted and created again has a new TopicID (KIP-516).
type LogID struct {
	Topic     string
	Partition int32
	TopicID   [16]byte
}

// String returns the name of the log's directory.
func (id LogID) String() string { return id.Topic + "-" + strconv.Itoa(int(id.Partition)) }

// Compare orders logs by topic and partition.
func (id LogID) Compare(other LogID) int {
	return cmp.Or(cmp.Compare(id.Topic, other.Topic), cmp.Compare(id.Partition, other.Partition))
}

// ParseLogDir reads the name of a partition's directory. It leaves the topic ID zero.
func ParseLogDir(name string) (id LogID, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	partition, err := strconv.ParseUint(name[dash+1:], 10, 31)
	if dash < 1 || err != nil {
		return id, false
	}

	id = LogID{Topic: name[:dash], Partition: int32(partition)}
	return id, id.String() == name // This refuses leading zeros.
}

// EncodeTopicID returns the content of TopicIDFile, as Kafka writes it.
func EncodeTopicID(topicID [16]byte) []byte {
	return fmt.Appendf(nil, "version: 0\ntopic_id: %s\n", FormatUUID(topicID))
}

// ParseTopicID reverses EncodeTopicID.
func ParseTopicID(data []byte) (topicID [16]byte, ok bool) {
	_, text, _ := strings.Cut(string(data), "topic_id: ")
	topicID, ok = parseUUID(strings.TrimSuffix(text, "\n"))
	return topicID, ok && string(EncodeTopicID(topicID)) == string(data)
}

// IsGarbledTopicID reports whether found is want with one character changed. TopicIDFile has no checksum, but IDs are
// random, so no other topic's is that close.
func IsGarbledTopicID(found, want [16]byte) bool {
	foundText, wantText := FormatUUID(found), FormatUUID(want)
	var differences int
	for i := range wantText {
		if foundText[i] != wantText[i] {
			differences++
		}
	}
	return differences == 1
}

// A log is discarded by renaming its directory, which is atomic and needs no free space. The new name carries the log's
// serial number. That tells recovery that the log is not missing, even if the checkpoint still lists it.
const (
	deletedSuffix = ".deleted"
	asideSuffix   = ".aside"
	serialDigits  = 16
)

// DeletedDir returns the name of a deleted log's directory, until its files are removed.
func DeletedDir(serial int64) string {
	return fmt.Sprintf("log.%0*x%s", serialDigits, serial, deletedSuffix)
}

// AsideDir returns the name under which a log's directory is kept for the operator. The topic's name is shortened, so that
// the whole fits the 255 bytes that file systems allow.
func AsideDir(id LogID, serial int64) string {
	return fmt.Sprintf("%.200s-%d.%0*x%s", id.Topic, id.Partition, serialDigits, serial, asideSuffix)
}

// ParseDiscardedDir returns the serial number in a name from DeletedDir or AsideDir.
func ParseDiscardedDir(name string) (serial int64, ok bool) {
	suffix := filepath.Ext(name)
	if suffix != deletedSuffix && suffix != asideSuffix {
		return 0, false
	}

	digits := strings.TrimPrefix(filepath.Ext(strings.TrimSuffix(name, suffix)), ".")
	serial, err := strconv.ParseInt(digits, 16, 64)
	return serial, err == nil && len(digits) == serialDigits
}

// IsDeletedDir reports whether a discarded directory's name comes from DeletedDir.
func IsDeletedDir(name string) bool { return strings.HasSuffix(name, deletedSuffix) }
