package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestGroupsAreLimited(t *testing.T) {
	scenario(t, func(f *fixture) {
		first := commitRequest("", -1, "a", 0, 1)
		first.Group = "first"
		for range 2 {
			f.code(f.OffsetCommit(f.ctx, first).Topics[0].Partitions[0].ErrorCode, nil)
		}
		f.code(f.commit("", -1, "a", 0, 1), kerr.GroupMaxSizeReached)
		f.code((<-f.join(joinRequest("", "a"))).ErrorCode, kerr.GroupMaxSizeReached)
		f.code((&consumer{f: f, id: "m"}).subscribe("a"), kerr.GroupMaxSizeReached)
		f.change(&image.FeatureRecord{Name: image.ShareVersion, Level: 1})
		share := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: testGroup, MemberID: "m", SubscribedTopicNames: []string{"a"}}
		f.code(f.ShareGroupHeartbeat(f.ctx, Client{}, share).ErrorCode, kerr.GroupMaxSizeReached)
		f.equal(f.groups(), []string{"first classic Empty"})

		f.code(f.DeleteGroups(f.ctx, &kmsg.DeleteGroupsRequest{Groups: []string{"first"}}).Groups[0].ErrorCode, nil)
		f.consumer("m", "a")
	}, "max.groups", "1")
}

func TestUnusedMemberIDsAreLimited(t *testing.T) {
	scenario(t, func(f *fixture) {
		ask := func(member string) *kmsg.JoinGroupResponse {
			req := joinRequest(member, "a")
			req.Version = 4
			return f.JoinGroup(f.ctx, Client{}, req)
		}
		var id string
		for range extraPendingMembers + 2 {
			resp := ask("")
			f.code(resp.ErrorCode, kerr.MemberIDRequired)
			id = resp.MemberID
		}
		f.code(ask("").ErrorCode, kerr.GroupMaxSizeReached)
		f.code(ask(id).ErrorCode, nil)
		f.code(ask("").ErrorCode, kerr.MemberIDRequired)
	}, "group.max.size", "2")
}
