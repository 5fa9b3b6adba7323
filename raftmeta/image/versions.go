package image

import (
	"encoding/binary"
	"fmt"

	"github.com/klamm-mq/klamm/internal/format"
)

// A record is written in the lowest version that can hold its content, so nothing is ever dropped to fit a level.
//
// To add a field to a record:
//  1. Give the record a version method that returns 1 when the field is set, as BrokerRecord has.
//  2. Code the field last in its fields method, under `if c.Version >= 1`.
//  3. Add a row to the table in internal/format, and list it in recordVersions.
//  4. Add the new version's bytes to storedRecords in versions_test.go.

// versioned is a record that has more than one version.
type versioned interface{ version() int16 }

// recordVersions returns the row of the format table for each version of a kind, from version 0 up.
func recordVersions(kind recordKind) []format.Item {
	switch kind {
	case clusterKind, votersKind, featureKind, removeBrokerKind, topicKind, partitionKind, removeTopicKind,
		configsKind, producerIDsKind, replyKind, aclKind, credentialKind, seededKind:
		return []format.Item{format.MetadataRecordsV0}
	case quotaKind:
		return []format.Item{format.MetadataRecordsV0, format.RateQuotas}
	case remotePointerKind, restoredTopicKind, bucketKind, deletedTopicKind, purgeTopicKind:
		return []format.Item{format.TieredStorage}
	case brokerKind:
		return []format.Item{format.MetadataRecordsV0, format.BrokerSickness, format.CordonedBrokers}
	case mirrorKind, topicMirrorKind, mirroredACLKind:
		return []format.Item{format.Mirrors}
	case balancePlanKind, balanceProgressKind, pinnedPartitionsKind:
		return []format.Item{format.BalanceRecords}
	case growingTopicKind:
		return []format.Item{format.GrowingTopicRecord}
	}
	return nil
}

func versionOf(r Record) int16 {
	if v, ok := r.(versioned); ok {
		return v.version()
	}
	return 0
}

// itemOf returns the row of the format table for the version in which the record will be written.
func itemOf(r Record) format.Item { return recordVersions(r.kind())[versionOf(r)] }

// levelOf returns the format level that a reader of the records must know. The record that finalizes a level counts
// as being of that level, so a node has marked its data directory by the time that it acts on the new level.
func levelOf(records []Record) format.Level {
	level := format.Oldest
	for _, r := range records {
		level = max(level, format.Level(itemOf(r)))
		if f, ok := r.(*FeatureRecord); ok && f.Name == FormatVersion {
			level = max(level, format.Level(f.Level))
		}
	}
	return level
}

// FormatLevel returns the cluster's finalized format level. Until a cluster has been founded it is the oldest.
func (m *Image) FormatLevel() format.Level {
	return max(format.Oldest, format.Level(m.Feature(FormatVersion)))
}

// CheckFormatLevel refuses records that the finalized format level does not allow. The controller calls it before it
// proposes any record, because a node of an earlier release would have to stop at such a one.
func (m *Image) CheckFormatLevel(records []Record) error {
	for _, r := range records {
		if item := itemOf(r); !m.FormatLevel().Allows(item) {
			return m.FormatLevel().Require(item, fmt.Sprintf("version %d of the metadata record of kind %d", versionOf(r), r.kind()))
		}
	}
	return nil
}

// EncodedLevel returns the format level of an encoded command or snapshot, given its first bytes. It checks nothing.
func EncodedLevel(data []byte) format.Level {
	if len(data) < EnvelopeSize {
		return format.Oldest
	}
	return format.Level(binary.BigEndian.Uint16(data[EnvelopeSize-2:]))
}
