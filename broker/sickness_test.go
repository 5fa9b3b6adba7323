package broker_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestFullBrokerSaysSoEverywhere(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("offsets.topic.num.partitions", "1"))
	admin := kadm.NewClient(fill(t, c, "group"))
	setFloor := func(op kadm.IncrementalOp, bytes *string) {
		t.Helper()
		results, err := admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{
			{Op: op, Name: "log.free.space.floor.bytes", Value: bytes},
		}, 1)
		if err != nil || results[0].Err != nil {
			t.Fatal(results, err)
		}
	}
	await := func(wantStatus int, wantBody string, sick float64) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			status, body := get(t, c.Node(1), "/readyz")
			own, seen := scrape(t, c.Node(1))[`sick{reason="disk_full"}`], scrape(t, c.Node(2))[`sick_brokers{reason="disk_full"}`]
			if status == wantStatus && strings.TrimSpace(body) == wantBody && own == sick && seen == sick {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("/readyz gives %d %q, klamm_sick is %v, and another broker counts %v; want %d %q and %v", status, body, own, seen,
					wantStatus, wantBody, sick)
			}
		}
	}
	setFloor(kadm.SetConfig, new("1152921504606846976"))
	await(http.StatusServiceUnavailable, "sick: its disk is full", 1)
	if _, page := get(t, c.Node(2), "/"); !strings.Contains(page, "its disk is full") {
		t.Errorf("another broker's console does not name the reason:\n%s", words(page))
	}
	setFloor(kadm.DeleteConfig, nil)
	await(http.StatusOK, "ok", 0)
}
