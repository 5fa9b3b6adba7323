package inspect

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// groupsPerRequest keeps a request far below its size limit.
const groupsPerRequest = 100

// These are the types of groups that have requests of their own, as ListGroups names them. Every other group is a classic one.
const (
	ConsumerGroup = "consumer" // KIP-848
	ShareGroup    = "share"    // KIP-932
)

// Group is a group of any type, as ListGroups describes it.
type Group struct {
	ID, Type, State string
	Coordinator     int32
}

// Groups lists the groups that the given brokers coordinate, sorted by ID. Failures names the brokers whose list is not whole.
func (v *View) Groups(ctx context.Context, brokers ...int32) (groups []Group) {
	for _, broker := range brokers {
		resp, err := ask[*kmsg.ListGroupsResponse](ctx, v, broker, &kmsg.ListGroupsRequest{Version: 5})
		if err != nil {
			continue
		}
		// A coordinator that is still loading some of its partitions gives an error along with the groups of the others.
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			v.failures[broker] = fmt.Errorf("broker %d: %w", broker, err)
		}
		for _, g := range resp.Groups {
			groups = append(groups, Group{ID: g.Group, Type: g.GroupType, State: g.GroupState, Coordinator: broker})
		}
	}

	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.ID, b.ID) })
	return groups
}

// GroupsOffline reports whether some groups have no coordinator, and so are in no broker's list.
func (v *View) GroupsOffline() bool {
	offsets := v.Topic(systopic.Offsets)
	return offsets != nil && slices.ContainsFunc(offsets.Partitions, func(p *image.Partition) bool { return p.Leader == image.NoLeader })
}

// perRequest yields the groups in lists that one request can ask about: of one type, with one coordinator, and not too many.
func perRequest(groups []Group) iter.Seq[[]Group] {
	type destination struct {
		groupType   string
		coordinator int32
	}
	return func(yield func([]Group) bool) {
		unfilled := make(map[destination][]Group)
		for _, g := range groups {
			to := destination{g.Type, g.Coordinator}
			unfilled[to] = append(unfilled[to], g)
			if len(unfilled[to]) < groupsPerRequest {
				continue
			}
			if !yield(unfilled[to]) {
				return
			}
			delete(unfilled, to)
		}

		for _, list := range unfilled {
			if !yield(list) {
				return
			}
		}
	}
}

// groupError returns the error of a group's code. A group that was deleted since it was listed is no error: it merely has nothing.
func groupError(code int16) error {
	if code == kerr.GroupIDNotFound.Code {
		return nil
	}
	return kerr.ErrorForCode(code)
}
