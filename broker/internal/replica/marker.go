package replica

import "github.com/klamm-mq/klamm/protocol"

// Marker ends one transaction on one partition.
type Marker struct {
	protocol.TopicPartition
	// LeaderEpoch and Decision keep a late copy of this marker from ending the
	// producer's next transaction. Decision is the offset of the coordinator's
	// Prepare record. Both are -1 in an operator's abort.
	LeaderEpoch int32
	Decision    int64

	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
	TxnVersion       int16
}
