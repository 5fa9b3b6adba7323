//go:build monitoring

package monitoring

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestSchedulesAndDelaysInABrowser(t *testing.T) {
	c, b := brokertest.Start(t), startBrowser(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
	must(t, err)
	defer client.Close()
	for topic, configs := range map[string]map[string]*string{
		"due": nil, "timers": {"schedule.target.topic": new("due")}, "retries": {"delivery.delay.ms": new("3600000")},
	} {
		_, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, -1, configs, topic)
		must(t, err)
	}
	timer := func(id, header, value string) *kgo.Record {
		return &kgo.Record{Topic: "timers", Key: []byte(id), Value: []byte("unpaid"), Headers: []kgo.RecordHeader{
			{Key: "schedule-id", Value: []byte(id)}, {Key: header, Value: []byte(value)},
		}}
	}
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "retries"},
		timer("order-1", "deliver-at", "1"), timer("order-2", "deliver-after", "1h"), timer("order-2", "deliver-after", "2h"),
		timer(markup, "deliver-after", "1m"), timer("report", "deliver-every", "24h")).FirstErr())

	url := "http://" + c.Node(1).HTTPAddr()
	b.open(url + "/topic?name=timers")
	b.waitForText("Pending 3")
	b.follow("Pending records")
	b.waitForText("every 24h")
	b.inspect("schedule")
	b.follow("Cancel")
	b.follow("Cancel the timer")
	b.waitForText("Cancelled " + markup)
	b.waitForText("Pending 2")
	b.fill("id", "order-1")
	b.follow("Find")
	b.waitForText("No record with this ID is pending.")

	b.open(url + "/records?topic=timers")
	for _, text := range []string{"delivered", "replaced", "pending due", "cancelled", "cancellation", "schedule's firing"} {
		b.waitForText(text)
	}
	b.inspect("schedule-records")

	b.open(url + "/topic?name=retries")
	b.waitForText("1 held back")
	b.open(url + "/records?topic=retries")
	b.waitForText("holds each record back")
}
