package image

import (
	"fmt"
	"io"

	"github.com/klamm-mq/klamm/internal/codec"
)

// snapshot is an image as the records that rebuild it from nothing.
type snapshot struct {
	index         uint64
	featuresEpoch int64 // It is stored because replaying the feature records would set it to the snapshot's index.
	records       []Record
}

func (s *snapshot) fields(c *codec.Codec) {
	codec.Number(c, &s.index)
	codec.Number(c, &s.featuresEpoch)
	codec.List(c, &s.records, codeRecord)
}

// WriteSnapshot writes the whole image. Equal images give equal bytes.
func (m *Image) WriteSnapshot(w io.Writer) error {
	s := snapshot{m.index, m.featuresEpoch, m.records()}
	_, err := w.Write(seal(snapshotTag, levelOf(s.records), s.fields))
	return err
}

// records returns the records that rebuild the image, in an order in which each can be applied.
func (m *Image) records() []Record {
	records := []Record{&m.cluster, &VotersRecord{m.voters}, &ProducerIDsRecord{m.nextProducerID}}
	for _, name := range m.FinalizedFeatures() {
		records = append(records, &FeatureRecord{name, m.features[name]})
	}

	for _, b := range m.brokers {
		records = append(records, &BrokerRecord{*b})
	}

	for r := range m.configs.values() {
		records = append(records, r)
	}

	records = append(records, m.security.records()...)
	records = append(records, m.bucketRecords()...)
	for deleted := range m.deleted.oldestFirst() {
		records = append(records, &RemoveTopicRecord{deleted.id})
	}

	for reply := range m.replies.oldestFirst() {
		records = append(records, &ReplyRecord{reply.id, reply.data})
	}

	for t := range m.Topics() {
		records = append(records, &TopicRecord{t.Name, t.ID}, &ConfigsRecord{TopicConfig, t.Name, t.Configs})
		if t.Growing {
			records = append(records, &GrowingTopicRecord{t.ID, true})
		}
		for i, p := range t.Partitions {
			records = append(records, &PartitionRecord{t.ID, int32(i), p})
		}
		records = append(records, t.remoteRecords()...)
	}
	records = append(records, m.mirrorRecords()...)
	return append(records, m.balanceRecords()...)
}

// ReadSnapshot reverses WriteSnapshot.
func ReadSnapshot(r io.Reader) (*Image, error) {
	data, err := io.ReadAll(r)
	if err != nil {
		return nil, fmt.Errorf("read snapshot: %w", err)
	}

	var s snapshot
	if err := unseal(snapshotTag, data, s.fields); err != nil {
		return nil, fmt.Errorf("decode snapshot: %w", err)
	}

	m, err := Empty().advance(s.index, s.records)
	if err != nil {
		return nil, fmt.Errorf("load snapshot: %w", err)
	}

	m.featuresEpoch = s.featuresEpoch
	return m, nil
}
