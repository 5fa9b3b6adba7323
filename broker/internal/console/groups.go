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

func (v *visit) visibleLags(groups ...inspect.Group) []inspect.Lag {
	return slices.DeleteFunc(v.view.Lags(v.Context(), groups), func(l inspect.Lag) bool { return v.hides(l.Topic) })
}

func (v *visit) groups() (any, error) {
	groups, pager, err := paginate(v, v.visibleGroups(v.matches))
	if err != nil {
		return nil, err
	}
	lag := make(map[string]int64)
	for _, l := range v.visibleLags(groups...) {
		lag[l.Group] += l.Records
	}
	return map[string]any{"Rows": groups, "Lag": lag, "Pager": pager, "Query": v.FormValue("q")}, nil
}

type groupPage struct {
	inspect.Group
	Members []inspect.Member
	Lags    []inspect.Lag
	Pager   pager
	Records int64
	Age     time.Duration
}

func (v *visit) group() (any, error) {
	id := v.FormValue("name")
	found := v.visibleGroups(func(other string) bool { return other == id })
	if len(found) == 0 {
		return nil, failure{http.StatusNotFound, fmt.Sprintf("There is no group %q that you may describe.", id)}
	}
	members, err := v.view.Members(v.Context(), found[0])
	if err != nil {
		return nil, err
	}
	for i := range members {
		members[i].Assigned = slices.DeleteFunc(members[i].Assigned, func(tp protocol.TopicPartition) bool { return v.hides(tp.Topic) })
	}
	slices.SortFunc(members, func(a, b inspect.Member) int { return cmp.Compare(a.ID, b.ID) })
	page, lags := groupPage{Group: found[0], Members: members}, v.visibleLags(found[0])
	v.view.AddAges(v.Context(), lags)
	for _, l := range lags {
		page.Records, page.Age = page.Records+l.Records, max(page.Age, l.Age)
	}
	page.Lags, page.Pager, err = paginate(v, lags)
	return page, err
}
