package clientfaults

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// joinSecond has a member join a settled group, as franz-go does, and returns each side's JoinGroup reply.
func joinSecond(first, second conn) (leader, follower *kmsg.JoinGroupResponse) {
	leader = first.joinAlone(3, joinRequest("readers", ""))
	named := ask[*kmsg.JoinGroupResponse](second, 9, joinRequest("readers", ""))
	second.refused(named.ErrorCode, kerr.MemberIDRequired)
	join := joinRequest("readers", named.MemberID)
	second.send(9, join)
	first.eventually("the first member hears of the rebalance", func() bool {
		return first.heartbeat("readers", leader) == kerr.RebalanceInProgress.Code
	})
	leader = ask[*kmsg.JoinGroupResponse](first, 9, joinRequest("readers", leader.MemberID))
	follower = receive[*kmsg.JoinGroupResponse](second, join)
	first.ok(leader.ErrorCode, follower.ErrorCode)
	return leader, follower
}

// https://github.com/nisshi-io/nisshi/issues/625
func TestSecondMemberIsKeptThroughTheRebalance(t *testing.T) {
	cluster, first := start(t)
	second := dial(t, cluster.Addr())
	leader, follower := joinSecond(first, second)
	if len(leader.Members) != 2 || follower.Generation != leader.Generation || follower.LeaderID != leader.MemberID {
		t.Fatalf("the leader got %+v and the follower %+v, want one generation of two", leader, follower)
	}
	shares := map[string]string{leader.MemberID: "0,1", follower.MemberID: "2"}
	a := ask[*kmsg.SyncGroupResponse](first, 4, syncRequest("readers", leader, shares))
	b := ask[*kmsg.SyncGroupResponse](second, 4, syncRequest("readers", follower, nil))
	first.ok(a.ErrorCode, b.ErrorCode, first.heartbeat("readers", leader), second.heartbeat("readers", follower))
	if string(a.MemberAssignment) != "0,1" || string(b.MemberAssignment) != "2" {
		t.Errorf("the shares are %q and %q, want 0,1 and 2", a.MemberAssignment, b.MemberAssignment)
	}
}

// https://github.com/nisshi-io/nisshi/pull/680
func TestFollowerThatSyncsFirstWaitsForItsAssignment(t *testing.T) {
	cluster, first := start(t)
	second := dial(t, cluster.Addr())
	leader, follower := joinSecond(first, second)
	sync := syncRequest("readers", follower, nil)
	second.send(4, sync)
	first.ok(first.heartbeat("readers", leader)) // a round trip, for the follower to get ahead
	const opaque = "\x00\xffnot a consumer's assignment"
	first.ok(ask[*kmsg.SyncGroupResponse](first, 4, syncRequest("readers", leader, map[string]string{follower.MemberID: opaque})).ErrorCode)
	synced := receive[*kmsg.SyncGroupResponse](second, sync)
	second.ok(synced.ErrorCode)
	if string(synced.MemberAssignment) != opaque {
		t.Errorf("the follower got %q, want %q", synced.MemberAssignment, opaque)
	}
}

// sarama of 2020 gives up at COORDINATOR_LOAD_IN_PROGRESS.
// https://github.com/IBM/sarama/issues/1715
func TestCoordinatorServesOnceItIsNamed(t *testing.T) {
	cluster, c := start(t)
	c.joinAlone(1, joinRequest("first", ""))
	events := c.createTopic("events")
	for offset := range int64(100) { // something to load
		c.commit(2, "history", events, offset)
	}
	cluster.Node(1).Restart()
	dial(t, cluster.Addr()).joinAlone(1, joinRequest("second", ""))
}

// A Connect worker creates its topics at every start.
// https://github.com/streamnative/kop/issues/591
func TestCreatingAnExistingTopicFailsForThatTopicAlone(t *testing.T) {
	_, c := start(t)
	c.createTopic("connect-offsets")
	codes := map[string]int16{}
	for _, created := range c.createTopics(5, newTopic("connect-offsets"), newTopic("connect-status")) {
		codes[created.Topic] = created.ErrorCode
	}
	c.refused(codes["connect-offsets"], kerr.TopicAlreadyExists)
	c.ok(codes["connect-status"])
	if topics := c.metadata(1).Topics; len(topics) != 2 {
		t.Errorf("there are %d topics, want 2", len(topics))
	}
}
