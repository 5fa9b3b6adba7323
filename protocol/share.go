package protocol

import "github.com/twmb/franz-go/pkg/kerr"

// MaxShareMemberIDLen is Kafka's limit on the ID that a share consumer gives itself: the length of a UUID.
const MaxShareMemberIDLen = 36

// ErrShareMemberID refuses a share consumer's ID.
var ErrShareMemberID = Errorf(kerr.InvalidRequest, "the member ID must have 1 to %d characters", MaxShareMemberIDLen)

// The headers of a dead letter (KIP-1191). Their values are text.
const (
	DeadLetterPrefix        = "__dlq.errors."
	DeadLetterTopic         = DeadLetterPrefix + "topic"
	DeadLetterPartition     = DeadLetterPrefix + "partition"
	DeadLetterOffset        = DeadLetterPrefix + "offset"
	DeadLetterGroup         = DeadLetterPrefix + "group"
	DeadLetterDeliveryCount = DeadLetterPrefix + "delivery.count"
	DeadLetterMessage       = DeadLetterPrefix + "message"
)

// RedriveSuffix follows a share group's name in that of the consumer group, and in the transactional ID, with which its dead
// letters are redriven.
const RedriveSuffix = ".redrive"
