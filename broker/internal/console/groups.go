package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol"
)

type groupsPage struct {
	Rows []inspect.Group
	// Lag has each group's total, which may be inspect.Unknown.
	Lag   map[string]int64
	Pager pager
	Query string
	// Offline is set if some groups cannot be listed, because they have no coordinator.
	Offline bool
}

// groupsPage lists the groups that the user may describe. It asks for the lags of only those that it shows.
func (r *pageRequest) groupsPage() (any, error) {
	groups, pager, err := paginate(r, r.visibleGroups(r.matchesSearch))
	if err != nil {
		return nil, err
	}
	_, totals := r.visibleLags(groups...)
	return groupsPage{Rows: groups, Lag: totals, Pager: pager, Query: r.searchText(), Offline: r.view.GroupsOffline()}, nil
}

type groupPage struct {
	inspect.Group
	Members []inspect.Member
	Lags    []inspect.Lag
	Pager   pager

	// These sum up all the group's partitions, not only those in Lags. The age counts only if that of every partition is known.
	Records int64
	Age     time.Duration
	HasAge  bool
}

// groupPage shows one group's members, and its lag on each partition.
func (r *pageRequest) groupPage() (any, error) {
	group, err := r.findGroup(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	members, err := r.visibleMembers(group)
	if err != nil {
		return nil, err
	}
	lags, totals := r.visibleLags(group)
	r.view.AddAges(r.Context(), lags, r.options.ReadableAfter)

	page := groupPage{Group: group, Members: members, Records: totals[group.ID]}
	page.HasAge = page.Records != inspect.Unknown
	for _, lag := range lags {
		page.Age = max(page.Age, lag.Age)
		page.HasAge = page.HasAge && lag.HasAge
	}
	page.Lags, page.Pager, err = paginate(r, lags)
	return page, err
}

// findGroup says that there is no such group only if every coordinator has answered.
func (r *pageRequest) findGroup(id string) (inspect.Group, error) {
	found := r.visibleGroups(func(other string) bool { return other == id })
	switch {
	case len(found) > 0:
		return found[0], nil
	case len(r.view.Failures()) > 0 || r.view.GroupsOffline():
		message := fmt.Sprintf("Group %q was not found, but not every coordinator answers.", id)
		return inspect.Group{}, statusError{http.StatusServiceUnavailable, message}
	default:
		return inspect.Group{}, statusError{http.StatusNotFound, fmt.Sprintf("There is no group %q that you may describe.", id)}
	}
}

// visibleGroups returns the wanted groups that the user may describe, from all running brokers.
func (r *pageRequest) visibleGroups(wanted func(id string) bool) []inspect.Group {
	var running []int32
	for _, broker := range r.view.Brokers() {
		if !broker.Fenced {
			running = append(running, broker.ID)
		}
	}
	return slices.DeleteFunc(r.view.Groups(r.Context(), running...), func(g inspect.Group) bool {
		return !wanted(g.ID) || !r.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, g.ID)
	})
}

// visibleMembers returns a group's members by ID, without the partitions of topics that the user may not describe.
func (r *pageRequest) visibleMembers(group inspect.Group) ([]inspect.Member, error) {
	members, err := r.view.Members(r.Context(), []inspect.Group{group})
	if err != nil {
		return nil, err
	}

	hidden := func(tp protocol.TopicPartition) bool { return !r.mayDescribeTopic(tp.Topic) }
	for i := range members {
		members[i].Assigned = slices.DeleteFunc(members[i].Assigned, hidden)
	}
	slices.SortFunc(members, func(a, b inspect.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members, nil
}

// visibleLags returns the groups' lags on the topics that the user may describe, and each group's total of those. A total may be
// inspect.Unknown.
func (r *pageRequest) visibleLags(groups ...inspect.Group) (lags []inspect.Lag, totals map[string]int64) {
	lags, unanswered := r.view.Lags(r.Context(), groups)
	lags = slices.DeleteFunc(lags, func(lag inspect.Lag) bool { return !r.mayDescribeTopic(lag.Topic) })

	totals = make(map[string]int64)
	for id := range unanswered {
		totals[id] = inspect.Unknown
	}
	for _, lag := range lags {
		totals[lag.Group] = inspect.AddRecords(totals[lag.Group], lag.Records)
	}
	return lags, totals
}
