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

func (v *visit) visibleGroups(wanted func(id string) bool) []inspect.Group {
	var nodes []int32
	for _, b := range v.view.Brokers() {
		if !b.Fenced {
			nodes = append(nodes, b.ID)
		}
	}
	return slices.DeleteFunc(v.view.Groups(v.Context(), nodes...), func(g inspect.Group) bool {
		return !wanted(g.ID) || !v.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, g.ID)
	})
}

func (v *visit) hides(topic string) bool {
	return !v.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, topic)
}

// visibleLags also returns each group's total, which may be inspect.Unknown.
func (v *visit) visibleLags(groups ...inspect.Group) (lags []inspect.Lag, totals map[string]int64) {
	lags, unanswered := v.view.Lags(v.Context(), groups)
	lags = slices.DeleteFunc(lags, func(l inspect.Lag) bool { return v.hides(l.Topic) })
	totals = make(map[string]int64)
	for id := range unanswered {
		totals[id] = inspect.Unknown
	}
	for _, l := range lags {
		totals[l.Group] = inspect.AddRecords(totals[l.Group], l.Records)
	}
	return lags, totals
}

func (v *visit) groups() (any, error) {
	groups, pager, err := paginate(v, v.visibleGroups(v.matches))
	if err != nil {
		return nil, err
	}
	_, lag := v.visibleLags(groups...)
	return map[string]any{"Rows": groups, "Lag": lag, "Pager": pager, "Query": v.FormValue("q"), "Offline": v.view.GroupsOffline()}, nil
}

type groupPage struct {
	inspect.Group
	Members []inspect.Member
	Lags    []inspect.Lag
	Pager   pager
	Records int64
	Age     time.Duration
	HasAge  bool
}

func (v *visit) group() (any, error) {
	id := v.FormValue("name")
	found := v.visibleGroups(func(other string) bool { return other == id })
	if len(found) == 0 && (len(v.view.Failures()) > 0 || v.view.GroupsOffline()) {
		return nil, failure{http.StatusServiceUnavailable, fmt.Sprintf("Group %q was not found, but not every coordinator answers.", id)}
	}
	if len(found) == 0 {
		return nil, failure{http.StatusNotFound, fmt.Sprintf("There is no group %q that you may describe.", id)}
	}
	members, err := v.view.Members(v.Context(), found[:1])
	if err != nil {
		return nil, err
	}
	for i := range members {
		members[i].Assigned = slices.DeleteFunc(members[i].Assigned, func(tp protocol.TopicPartition) bool { return v.hides(tp.Topic) })
	}
	slices.SortFunc(members, func(a, b inspect.Member) int { return cmp.Compare(a.ID, b.ID) })
	lags, totals := v.visibleLags(found[0])
	page := groupPage{Group: found[0], Members: members, Records: totals[id], HasAge: totals[id] != inspect.Unknown}
	v.view.AddAges(v.Context(), lags)
	for _, l := range lags {
		page.Age, page.HasAge = max(page.Age, l.Age), page.HasAge && l.HasAge
	}
	page.Lags, page.Pager, err = paginate(v, lags)
	return page, err
}
