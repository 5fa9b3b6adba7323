package traffic

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/private"
)

// rig is a running Recorder on the virtual clock, whose sources the test sets.
type rig struct {
	*Recorder
	mu     sync.Mutex // It guards the fields below.
	meters []*Meter
	topics map[string]private.Flow
	lags   []GroupLag
}

func startRig(t *testing.T) *rig {
	r := &rig{topics: map[string]private.Flow{}}
	r.Recorder = NewRecorder(Sources{
		Meters: func() []*Meter {
			r.mu.Lock()
			defer r.mu.Unlock()
			return slices.Clone(r.meters)
		},
		Topics: func() (totals []TopicTotal) {
			r.mu.Lock()
			defer r.mu.Unlock()
			for name, flow := range r.topics {
				total := TopicTotal{Name: name, Flow: flow}
				copy(total.ID[:], name)
				totals = append(totals, total)
			}
			return totals
		},
		Lags: func(context.Context) ([]GroupLag, private.Coverage) {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.lags, private.Whole
		},
	})
	go r.Run(t.Context())
	return r
}

func newClient(user, id string) *Meter {
	m := NewMeter("10.0.0.7")
	m.SetUser(user)
	m.SetClientID(id)
	return m
}

func (r *rig) write(m *Meter, topic string, bytes int64) {
	flow := private.Flow{RecordsIn: 1, BytesIn: bytes}
	m.CountFlow(topic, flow)
	m.CountRequest(int(bytes), 10)
	r.mu.Lock()
	defer r.mu.Unlock()
	flow.Add(r.topics[topic])
	r.topics[topic] = flow
}

func (r *rig) setLags(lags ...GroupLag) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lags = lags
}

func (r *rig) top(window time.Duration, topic string) private.Top {
	return MergeTops([]private.Top{r.Top(window, topic)}, private.MaxTopRows, allowAll)
}

func (r *rig) lastPoint(args private.HistoryArgs, rights Rights) private.HistoryPoint {
	args.LastStep = LastStep(time.Now())
	return r.History(args, rights).Points[stepsInSpan-1]
}

func awaitSeal() { time.Sleep(time.Until(startOf(stepAt(time.Now())+1)) + sealingTime) }

func allowAll(string) bool { return true }

func allRights() Rights { return Rights{Topic: allowAll, Group: allowAll, Everything: true} }

func TestAFloodIsFoundForAnHourAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, flooder, steady := startRig(t), newClient("User:a", "flooder"), newClient("User:b", "steady")
		r.mu.Lock()
		r.meters = []*Meter{steady}
		r.mu.Unlock()
		r.write(flooder, "orders", 1e9)
		r.Retire(flooder)
		// A write at the very instant at which a step ends may count in either step, so these come a second later.
		time.Sleep(time.Second)
		for range 50 {
			r.write(steady, "notes", 100)
			time.Sleep(time.Minute)
		}
		r.write(steady, "notes", 100)

		if top := r.top(time.Minute, ""); len(top.Clients) != 1 || top.Clients[0].BytesIn != 200 || top.Seconds != 61 {
			t.Errorf("the last minute is %+v", top)
		}
		top := r.top(time.Hour, "orders")
		want := private.Usage{Flow: private.Flow{RecordsIn: 1, BytesIn: 1e9}, Requests: 1, Connections: 1}
		if len(top.Clients) != 1 || top.Clients[0].Usage != want || top.Topics[0].Flow != want.Flow || top.Seconds != 3001 {
			t.Errorf("the last hour of orders is %+v", top)
		}
		time.Sleep(11 * time.Minute)
		if top := r.top(time.Hour, "orders"); len(top.Clients)+len(top.Topics) > 0 {
			t.Errorf("after an hour there is still %+v", top)
		}
	})
}

func TestMadeUpNamesTakeBoundedMemoryAndDoNotHideTheirUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const connections = 5000
		r := startRig(t)
		for i := range connections {
			m := newClient("User:noisy", fmt.Sprint(i, "\xff", strings.Repeat("é", 200)))
			r.write(m, "orders", 100)
			r.Retire(m)
		}
		time.Sleep(10 * time.Minute)

		parts := r.Top(time.Hour, "").Parts
		for _, part := range parts {
			isClean := len(part.ClientID) <= maxTextBytes && part.ClientID == strings.ToValidUTF8(part.ClientID, "")
			if len(parts) > maxOldStepParts || !isClean {
				t.Fatalf("%d rows are kept, such as %q", len(parts), part.ClientID)
			}
		}
		user := r.top(time.Hour, "orders").Users[0]
		if user.User != "User:noisy" || user.BytesIn != 100*connections || user.Addresses.String() != "10.0.0.7" {
			t.Errorf("the busiest user is %+v", user)
		}
	})
}

func TestTrimmingKeepsTheSumAndTheBusiest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"a", "b", "c", "d"})
		all, sum := tally{}, int64(0)
		for _, bytes := range rapid.SliceOfN(rapid.Int64Range(1, 1000), 1, 40).Draw(t, "bytes") {
			client := private.Client{User: name.Draw(t, "user"), ClientID: name.Draw(t, "id")}
			all.add(private.TopPart{Client: client, Topic: name.Draw(t, "topic"), Usage: private.Usage{Flow: private.Flow{BytesIn: bytes}}})
			sum += bytes
		}
		busiest := private.TopPart{Client: private.Client{ClientID: "busiest"}, Usage: private.Usage{Flow: private.Flow{BytesIn: sum + 1}}}
		all.add(busiest)

		limit, left := rapid.IntRange(2, 20).Draw(t, "limit"), int64(0)
		all.trim(limit)
		for _, part := range all.parts() {
			left += part.BytesIn
		}
		if len(all) > limit || left != 2*sum+1 || !slices.Contains(all.parts(), busiest) {
			t.Fatalf("of %d bytes, %v is left", 2*sum+1, all)
		}
	})
}

func TestHistoryCoversOnlyWhatMayBeDescribed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, m := startRig(t), newClient("User:a", "c")
		r.write(m, "open", 1)
		r.write(m, "secret", 20)
		r.setLags(GroupLag{"open", "open", 1}, GroupLag{"open", "secret", 20}, GroupLag{"secret", "open", 300},
			GroupLag{"lost", "other", -1})
		awaitSeal()

		isOpen := func(name string) bool { return name == "open" }
		restricted := Rights{Topic: isOpen, Group: isOpen}
		for _, c := range []struct {
			args   private.HistoryArgs
			rights Rights
			want   string
		}{
			{private.HistoryArgs{}, allRights(), "21 whole, 321 partial"},
			{private.HistoryArgs{}, restricted, "1 whole, 1 whole"},
			{private.HistoryArgs{Topic: "open"}, allRights(), "1 whole, 301 whole"},
			{private.HistoryArgs{Topic: "open"}, restricted, "1 whole, 1 whole"},
			{private.HistoryArgs{Group: []byte("open")}, allRights(), "0 unknown, 21 whole"},
			{private.HistoryArgs{Group: []byte("open")}, restricted, "0 unknown, 1 whole"},
			{private.HistoryArgs{Group: []byte("lost")}, allRights(), "0 unknown, 0 partial"},
			{private.HistoryArgs{Group: []byte("elsewhere")}, allRights(), "0 unknown, 0 unknown"},
		} {
			if got := describe(r.lastPoint(c.args, c.rights)); got != c.want {
				t.Errorf("%+v, with everything %t: got %s, want %s", c.args, c.rights.Everything, got, c.want)
			}
		}
		before := r.History(private.HistoryArgs{LastStep: LastStep(time.Now())}, allRights()).Points[stepsInSpan-2]
		if got := describe(before); got != "0 unknown, 0 unknown" {
			t.Errorf("the time before the start is %s", got)
		}
	})
}

func describe(p private.HistoryPoint) string {
	names := []string{"unknown", "partial", "whole"}
	return fmt.Sprintf("%d %s, %d %s", p.BytesIn, names[p.FlowCoverage], p.Lag, names[p.LagCoverage])
}

func TestWhatAStepHasNoRoomForIsNotShownAsZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 1500
		r := startRig(t)
		var lags []GroupLag
		for i := range int64(count) {
			name := fmt.Sprint("n", i+1)
			r.write(nil, name, i+1)
			lags = append(lags, GroupLag{name, name, i + 1})
		}
		r.setLags(lags...)
		awaitSeal()

		for topic, want := range map[string]string{
			"": "1125750 whole, 1125750 whole", "n1500": "1500 whole, 1500 partial", "n1": "0 partial, 0 partial",
		} {
			if got := describe(r.lastPoint(private.HistoryArgs{Topic: topic}, allRights())); got != want {
				t.Errorf("topic %q: got %s, want %s", topic, got, want)
			}
		}
		for group, want := range map[string]string{"n1500": "0 unknown, 1500 whole", "n1": "0 unknown, 0 unknown"} {
			if got := describe(r.lastPoint(private.HistoryArgs{Group: []byte(group)}, allRights())); got != want {
				t.Errorf("group %q: got %s, want %s", group, got, want)
			}
		}
	})
}

func TestASumThatLacksABrokerIsPartial(t *testing.T) {
	whole := private.HistoryPoint{Flow: private.Flow{BytesIn: 5}, FlowCoverage: private.Whole, Lag: 7, LagCoverage: private.Whole}
	answered := BrokerHistory{Points: []private.HistoryPoint{whole}, Serves: true}
	for want, brokers := range map[string][]BrokerHistory{
		"10 whole, 14 whole":   {answered, answered},
		"5 partial, 7 partial": {answered, {Serves: true}},
		"5 whole, 7 partial":   {answered, {}},
		"0 unknown, 0 unknown": {{Serves: true}},
	} {
		if got := describe(MergeHistories(private.HistoryArgs{}, brokers).Points[0]); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNothingIsLostWhileCountsAreTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, writes = 4, 300
		r := startRig(t)
		var writing sync.WaitGroup
		for range clients {
			m := newClient("User:a", "c")
			r.mu.Lock()
			r.meters = append(r.meters, m)
			r.mu.Unlock()
			writing.Go(func() {
				for i := range writes {
					r.write(m, "orders", 1)
					if i%50 == 0 {
						r.Top(time.Minute, "")
						time.Sleep(Step)
					}
				}
				r.Retire(m)
			})
		}
		writing.Wait()
		synctest.Wait()
		top := r.top(time.Hour, "")
		c := top.Clients[0]
		if c.BytesIn != clients*writes || c.Requests != c.BytesIn || c.Connections != clients || top.Topics[0].Flow != c.Flow {
			t.Errorf("got %+v", top)
		}
	})
}

// This is all that a connection's Meter adds to a Produce request.
func BenchmarkCountProduce(b *testing.B) {
	m := newClient("User:a", "c")
	for b.Loop() {
		m.CountFlow("orders", private.Flow{RecordsIn: 1, BytesIn: 170})
		m.CountRequest(220, 50)
	}
}
