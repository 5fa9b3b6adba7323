package protocol

import "github.com/twmb/franz-go/pkg/kerr"

// MaxShareMemberIDLen is Kafka's limit on the ID that a share consumer gives itself: the length of a UUID.
const MaxShareMemberIDLen = 36

// ErrShareMemberID refuses a share consumer's ID.
var ErrShareMemberID = Errorf(kerr.InvalidRequest, "the member ID must have 1 to %d characters", MaxShareMemberIDLen)
