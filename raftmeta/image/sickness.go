package image

import (
	"fmt"

	"github.com/klamm-mq/klamm/internal/systopic"
)

// Sickness is why a running broker should not be counted on. The values are stored, and a higher one is worse. The
// controller takes a broker at DiskHung or above to be unable to read its logs.
type Sickness int8

// What a broker can report of itself.
const (
	Well           Sickness = 0
	WrongClock     Sickness = 10
	DiskFull       Sickness = 20
	MetadataBehind Sickness = 25
	DiskHung       Sickness = 30
	OutOfFiles     Sickness = 40
	DiskFailing    Sickness = 50
)

// Sicknesses lists every state but Well.
func Sicknesses() []Sickness {
	return []Sickness{WrongClock, DiskFull, MetadataBehind, DiskHung, OutOfFiles, DiskFailing}
}

var sicknessTexts = map[Sickness]struct{ name, description string }{
	Well:           {"well", "it is well"},
	WrongClock:     {"wrong_clock", "its clock disagrees with the other brokers'"},
	DiskFull:       {"disk_full", "its disk is full"},
	MetadataBehind: {"metadata_behind", "changes of the metadata do not reach it"},
	DiskHung:       {"disk_hung", "its disk does not answer"},
	OutOfFiles:     {"out_of_files", "it cannot open any more files"},
	DiskFailing:    {"disk_failing", "its disk gives errors"},
}

// Name is one word, for labels and JSON.
func (s Sickness) Name() string {
	if text, ok := sicknessTexts[s]; ok {
		return text.name
	}
	return fmt.Sprint("sickness_", int8(s))
}

// String is a clause about the broker, such as "its disk is full".
func (s Sickness) String() string {
	if text, ok := sicknessTexts[s]; ok {
		return text.description
	}
	return fmt.Sprintf("it has a fault that this release does not know (%d)", int8(s))
}

// MayStore reports whether a broker in this state may still store the topic's records.
func (s Sickness) MayStore(topic string) bool {
	switch s {
	case Well, WrongClock:
		return true
	case DiskHung:
		// A disk that does not answer may only be slow.
		return true
	case DiskFull:
		// System topics may use the space below log.free.space.floor.bytes.
		return systopic.MayUseReserve(topic)
	default:
		return false
	}
}

// MayJoinISR reports whether the broker may be added to an ISR of the topic. A nil broker may not. A sick one may only if the
// ISR needs it to reach MinISR, and it can help.
//
// A broker with a full disk can help. Its joining commits the records that it already holds, and retention, which deletes only
// committed records, can then make room.
func (b *Broker) MayJoinISR(topic string, underMinISR bool) bool {
	if !b.Active() {
		return false
	}
	helps := b.Sickness.MayStore(topic) || b.Sickness == DiskFull
	return b.Sickness == Well || underMinISR && helps
}
