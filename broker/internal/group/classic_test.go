package group

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestSecondMemberJoinsASettledGroup(t *testing.T) {
	scenario(t, func(f *fixture) {
		began := time.Now()
		first := f.stableAlone(joinRequest("", "a"), "all")
		req := joinRequest("", "a")
		req.Version = 9
		invited := <-f.join(req)
		f.code(invited.ErrorCode, kerr.MemberIDRequired)
		f.code(f.heartbeat(first), nil)
		req.MemberID = invited.MemberID
		waiting := f.join(req)
		f.code(f.heartbeat(first), kerr.RebalanceInProgress)
		f.code(f.commit(first.MemberID, 1, "a", 0, 5), nil)

		leader, follower := <-f.join(joinRequest(first.MemberID, "a")), <-waiting
		f.equal([]any{leader.Generation, len(leader.Members), follower.LeaderID, len(follower.Members)},
			[]any{int32(2), 2, first.MemberID, 0})
		f.code(f.commit(first.MemberID, 1, "a", 0, 6), kerr.IllegalGeneration)
		f.code(f.commit(first.MemberID, 2, "a", 0, 6), kerr.RebalanceInProgress)

		f.log.Hold()
		followerSync, leaderSync := f.sync(follower), f.sync(leader, leader.MemberID, "L", follower.MemberID, "F")
		f.equal(len(followerSync)+len(leaderSync), 0)
		f.code(f.heartbeat(leader), nil)
		f.log.Release()
		f.equal(string((<-followerSync).MemberAssignment)+string((<-leaderSync).MemberAssignment), "FL")
		f.groupIs("classic Stable")
		f.equal(time.Since(began), time.Duration(0))
	})
}

func TestJoinRefusals(t *testing.T) {
	scenario(t, func(f *fixture) {
		refused := func(want *kerr.Error, edit func(*kmsg.JoinGroupRequest)) {
			f.t.Helper()
			req := joinRequest("", "a")
			edit(req)
			resp := <-f.join(req)
			f.code(resp.ErrorCode, want)
			f.equal([]any{resp.Generation, *resp.Protocol}, []any{int32(-1), ""})
		}
		refused(kerr.InvalidGroupID, func(r *kmsg.JoinGroupRequest) { r.Group = "" })
		refused(kerr.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
		refused(kerr.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 })
		refused(kerr.UnknownMemberID, func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
		refused(kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })
		first := f.stableAlone(joinRequest("", "a"), "")
		refused(kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
		refused(kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "sticky" })
		f.join(joinRequest("", "a"))
		f.join(joinRequest(first.MemberID, "a"))
		refused(kerr.GroupMaxSizeReached, func(*kmsg.JoinGroupRequest) {})
	}, "group.max.size", "2")
}

func TestProtocolIsChosenByVote(t *testing.T) {
	offer := func(names ...string) *kmsg.JoinGroupRequest {
		req := joinRequest("")
		req.Protocols = nil
		for _, name := range names {
			req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(name)})
		}
		return req
	}
	scenario(t, func(f *fixture) {
		first := f.join(offer("range", "sticky", "range"))
		f.join(offer("custom", "sticky", "range"))
		f.join(offer("custom", "sticky", "range"))
		leader := <-first
		f.equal([]string{*leader.Protocol, string(leader.Members[0].ProtocolMetadata)}, []string{"sticky", "sticky"})
	}, "group.initial.rebalance.delay.ms", "1000")
}

func TestInitialDelayGathersMembers(t *testing.T) {
	scenario(t, func(f *fixture) {
		began := time.Now()
		first := f.join(joinRequest("", "a"))
		time.Sleep(2 * time.Second)
		f.join(joinRequest("", "a"))
		f.equal([]any{len((<-first).Members), time.Since(began)}, []any{2, 6 * time.Second})
	}, "group.initial.rebalance.delay.ms", "3000")
}

func TestSilentMembersAreRemoved(t *testing.T) {
	keepAlive := func(f *fixture, d time.Duration, members ...*kmsg.JoinGroupResponse) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
			for _, m := range members {
				f.heartbeat(m)
			}
		}
	}
	t.Run("session", func(t *testing.T) {
		scenario(t, func(f *fixture) {
			leader, follower := f.stablePair(joinRequest("", "a"), joinRequest("", "a"))
			keepAlive(f, 9*time.Second, follower)
			f.code(f.heartbeat(follower), nil)
			keepAlive(f, 2*time.Second, follower)
			f.code(f.heartbeat(leader), kerr.UnknownMemberID)
			f.equal((<-f.join(joinRequest(follower.MemberID, "a"))).LeaderID, follower.MemberID)
		})
	})
	t.Run("join", func(t *testing.T) {
		scenario(t, func(f *fixture) {
			leader, follower := f.stablePair(joinRequest("", "a"), joinRequest("", "a"))
			waiting := f.join(joinRequest(leader.MemberID, "a"))
			keepAlive(f, 29*time.Second, follower)
			f.equal(len(waiting), 0)
			keepAlive(f, 2*time.Second, follower)
			f.equal(len((<-waiting).Members), 1)
		})
	})
	t.Run("sync", func(t *testing.T) {
		scenario(t, func(f *fixture) {
			member := <-f.join(joinRequest("", "a"))
			keepAlive(f, 31*time.Second, member)
			f.groupIs("classic Empty")
		})
	})
}

func TestStaticMemberRestartsWithoutRebalance(t *testing.T) {
	scenario(t, func(f *fixture) {
		leader, follower := f.stablePair(staticJoinRequest("one"), staticJoinRequest("two"))
		restarted := <-f.join(staticJoinRequest("one"))
		f.equal([]any{restarted.Generation, restarted.SkipAssignment, restarted.LeaderID},
			[]any{leader.Generation, true, restarted.MemberID})
		f.failOver()
		f.equal(string((<-f.sync(restarted)).MemberAssignment), "L")
		f.code(f.heartbeat(follower), nil)
		f.code(f.Heartbeat(f.ctx, &kmsg.HeartbeatRequest{
			Version: 4, Group: testGroup, MemberID: leader.MemberID, InstanceID: new("one"), Generation: leader.Generation,
		}).ErrorCode, kerr.FencedInstanceID)

		old := staticJoinRequest("one")
		old.Version = 5
		f.equal((<-f.join(old)).LeaderID, restarted.MemberID)

		left := f.LeaveGroup(f.ctx, &kmsg.LeaveGroupRequest{
			Version: 5, Group: testGroup, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("one")}, {InstanceID: new("three")}},
		})
		f.code(left.Members[0].ErrorCode, nil)
		f.code(left.Members[1].ErrorCode, kerr.UnknownMemberID)
		f.code(f.heartbeat(follower), kerr.RebalanceInProgress)
	})
}

func TestClassicGroupSurvivesFailOver(t *testing.T) {
	scenario(t, func(f *fixture) {
		leader, follower := f.stablePair(joinRequest("", "a"), joinRequest("", "b"))
		describe := func() any { return f.DescribeGroups(f.ctx, &kmsg.DescribeGroupsRequest{Groups: []string{testGroup}}) }
		before := describe()
		waiting := f.join(joinRequest("", "a"))
		f.failOver()
		f.code((<-waiting).ErrorCode, kerr.NotCoordinator)
		f.equal(describe(), before)
		f.code(f.commit(leader.MemberID, leader.Generation, "a", 0, 1), nil)
		time.Sleep(11 * time.Second)
		f.code(f.heartbeat(follower), kerr.UnknownMemberID)
	})
}

func TestOversizedAssignmentOnlyRebalances(t *testing.T) {
	scenario(t, func(f *fixture) {
		joined := <-f.join(joinRequest("", "a"))
		f.code((<-f.sync(joined, joined.MemberID, strings.Repeat("x", 2<<20))).ErrorCode, kerr.UnknownServerError)
		f.code(f.heartbeat(joined), kerr.RebalanceInProgress)
	})
}

func TestLongClientIDStillFitsInAMemberID(t *testing.T) {
	scenario(t, func(f *fixture) {
		joined := f.JoinGroup(f.ctx, Client{ID: strings.Repeat("x", 32767)}, joinRequest("", "a"))
		f.code((<-f.sync(joined)).ErrorCode, nil)
		f.failOver()
		f.code(f.heartbeat(joined), nil)
		f.groupIs("classic Stable")
	})
}

func TestDeleteAndDescribeGroups(t *testing.T) {
	scenario(t, func(f *fixture) {
		remove := func() int16 {
			return f.DeleteGroups(f.ctx, &kmsg.DeleteGroupsRequest{Groups: []string{testGroup}}).Groups[0].ErrorCode
		}
		member := f.stableAlone(joinRequest("", "a"), "")
		f.code(f.commit(member.MemberID, 1, "a", 0, 5), nil)
		f.code(remove(), kerr.NonEmptyGroup)
		listed := func(state, kind string) int {
			return len(f.ListGroups(f.ctx, &kmsg.ListGroupsRequest{StatesFilter: []string{state}, TypesFilter: []string{kind}}).Groups)
		}
		f.equal([]int{listed(" STABLE", "Classic"), listed("Empty", "classic"), listed("Stable", "consumer")}, []int{1, 0, 0})
		f.code(f.leave(member.MemberID), nil)
		f.code(remove(), nil)
		f.failOver()
		f.code(remove(), kerr.GroupIDNotFound)
		f.offsetsAre()
		for version, want := range map[int16]*kerr.Error{5: nil, 6: kerr.GroupIDNotFound} {
			g := f.DescribeGroups(f.ctx, &kmsg.DescribeGroupsRequest{Version: version, Groups: []string{testGroup}}).Groups[0]
			f.code(g.ErrorCode, want)
			f.equal(g.State, "Dead")
		}
	})
}
