package image

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
)

// Feature names. All but FormatVersion are Kafka's.
const (
	FormatVersion      = "klamm.format.version"
	MetadataVersion    = "metadata.version"
	TransactionVersion = "transaction.version"
	GroupVersion       = "group.version"
	ShareVersion       = "share.version"
	ELRVersion         = "eligible.leader.replicas.version"
)

// ShareDeadLetters is the level of share.version from which share groups write dead letters (KIP-1191).
const ShareDeadLetters = 2

// kafkaMetadataVersion is the level of Kafka 4.4. Nothing here depends on it, but Kafka's tools ask for it.
const kafkaMetadataVersion = 33

// FeatureRange is the levels of a feature that a node can run at, both ends included.
type FeatureRange struct {
	Name     string
	Min, Max int16
}

// SupportedFeatures returns what this build understands, sorted by name.
func SupportedFeatures() []FeatureRange {
	return []FeatureRange{
		{ELRVersion, 1, 1},
		{GroupVersion, 0, 1},
		{FormatVersion, int16(format.Oldest), int16(format.Newest)},
		{MetadataVersion, kafkaMetadataVersion, kafkaMetadataVersion},
		{ShareVersion, 0, ShareDeadLetters},
		{TransactionVersion, 0, 2},
	}
}

// Supported returns the named range. A node that has never heard of a feature supports level 0 alone.
func Supported(ranges []FeatureRange, name string) FeatureRange {
	for _, r := range ranges {
		if r.Name == name {
			return r
		}
	}
	return FeatureRange{Name: name}
}

// Contains reports whether level is in the range.
func (r FeatureRange) Contains(level int16) bool { return r.Min <= level && level <= r.Max }

// Feature returns a feature's finalized level; 0 means off.
func (m *Image) Feature(name string) int16 { return m.features[name] }

// FinalizedFeatures returns the names of the features above level 0, sorted.
func (m *Image) FinalizedFeatures() []string { return slices.Sorted(maps.Keys(m.features)) }

// FeaturesEpoch rises whenever a feature changes. It is -1 until the first is finalized.
func (m *Image) FeaturesEpoch() int64 { return m.featuresEpoch }
