package group

import (
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

// The types of group, as ListGroups names them.
const (
	classicGroupType  = "classic"
	consumerGroupType = "consumer"
	shareGroupType    = "share"
)

// group is a group ID and its offsets. Both outlast a change of protocol, which replaces only the membership.
type group struct {
	shard *shard
	id    string
	// membership is never nil once the shard has loaded. A group that only stores offsets is an empty classic one.
	membership groupProtocol
	offsets    offsets
	pending    map[int64]offsets // Offsets of open transactions, by producer ID.
	usage

	// replayed is used during a load only. It holds the newest value of each consumer or share group record.
	replayed map[recordKey]any
}

// groupProtocol is what differs between the types of group: classicGroup, consumerGroup (KIP-848) and shareGroup
// (KIP-932). Offsets, expiry, limits and the admin requests see a group only through it.
//
// A new protocol is one more type with these methods, its own requests, and a case in restoreMembership. The types
// embed *group, so group must have no method of the same name as one here: it would stand in for a forgotten one.
type groupProtocol interface {
	// summary returns the group as ListGroups shows it.
	summary() kmsg.ListGroupsResponseGroup
	// empty reports whether the group has no members, and so may be deleted.
	empty() bool
	// hasPendingMembers reports whether a client has been given a member ID and is expected to join with it.
	hasPendingMembers() bool
	// memoryBytes estimates what the membership takes in memory.
	memoryBytes() int
	// discard stops the timers and writes tombstones for the protocol's records. It leaves the offsets.
	discard()

	// validateOffsetCommit checks that the sender may commit, and validateOffsetFetch that it may fetch.
	validateOffsetCommit(op *commitOp) error
	validateOffsetFetch(memberID *string, memberEpoch int32) error
	// validateOffsetDelete checks that OffsetDelete can tell which of the group's topics are unused.
	validateOffsetDelete() error
	// subscribedTo reports whether a member may be consuming the topic. Its offsets neither expire nor can be deleted.
	subscribedTo(topic string) bool
	// retentionStartMs returns the time from which an offset's retention counts, or false if none may expire now.
	retentionStartMs(committed *offset) (ms int64, ok bool)

	// storesProgress reports whether the protocol keeps positions of its own, apart from committed offsets.
	storesProgress() bool
	// expirable reports whether the group may go, given that it has no members or offsets and has been idle for idleMs.
	expirable(idleMs, retentionMs int64) bool
	// onTopicsDeleted drops what the protocol keeps for topics whose deletion is in the shard's image.
	onTopicsDeleted()
	// appendPositions appends the partitions that the group consumes and has no committed offset for.
	appendPositions(positions []Position) []Position
}

// classicMembership is a groupProtocol that serves the requests of the classic protocol. A consumer group does so too,
// which lets an application change protocols in a rolling restart.
type classicMembership interface {
	// joinClassic and syncClassic either fail, or see to it that exactly one response is sent to the reply channel.
	joinClassic(op *joinOp) error
	syncClassic(req *kmsg.SyncGroupRequest, reply chan<- kmsg.SyncGroupResponse) error
	heartbeatClassic(req *kmsg.HeartbeatRequest) error
	// leaveClassic removes the members, and sets the error code of each.
	leaveClassic(leaving []kmsg.LeaveGroupResponseMember)
}

// classicMembership returns the group that serves a classic member's request, or UNKNOWN_MEMBER_ID.
func (s *shard) classicMembership(groupID string) (classicMembership, error) {
	if g := s.groups[groupID]; g != nil {
		if membership, ok := g.membership.(classicMembership); ok {
			return membership, nil
		}
	}
	return nil, kerr.UnknownMemberID
}

// findGroup returns a group of the protocol P, or GROUP_ID_NOT_FOUND. groupType names P in the error's message.
func findGroup[P groupProtocol](s *shard, groupID, groupType string) (P, error) {
	var none P
	g := s.groups[groupID]
	if g == nil {
		return none, notFound(groupID, g, groupType)
	}
	membership, ok := g.membership.(P)
	if !ok {
		return none, notFound(groupID, g, groupType)
	}
	return membership, nil
}

// replaceMembership deletes the records of the group's protocol, if it has one yet, and puts next in its place.
func (g *group) replaceMembership(next groupProtocol) {
	if g.membership != nil {
		g.membership.discard()
	}
	g.membership = next
}

// put writes one of the group's records. name is the member ID or regular expression in its key, if it has one.
func (g *group) put(kind recordKind, name string, value recordValue) {
	g.shard.put(recordKey{kind: kind, group: g.id, name: name}, value)
}

// config returns the group's settings: its own, over the broker's defaults.
func (g *group) config() *config.Group {
	return g.shard.opts.Config().Group(g.shard.image.GroupConfigs(g.id))
}

// delete removes an empty group. Its offsets go first, since any that stayed would bring it back.
func (g *group) delete() {
	g.deleteOffsets(func(protocol.TopicPartition, *offset) bool { return true })
	g.membership.discard()
	g.shard.Split()
	g.releaseMemory()
	delete(g.shard.groups, g.id)
}

func (g *group) debug() *zerolog.Event { return g.shard.opts.Log.Debug().Str("group", g.id) }

func (g *group) info() *zerolog.Event { return g.shard.opts.Log.Info().Str("group", g.id) }

// notFound explains that g, which may be nil, is not a group of the wanted type.
func notFound(id string, g *group, wanted string) error {
	if g == nil {
		return protocol.Errorf(kerr.GroupIDNotFound, "group %q does not exist", id)
	}
	return protocol.Errorf(kerr.GroupIDNotFound, "group %q is not a %s group", id, wanted)
}
