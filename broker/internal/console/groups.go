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
	"github.com/klamm-mq/klamm/protocol/private"
)

func groupRoutes() []route {
	const people = "M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7zM2.5 20a6.5 6.5 0 0 1 13 0" +
		"M16 4.3a3.5 3.5 0 0 1 0 6.4M18 14.5a6.5 6.5 0 0 1 3.5 5.5"
	return []route{
		{path: "groups", title: "Groups", icon: people, page: (*pageRequest).groupsPage},
		{path: "group", title: "Group", under: "groups", page: (*pageRequest).groupPage},
	}
}

type groupsPage struct {
	Groups *table[groupRow]
	// Offline is set if some groups cannot be listed, because they have no coordinator.
	Offline bool
}

type groupRow struct {
	inspect.Group
	Lag int64 // It may be inspect.Unknown.
}

// unhealthy is true of a group that is rebalancing, has records to read and nobody to read them, or whose lag is not known.
func (g groupRow) unhealthy() bool {
	return g.Lag == inspect.Unknown || g.State != "Stable" && (g.State != "Empty" || g.Lag > 0)
}

// groupsPage lists the groups that the user may describe. It asks for the lags of only those that it shows, unless the lag decides which.
func (r *pageRequest) groupsPage() (any, error) {
	var rows []groupRow
	for _, group := range r.visibleGroups(func(string) bool { return true }) {
		rows = append(rows, groupRow{Group: group})
	}
	groups, err := newTable(r, rows, tableSpec[groupRow]{
		noun: "groups", order: "name",
		columns: []column[groupRow]{
			sortedColumn("Name", func(g groupRow) string { return g.ID }),
			sortedColumn("State", func(g groupRow) string { return g.State }),
			numberColumn("Lag", func(g groupRow) int64 { return g.Lag }).filled(),
			sortedColumn("Type", func(g groupRow) string { return g.Type }),
			sortedColumn("Coordinator", func(g groupRow) int32 { return g.Coordinator }),
		},
		search:    func(g groupRow) string { return g.ID },
		unhealthy: groupRow.unhealthy, unhealthyNeedsFill: true,
		fill: r.fillLags,
	})
	return groupsPage{Groups: groups, Offline: r.view.GroupsOffline()}, err
}

func (r *pageRequest) fillLags(rows []groupRow) {
	groups := make([]inspect.Group, len(rows))
	for i, row := range rows {
		groups[i] = row.Group
	}
	_, totals := r.visibleLags(groups...)
	for i := range rows {
		rows[i].Lag = totals[rows[i].ID]
	}
}

type groupPage struct {
	inspect.Group
	Members     *table[inspect.Member]
	MemberCount int
	Partitions  *table[lagRow]
	Charts      *charts
	Queue       *queueView // It is nil unless this is a share group.

	// These sum up all the group's partitions, not only those that are shown. The age counts only if that of every partition is known.
	Records int64
	Age     time.Duration
	HasAge  bool
}

type lagRow struct {
	inspect.Lag
	// Owners are the members to which the partition is assigned. Only in a share group are there several.
	Owners []*inspect.Member
}

func (l lagRow) owner() string {
	if len(l.Owners) == 0 {
		return ""
	}
	return l.Owners[0].ClientID + " " + l.Owners[0].Host
}

// groupPage shows one group's members, and its lag on each partition.
func (r *pageRequest) groupPage() (any, error) {
	group, err := r.findGroup(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	r.title = "Group " + group.ID
	members, err := r.visibleMembers(group)
	if err != nil {
		return nil, err
	}
	lags, totals := r.visibleLags(group)
	r.view.AddAges(r.Context(), lags, r.options.ReadableAfter)

	page := groupPage{Group: group, MemberCount: len(members), Records: totals[group.ID]}
	page.Charts = r.historyCharts(private.HistoryArgs{Group: []byte(group.ID)})
	page.HasAge = page.Records != inspect.Unknown
	for _, lag := range lags {
		page.Age = max(page.Age, lag.Age)
		page.HasAge = page.HasAge && lag.HasAge
	}
	page.Partitions, err = r.lagTable(lags, members)
	if err != nil {
		return nil, err
	}
	page.Queue, err = r.queueView(group)
	if err != nil {
		return nil, err
	}
	page.Members, err = newTable(r, members, tableSpec[inspect.Member]{
		noun: "members", prefix: "members_", order: "client",
		columns: []column[inspect.Member]{
			sortedColumn("Client", func(m inspect.Member) string { return m.ClientID }),
			sortedColumn("Host", func(m inspect.Member) string { return m.Host }),
			sortedColumn("Assigned", func(m inspect.Member) int { return len(m.Assigned) }),
			sortedColumn("Member ID", func(m inspect.Member) string { return m.ID }),
		},
	})
	return page, err
}

// lagTable takes a partition for unhealthy if its lag is not known, or if it has records to read and no owner.
func (r *pageRequest) lagTable(lags []inspect.Lag, members []inspect.Member) (*table[lagRow], error) {
	owners := make(map[protocol.TopicPartition][]*inspect.Member)
	for _, member := range members {
		for _, tp := range member.Assigned {
			owners[tp] = append(owners[tp], &member)
		}
	}
	rows := make([]lagRow, len(lags))
	for i, lag := range lags {
		rows[i] = lagRow{Lag: lag, Owners: owners[lag.TopicPartition]}
	}
	return newTable(r, rows, tableSpec[lagRow]{
		noun: "partitions", order: "topic",
		columns: []column[lagRow]{
			sortedColumn("Topic", func(l lagRow) string { return l.Topic }),
			sortedColumn("Partition", func(l lagRow) int32 { return l.Partition }),
			numberColumn("Lag", func(l lagRow) int64 { return l.Records }),
			numberColumn("Age", func(l lagRow) time.Duration { return l.Age }),
			sortedColumn("Owner", lagRow.owner),
			numberColumn("Committed", func(l lagRow) int64 { return l.Committed }),
			numberColumn("End", func(l lagRow) int64 { return l.HighWatermark }),
		},
		search:    func(l lagRow) string { return l.Topic + " " + l.owner() },
		unhealthy: func(l lagRow) bool { return l.Records == inspect.Unknown || l.Records > 0 && len(l.Owners) == 0 },
	})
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
