package raftmeta

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// A decision that forgets to ask for the format level must still not reach the log.
func TestEntryTakesNoRecordAboveTheFinalizedLevel(t *testing.T) {
	entry := pendingEntry{image: image.Empty()}
	add := func(record image.Record) error {
		return entry.add(func(*image.Image) ([]image.Record, error) { return []image.Record{record}, nil })
	}
	sickBroker := &image.BrokerRecord{Broker: image.Broker{ID: 1, Sickness: image.DiskFull}}

	if err := add(sickBroker); !errors.Is(err, kerr.UnsupportedVersion) || len(entry.records) > 0 {
		t.Fatalf("at level 1 the entry has %d records, and the error is %v", len(entry.records), err)
	}
	if err := errors.Join(add(&image.FeatureRecord{Name: image.FormatVersion, Level: 2}), add(sickBroker)); err != nil {
		t.Fatalf("at level 2: %v", err)
	}
}
