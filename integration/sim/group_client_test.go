//go:build synctests

package sim

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Use a group to commit and fetch offsets on a coordinator of the scenario's choice, one attempt at a time.

// The key types of FindCoordinator.
const (
	groupKey int8 = 0
	txnKey   int8 = 1
)

func (n *node) findCoordinator(keyType int8, key string) (*node, error) {
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorType, req.CoordinatorKey = keyType, key
	resp, err := ask[*kmsg.FindCoordinatorResponse](n, 3, req)
	if err != nil {
		return nil, err
	}
	return n.c.node(resp.NodeID), kerr.ErrorForCode(resp.ErrorCode)
}

// onCoordinator retries f on the key's coordinator until it succeeds, and returns that node.
func (c *cluster) onCoordinator(keyType int8, key string, f func(*node) error) (coordinator *node) {
	c.t.Helper()
	c.eventually("the coordinator of "+key+" does as asked", func() error {
		n, err := c.observer()
		if err != nil {
			return err
		}
		coordinator, err = n.findCoordinator(keyType, key)
		if err != nil {
			return err
		}
		return f(coordinator)
	})
	return coordinator
}

// group is a consumer group driven by raw requests, as one member or as none.
type group struct {
	c          *cluster
	name       string
	member     string
	generation int32
}

func (c *cluster) newGroup(name string) *group { return &group{c: c, name: name, generation: -1} }

// commit is one attempt.
func (g *group) commit(n *node, p partition, offset int64) error {
	committed := kmsg.NewOffsetCommitRequestTopicPartition()
	committed.Partition, committed.Offset = p.Index, offset
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = g.name, g.member, g.generation
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: p.Topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{committed}}}
	attempt := g.c.history.SendCommit(g.name, p, offset, nil)
	resp, err := ask[*kmsg.OffsetCommitResponse](n, 8, req)
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	switch {
	case err == nil:
		g.c.history.AckCommit(attempt)
	case isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.CoordinatorLoadInProgress):
		g.c.history.RefuseCommit(attempt)
	}
	return err
}

// mustCommit waits for a coordinator that serves, and commits once.
func (g *group) mustCommit(p partition, offset int64) (coordinator *node) {
	g.c.t.Helper()
	coordinator, _ = g.committed(p)
	g.c.must("commit", g.commit(coordinator, p, offset))
	return coordinator
}

// fetch is one attempt. Only stable answers enter the history.
func (g *group) fetch(n *node, p partition, stable bool) (int64, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = g.name, stable
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}
	attempt := g.c.history.SendFetch(g.name, p)
	resp, err := ask[*kmsg.OffsetFetchResponse](n, 7, req)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return 0, err
	}
	got := resp.Topics[0].Partitions[0]
	if stable && got.ErrorCode == 0 {
		g.c.history.Fetched(attempt, got.Offset)
	}
	return got.Offset, kerr.ErrorForCode(got.ErrorCode)
}

// committed retries until it has the stable offset.
func (g *group) committed(p partition) (coordinator *node, offset int64) {
	g.c.t.Helper()
	coordinator = g.c.onCoordinator(groupKey, g.name, func(n *node) (err error) {
		offset, err = g.fetch(n, p, true)
		return err
	})
	return coordinator, offset
}

func (g *group) expectCommitted(p partition, want int64) {
	g.c.t.Helper()
	_, got := g.committed(p)
	g.c.expect(got == want, "group %s has committed %d, want %d", g.name, got, want)
}

// join makes g the only member of a new generation. It sends no heartbeats.
func (g *group) join(session time.Duration) {
	g.c.t.Helper()
	g.c.onCoordinator(groupKey, g.name, func(n *node) error {
		join := kmsg.NewPtrJoinGroupRequest()
		join.Group, join.MemberID, join.ProtocolType = g.name, g.member, "sim"
		join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = int32(session.Milliseconds()), 1000
		join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "only"}}
		joined, err := askWithin[*kmsg.JoinGroupResponse](n, patience, 5, join)
		if err != nil {
			return err
		}
		g.member, g.generation = cmp.Or(joined.MemberID, g.member), joined.Generation
		if err := errors.Join(kerr.ErrorForCode(joined.ErrorCode),
			unless(len(joined.Members) == 1, "%d members", len(joined.Members))); err != nil {
			return fmt.Errorf("join: %w", err)
		}
		sync := kmsg.NewPtrSyncGroupRequest()
		sync.Group, sync.MemberID, sync.Generation = g.name, g.member, g.generation
		sync.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: g.member}}
		synced, err := ask[*kmsg.SyncGroupResponse](n, 3, sync)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(synced.ErrorCode)
	})
}
