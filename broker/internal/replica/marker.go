package replica

import "github.com/klamm-mq/klamm/protocol"

// Marker ends one transaction on one partition. The transaction coordinator sends it, and package produce or, for
// __consumer_offsets, the group coordinator appends it.
type Marker struct {
	protocol.TopicPartition

	// LeaderEpoch and Decision keep a late copy of this marker from ending the producer's next transaction. LeaderEpoch is the
	// partition's, and Decision is the offset of the coordinator's Prepare record. Both are -1 in an operator's abort.
	LeaderEpoch int32
	Decision    int64

	ProducerID    int64
	ProducerEpoch int16
	// CoordinatorEpoch lets the log refuse the markers of a deposed coordinator.
	CoordinatorEpoch int32
	// Commit is false for an abort.
	Commit bool
	// TxnVersion is 2 if the marker also bumps the producer's epoch (KIP-890).
	TxnVersion int16
}
