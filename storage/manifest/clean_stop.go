package manifest

import (
	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/storage/frame"
)

// NoBrokerEpoch is the previous broker epoch of a broker that did not stop cleanly.
const NoBrokerEpoch = -1

// CleanStop is the content of CleanStopFile, which says that every log was synced when the broker stopped. The broker
// reports the epoch when it registers again, and the controller then knows that it has lost no records (KIP-966).
type CleanStop struct {
	BrokerEpoch int64
	// CheckpointSize ties the file to one checkpoint, so that an old copy of either does not pass for a clean stop.
	CheckpointSize int64
}

func (s *CleanStop) fields(c *codec.Codec) { c.Int64s(&s.BrokerEpoch, &s.CheckpointSize) }

// Encode returns the file's content.
func (s CleanStop) Encode() []byte { return frame.Encode(codec.Encode(s.fields)) }

// ParseCleanStop reverses CleanStop.Encode. A file that is empty or damaged gives a value that fits no checkpoint.
func ParseCleanStop(data []byte) CleanStop {
	var s CleanStop
	payload, _, err := frame.Decode(data)
	if err != nil || codec.Decode(payload, frame.ErrMalformed, s.fields) != nil {
		return CleanStop{BrokerEpoch: NoBrokerEpoch, CheckpointSize: -1}
	}
	return s
}

// BrokerEpochFor returns the broker epoch if the stop left a checkpoint of that size, and otherwise NoBrokerEpoch.
func (s CleanStop) BrokerEpochFor(checkpointSize int64) int64 {
	if s.CheckpointSize != checkpointSize {
		return NoBrokerEpoch
	}
	return s.BrokerEpoch
}
