package batch

import "encoding/binary"

// ControlName says, for people, what kind of control record has this key. docs/storage-format.md describes those of a schedule.
func ControlName(key []byte) string {
	if len(key) < 4 {
		return "control record"
	}
	switch binary.BigEndian.Uint16(key[2:]) {
	case abortMarker:
		return "abort marker"
	case commitMarker:
		return "commit marker"
	case producerReset:
		return "promotion of a mirror, which resets the producers"
	case 10_000:
		return "schedule's firing"
	case 10_001:
		return "schedule's copy of a pending record"
	case 10_002:
		return "schedule's order among partitions"
	case 10_003:
		return "schedule's notice from another partition"
	case 10_004:
		return "schedule's progress of notices"
	}
	return "control record"
}
