package broker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// Above 5,000 groups a scrape ranks them in the coordinator's memory, and must come to the same lags as by asking for each.
func TestAScrapeOfManyGroupsReportsThoseFurthestBehind(t *testing.T) {
	const reported, caughtUp = 5000, 5100
	n := brokertest.Start(t, brokertest.Set("group.initial.rebalance.delay.ms", "0")).Node(1)
	client := connect(t, n, kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("t"))
	must(t, client.ProduceSync(t.Context(), &kgo.Record{}, &kgo.Record{}, &kgo.Record{}).FirstErr())
	commit := func(group string, offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset("t", 0, offset, -1)
		must(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), group, offsets))
	}
	for i := range caughtUp {
		commit(fmt.Sprint("done-", i), 3)
	}
	commit("slow", 1)
	stuck := connect(t, n, kgo.ConsumerGroup("stuck"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	must(t, stuck.PollFetches(t.Context()).Err())

	got := scrape(t, n)
	for name, want := range map[string]float64{
		`group_lag_records{group="slow",topic="t"}`:  2,
		`group_lag_records{group="stuck",topic="t"}`: 3,
		"groups":            caughtUp + 2,
		"group_lag_omitted": caughtUp + 2 - reported,
		"group_lag_unknown": 0,
	} {
		if got[name] != want {
			t.Errorf("%s is %v, want %v", name, got[name], want)
		}
	}
	if got[`group_lag_seconds{group="slow",topic="t"}`] <= 0 {
		t.Error("a group that is behind has no age")
	}

	series := 0
	for name := range got {
		if strings.HasPrefix(name, "group_lag_records{") {
			series++
		}
	}
	if series != reported {
		t.Errorf("%d series are reported, want %d", series, reported)
	}
}
