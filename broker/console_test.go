package broker_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

const markup = `<img src=x onerror="alert(1)">`

func get(t *testing.T, n *brokertest.Node, path string, changes ...func(*http.Request)) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.HTTPAddr()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Close = true
	for _, change := range changes {
		change(req)
	}
	resp, err := new(http.Transport).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(body)
}

// words is a page as a reader sees it.
func words(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(page, " "))), " ")
}

// fill writes 120 records an hour old to orders-0, and commits offset 20 for a group.
func fill(t *testing.T, c *brokertest.Cluster, group string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	admin := kadm.NewClient(client)
	if _, err := admin.CreateTopic(t.Context(), 2, -1, nil, "orders"); err != nil {
		t.Fatal(err)
	}
	var records []*kgo.Record
	for i := range 120 {
		records = append(records, &kgo.Record{Topic: "orders", Value: fmt.Append(nil, "order-", i), Timestamp: time.Now().Add(-time.Hour)})
	}
	records[0].Key, records[0].Value = []byte(markup), []byte(markup)
	records[0].Headers = []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}
	records[1].Value, records[2].Value = []byte{0xff, 0}, []byte(strings.Repeat("x", 5000))
	if err := client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 20, -1)
	if err := admin.CommitAllOffsets(t.Context(), group, offsets); err != nil {
		t.Fatal(err)
	}
	return client
}

func TestConsoleShowsTheClusterFromEveryBroker(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("offsets.topic.num.partitions", "1"))
	fill(t, c, markup)
	for id := int32(1); id <= 3; id++ {
		for _, page := range []struct {
			path   string
			status int
			want   string
		}{
			{"/", 200, "Brokers up 3 of 3"},
			{"/topics?q=+ORD", 200, "orders 2 3 in sync"},
			{"/topics?q=" + url.QueryEscape(`">`+markup), 200, "No topics match"},
			{"/topic?name=orders", 200, " 0 120 120 Records"},
			{"/records?topic=orders", 200, "order-119"},
			{"/records?topic=orders&offset=0", 200, markup + " " + markup + " " + markup + " : " + markup},
			{"/record?topic=orders&offset=0", 200, "Name Value " + markup + " " + markup},
			{"/search?topic=orders&mode=search&since=" + url.QueryEscape(`">`+markup), 200, "is not a time"},
			{"/records?topic=orders&offset=0", 200, "ff 00 hex"},
			{"/records?topic=orders&offset=0", 200, "first 4 KiB of 5,000 bytes"},
			{"/records?topic=orders&offset=0", 200, "order-49 log start 0, high watermark 120 Newer"},
			{"/records?topic=orders&partition=1", 200, "No records here"},
			{"/records?topic=orders&partition=2", 404, "partitions 0 to 1"},
			{"/records?topic=orders&offset=x", 400, "offset must be a whole number"},
			{"/topic?name=" + url.QueryEscape(markup), 404, "There is no topic"},
			{"/groups", 200, markup + " Empty 100 classic"},
			{"/group?name=" + url.QueryEscape(markup), 200, "orders 0 100 1h0m"},
		} {
			status, body := get(t, c.Node(id), page.path)
			if status != page.status || !strings.Contains(words(body), page.want) {
				t.Errorf("broker %d, %s: want %d and %q, got %d: %s", id, page.path, page.status, page.want, status, words(body))
			}
			if strings.Contains(body, "<img src=x") {
				t.Errorf("%s holds a client's markup", page.path)
			}
		}
	}
}

func TestConsoleRefusesForeignHosts(t *testing.T) {
	n := brokertest.Start(t, brokertest.Set("http.allowed.hosts", "kafka.example, other.example")).Node(1)
	for host, want := range map[string]int{
		"localhost:8092": 200, "[::1]:8092": 200, "Kafka.Example": 200, "other.example:80": 200,
		"elsewhere.example": 403, "localhost.elsewhere.example": 403,
	} {
		for _, path := range []string{"/", "/metrics"} {
			if got, body := get(t, n, path, func(r *http.Request) { r.Host = host }); got != want {
				t.Errorf("%s on host %s: %d, want %d: %s", path, host, got, want, body)
			}
		}
	}
	if got, _ := get(t, n, "/readyz", func(r *http.Request) { r.Host = "elsewhere.example" }); got != 200 {
		t.Errorf("a health check under another name got %d", got)
	}
	if got, _ := get(t, n, "/topics", func(r *http.Request) { r.Method = http.MethodPost }); got != 405 {
		t.Errorf("POST got %d", got)
	}
}

func TestProfilerIsBehindASetting(t *testing.T) {
	for enabled, want := range map[string]int{"false": 404, "true": 200} {
		n := brokertest.Start(t, brokertest.Set("http.pprof.enable", enabled)).Node(1)
		if got, _ := get(t, n, "/debug/pprof/heap"); got != want {
			t.Errorf("with http.pprof.enable=%s: %d, want %d", enabled, got, want)
		}
	}
}

func TestConsoleListsConnectionsThoughClientsMayOpenNoMore(t *testing.T) {
	c := brokertest.Start(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addr()), kgo.ClientID("flooder"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	altered, err := kadm.NewClient(client).AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.connections", Value: new("1")}})
	if err != nil || altered[0].Err != nil {
		t.Fatal(altered, err)
	}
	if status, body := get(t, c.Node(1), "/connections"); status != http.StatusOK || !strings.Contains(body, "flooder") {
		t.Errorf("got %d: %s", status, words(body))
	}
}
