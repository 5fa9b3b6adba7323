package coord

import (
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// ErrUnknownRecord is Replay's error for a record that is not one of the machine's: a tool or another release wrote it.
// A load passes over it, as Kafka's does, since failing would keep every other key of the shard out of service for good.
var ErrUnknownRecord = errors.New("unknown record")

// unknownSkipper is a machine that passes over unknown records, and counts them.
type unknownSkipper struct {
	Machine
	count int
	first error
}

func (s *unknownSkipper) Replay(b batch.Batch, r batch.Record) error {
	err := s.Machine.Replay(b, r)
	if !errors.Is(err, ErrUnknownRecord) {
		return err
	}
	s.count++
	if s.first == nil {
		s.first = fmt.Errorf("offset %d: %w", r.Offset, err)
	}
	return nil
}

func (s *unknownSkipper) report(log zerolog.Logger, topic string, partition int32) {
	if s.count > 0 {
		log.Warn().Str("topic", topic).Int32("partition", partition).Int("records", s.count).AnErr("first", s.first).
			Msg("skipped records that the coordinator does not know")
	}
}
