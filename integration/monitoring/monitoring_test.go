//go:build monitoring

package monitoring

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/health"
)

// The script would show in the title if the console ever took it for markup.
const markup = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, input []byte, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", command[0], err, &stdout, &stderr)
	}
	return stdout.String()
}

// shop is a cluster with a group of two members that falls ever further behind.
func shop(t *testing.T) (urls []string) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("group.initial.rebalance.delay.ms", "0"),
		brokertest.Set("offsets.topic.num.partitions", "3"))
	connect := func(opts ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addrs()...), kgo.HeartbeatInterval(100*time.Millisecond))...)
		must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	producer := connect(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	admin := kadm.NewClient(producer)
	for topic, partitions := range map[string]int32{"orders": 4, "notes": 1} {
		_, err := admin.CreateTopic(t.Context(), partitions, -1, nil, topic)
		must(t, err)
	}
	order := func(n int) *kgo.Record {
		return &kgo.Record{
			Topic: "orders", Key: fmt.Append(nil, "order-", n), Value: fmt.Appendf(nil, `{"id":%d,"cents":%d}`, n, 500+n*37%9000),
		}
	}
	records := []*kgo.Record{{Topic: "notes", Key: []byte(markup), Value: []byte(markup)}}
	for n := range 400 {
		records = append(records, order(n))
	}
	must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	var offsets kadm.Offsets
	for partition := range int32(4) {
		offsets.AddOffset("orders", partition, 90+int64(partition), -1)
	}
	must(t, admin.CommitAllOffsets(t.Context(), "billing", offsets))
	for _, name := range []string{"billing-1", "billing-2"} {
		member := connect(kgo.ClientID(name), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
		must(t, member.PollFetches(t.Context()).Err())
	}
	go func() {
		for n := 400; t.Context().Err() == nil; n++ {
			producer.ProduceSync(t.Context(), order(n))
		}
	}()
	for id := range int32(3) {
		urls = append(urls, "http://"+c.Node(id+1).HTTPAddr())
	}
	return urls
}

func TestMetricsAndAlerts(t *testing.T) {
	run(t, nil, "promtool", "check", "rules", "../../docs/alerts.yml")
	run(t, nil, "promtool", "test", "rules", "testdata/alerts_test.yml")

	var scrapes string
	for _, url := range append(shop(t), standby(t)) {
		resp, err := http.Get(url + "/metrics")
		must(t, err)
		text, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		must(t, err)
		run(t, text, "promtool", "check", "metrics")
		scrapes += string(text)
	}
	rules, err := os.ReadFile("../../docs/alerts.yml")
	must(t, err)
	for _, name := range regexp.MustCompile(`klamm_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(scrapes, "# TYPE "+name+" ") {
			t.Errorf("an alert reads %s, which no broker reports", name)
		}
	}
	for _, kind := range slices.Concat(health.ProblemKinds(), health.WarningKinds()) {
		// The rules for partitions read their numbers, and an earlier release wakes nobody.
		if !strings.Contains(string(rules), string(kind)) && kind != health.NoReport {
			t.Errorf("no alert covers %s", kind)
		}
	}
	manual, err := os.ReadFile("../../docs/monitoring.md")
	must(t, err)
	for _, match := range regexp.MustCompile(`# TYPE klamm_(\w+)`).FindAllStringSubmatch(scrapes, -1) {
		if !bytes.Contains(manual, []byte("`"+match[1]+"`")) {
			t.Errorf("docs/monitoring.md lacks %s", match[1])
		}
	}
}
