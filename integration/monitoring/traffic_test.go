//go:build monitoring

package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

// busyShop is a cluster with steady traffic: synced writes to orders, which a client reads and the group billing falls behind on, and
// writes to tiny that are refused. The group audit stays 7 records behind on notes.
func busyShop(t *testing.T) (*brokertest.Cluster, *kgo.Client) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("offsets.topic.num.partitions", "3"))
	connect := func(opts ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addrs()...), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
		must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	operator := connect(private.ClientOptions()...)
	admin := kadm.NewClient(operator)
	for topic, settings := range map[string]map[string]*string{
		"orders": {"flush.messages": new("1")}, "tiny": {"max.message.bytes": new("100")}, "notes": nil,
	} {
		_, err := admin.CreateTopic(t.Context(), 1, -1, settings, topic)
		must(t, err)
	}
	for range 7 {
		must(t, operator.ProduceSync(t.Context(), &kgo.Record{Topic: "notes"}).FirstErr())
	}
	for group, topic := range map[string]string{"billing": "orders", "audit": "notes"} {
		must(t, admin.CommitAllOffsets(t.Context(), group, kadm.Offsets{topic: {0: {Topic: topic, LeaderEpoch: -1}}}))
	}

	for id, topic := range map[string]string{"checkout": "orders", markup: "tiny"} {
		producer := connect(kgo.ClientID(id))
		go func() {
			for retry.Sleep(t.Context(), nil, 100*time.Millisecond) {
				producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: make([]byte, 2000)})
			}
		}()
	}
	reader := connect(kgo.ClientID("reporting"), kgo.ConsumeTopics("orders"))
	go func() {
		for t.Context().Err() == nil {
			reader.PollFetches(t.Context())
		}
	}()
	return c, operator
}

// poll calls check until it finds no fault, and fails with the last one after a minute.
func poll(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(250 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// The parts share a cluster, so that the time which the first takes gives the others a history.
func TestTraffic(t *testing.T) {
	c, operator := busyShop(t)
	t.Run("dashboard", func(t *testing.T) { testDashboard(t, c) })
	t.Run("history", func(t *testing.T) { testHistory(t, operator) })
	t.Run("browser", func(t *testing.T) { testTrafficInABrowser(t, c, operator) })
}

// startPrometheus returns the address of a Prometheus that scrapes the cluster every second.
func startPrometheus(t *testing.T, c *brokertest.Cluster) string {
	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs: [{job_name: klamm, scrape_interval: 1s, static_configs: [{targets: [%q, %q, %q]}]}]",
		c.Node(1).HTTPAddr(), c.Node(2).HTTPAddr(), c.Node(3).HTTPAddr())
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o644))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())

	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file="+filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+free.Addr().String(), "--log.level=error")
	cmd.Stderr = os.Stderr
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return free.Addr().String()
}

// query fails unless the expression has at least one series whose value is a number.
func query(prometheus, expression string) error {
	resp, err := http.PostForm("http://"+prometheus+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	type series struct{ Value [2]any }
	var answer struct {
		Error string
		Data  struct{ Result []series }
	}
	err = json.NewDecoder(resp.Body).Decode(&answer)
	if err != nil || !slices.ContainsFunc(answer.Data.Result, func(s series) bool { return s.Value[1] != "NaN" }) {
		return errors.Join(fmt.Errorf("%s finds no data: %+v", expression, answer), err)
	}
	return nil
}

func testDashboard(t *testing.T, c *brokertest.Cluster) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	text, err := os.ReadFile("../../deploy/grafana/klamm.json")
	must(t, err)
	must(t, json.Unmarshal(text, &dashboard))

	var expressions []string
	for _, variable := range dashboard.Templating.List {
		// A variable lists the values that a label has in some series.
		if call, ok := strings.CutPrefix(variable.Query, "label_values("); ok {
			series, label, _ := strings.Cut(strings.TrimSuffix(call, ")"), ", ")
			expressions = append(expressions, fmt.Sprintf(`label_replace(%s, "found", "yes", %q, ".+") and on (found) `+
				`label_replace(vector(1), "found", "yes", "", "")`, series, label))
		} else if variable.Type != "datasource" {
			t.Errorf("the variable %+v cannot be checked", variable)
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("%q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			expressions = append(expressions, target.Expr)
		}
	}
	if inFile := strings.Count(string(text), `"expr"`); len(expressions) < inFile || inFile == 0 {
		t.Fatalf("%d of %d queries were found", len(expressions), inFile)
	}

	prometheus := startPrometheus(t, c)
	variables := strings.NewReplacer("$job", "klamm", "$topic", ".*", "$__rate_interval", "1m")
	for _, expression := range expressions {
		poll(t, func() error { return query(prometheus, variables.Replace(expression)) })
	}
}

func testHistory(t *testing.T, operator *kgo.Client) {
	lastPoint := func(args private.HistoryArgs) private.HistoryPoint {
		history, err := (&private.HistoryRequest{Args: args}).Send(t.Context(), operator)
		must(t, err)
		if history.Points[0] != (private.HistoryPoint{}) {
			t.Fatalf("an hour ago there was %+v", history.Points[0])
		}
		return history.Points[len(history.Points)-1]
	}
	var first private.HistoryPoint
	poll(t, func() error {
		first = lastPoint(private.HistoryArgs{Topic: "orders"})
		if first.FlowCoverage != private.Whole || first.LagCoverage != private.Whole || first.Lag == 0 || first.RecordsOut == 0 {
			return fmt.Errorf("orders has %+v", first)
		}
		return nil
	})

	// Nobody commits, so the lag must rise by what is written.
	poll(t, func() error {
		next := lastPoint(private.HistoryArgs{Topic: "orders"})
		if next.Lag <= first.Lag || next.Lag < first.Lag+next.RecordsIn/2 || next.BytesIn < 2000*next.RecordsIn {
			return fmt.Errorf("after %+v, orders has %+v", first, next)
		}
		return nil
	})
	audit := lastPoint(private.HistoryArgs{Group: []byte("audit")})
	if audit != (private.HistoryPoint{Lag: 7, LagCoverage: private.Whole}) {
		t.Errorf("audit has %+v", audit)
	}
}

func testTrafficInABrowser(t *testing.T, c *brokertest.Cluster, operator *kgo.Client) {
	console, b := "http://"+c.Node(1).HTTPAddr(), startBrowser(t)
	// No page has been open so far.
	for name, path := range map[string]string{"cluster": "/", "topic": "/topic?name=orders", "group": "/group?name=audit"} {
		b.open(console + path)
		b.waitUntil(`$(".chart:last-child .whole").getBBox().width > 0 && $(".chart .gaps").getBBox().width > 0`)
		b.inspect("charts-" + name)
	}

	b.open(console + "/top")
	b.waitForText(markup)
	b.inspect("top")
	b.open(console + "/top?topic=orders")
	b.follow("checkout")
	b.waitForText("Connections of User:ANONYMOUS with the client ID checkout")
	b.inspect("connections")
	address := b.eval(`$("tbody a.data").innerText`)
	b.follow("Close these")
	b.waitForText(address)
	b.inspect("close-connections")
	b.follow("Close connections")
	b.waitForText("Connections closed:")
	if shown := b.eval(`$("tbody").innerText`); strings.Contains(shown, address+"\n") || !strings.Contains(shown, "reporting") {
		t.Errorf("after %s was closed, there are:\n%s", address, shown)
	}

	// A broker that restarts has lost its part of the past. It must not be the one with all the traffic, or nothing would be left.
	topics, err := kadm.NewClient(operator).ListTopics(t.Context(), "orders")
	must(t, err)
	c.Node(topics["orders"].Partitions[0].Replicas[1]).Restart()
	b.open(console + "/")
	b.waitForText("Dashed: at least this much")
	b.inspect("charts-partial")
	if b.eval("document.title") == "ran" {
		t.Error("a client ID was taken for markup")
	}
}
