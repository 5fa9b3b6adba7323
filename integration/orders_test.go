package integration

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/process"
)

// The example of docs/delays.md starts here.

// placed asks for a record in expired-orders, unless the order is paid in time.
func placed(ctx context.Context, client *kgo.Client, order string, within time.Duration) error {
	return client.ProduceSync(ctx, &kgo.Record{
		Topic: "order-timers", Key: []byte(order), Value: []byte("unpaid"),
		Headers: []kgo.RecordHeader{
			{Key: "schedule-id", Value: []byte(order)},
			{Key: "deliver-after", Value: []byte(within.String())}, // such as 30m0s
		},
	}).FirstErr()
}

// paid cancels that record: it has the same key and ID, and a null value.
func paid(ctx context.Context, client *kgo.Client, order string) error {
	return client.ProduceSync(ctx, &kgo.Record{
		Topic: "order-timers", Key: []byte(order),
		Headers: []kgo.RecordHeader{{Key: "schedule-id", Value: []byte(order)}},
	}).FirstErr()
}

// The example ends here.

func TestOrderExample(t *testing.T) {
	c, u := embed(t, 1)
	page := pageWithExample(t, "../docs/delays.md", "orders_test.go")

	binary, err := process.Binary()
	u.must(err)
	for line := range strings.Lines(page) {
		if args, ok := strings.CutPrefix(line, "klamm "); ok {
			out, err := exec.CommandContext(t.Context(), binary, append(strings.Fields(args), "--brokers", c.Addr())...).CombinedOutput()
			if err != nil {
				t.Fatalf("%s%v: %s", line, err, out)
			}
		}
	}
	shop := u.newClient(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	u.must(placed(u.ctx, shop, "order-1", 30*time.Minute))
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 1")
	u.must(paid(u.ctx, shop, "order-1"))
	start := time.Now()
	u.must(placed(u.ctx, shop, "order-2", 300*time.Millisecond))

	expired := u.readTopic("expired-orders", 1, kgo.ConsumerGroup("canceller"))
	u.equal("early", time.Since(start) < 300*time.Millisecond, false)
	u.equal("the expired order", []string{string(expired[0].Key), string(expired[0].Value)}, []string{"order-2", "unpaid"})
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 0")
	u.awaitMetric(c.Node(1), "klamm_schedule_delivered_records_total 1")
}
