package security

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestConsoleNeedsALoginAndObeysACLs(t *testing.T) {
	c := cluster(t, 1, withACLs(settings{
		"http.pprof.enable": "true", "initial.user.name": "carol", "initial.user.password": "carol-secret",
	}))
	admin := client(t, c.Addrs()[0], as("admin"))
	createTopics(t, admin, "orders", "salaries")
	check(t, produce(t, admin, "orders", "two-teapots"))
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 1, -1)
	offsets.AddOffset("salaries", 0, 0, -1)
	for _, group := range []string{"billing", "payroll"} {
		check(t, kadm.NewClient(admin).CommitAllOffsets(bounded(t), group, offsets))
	}
	grant(t, admin, allow("alice", kadm.OpRead).Topics("orders").Groups("billing"))
	grant(t, admin, allow("bob", kadm.OpDescribe).Topics("orders").Clusters())
	grant(t, admin, allow("carol", kadm.OpRead).Topics("orders").AllowHosts("192.0.2.1"))

	for _, page := range []struct {
		login, path  string
		status       int
		shows, hides string
	}{
		{"", "/healthz", 200, "", ""},
		{"", "/readyz", 200, "", ""},
		{"", "/topics", 401, "log in", "orders"},
		{"", "/metrics", 401, "log in", "klamm_"},
		{"alice:bob-secret", "/topics", 401, "log in", "orders"},
		{"nobody:", "/topics", 401, "log in", "orders"},
		{"admin:admin-secret", "/topics", 200, "salaries", ""},
		{"admin:admin-secret", "/debug/pprof/", 200, "goroutine", ""},
		{"alice:alice-secret", "/topics", 200, "orders", "salaries"},
		{"alice:alice-secret", "/topic?name=salaries", 404, "no topic", ""},
		{"alice:alice-secret", "/records?topic=orders", 200, "two-teapots", ""},
		{"alice:alice-secret", "/groups", 200, "billing", "payroll"},
		{"alice:alice-secret", "/group?name=billing", 200, "orders", "salaries"},
		{"alice:alice-secret", "/group?name=payroll", 404, "no group", "orders"},
		{"alice:alice-secret", "/metrics", 403, "DESCRIBE", "klamm_"},
		{"bob:bob-secret", "/records?topic=orders", 403, "", "two-teapots"},
		{"bob:bob-secret", "/metrics", 200, "klamm_brokers 1", ""},
		{"bob:bob-secret", "/debug/pprof/", 403, "ALTER", "goroutine"},
		{"carol:carol-secret", "/topics", 200, "", "orders"}, // a SCRAM user, whose ACL is for another host
	} {
		req := must(http.NewRequestWithContext(bounded(t), http.MethodGet, "http://"+c.Node(1).HTTPAddr()+page.path, nil))
		req.Close, req.Host = true, "any-name.example"
		if user, password, ok := strings.Cut(page.login, ":"); ok {
			req.SetBasicAuth(user, password)
		}
		resp := must(new(http.Transport).RoundTrip(req))
		body := string(must(io.ReadAll(resp.Body)))
		resp.Body.Close()
		if resp.StatusCode != page.status || !strings.Contains(body, page.shows) || page.hides != "" && strings.Contains(body, page.hides) {
			t.Errorf("%+v: got %d: %s", page, resp.StatusCode, body)
		}
	}
}

func TestConsoleEndsTheTailOfADeletedUser(t *testing.T) {
	c := cluster(t, 1, withACLs(settings{"initial.user.name": "carol", "initial.user.password": "carol-secret"}))
	admin := client(t, c.Addr(), as("admin"))
	createTopics(t, admin, "orders")
	grant(t, admin, allow("carol", kadm.OpRead).Topics("orders"))

	tail := "http://" + c.Node(1).HTTPAddr() + "/matches?topic=orders&mode=tail"
	req := must(http.NewRequestWithContext(bounded(t), http.MethodGet, tail, nil))
	req.Close = true
	req.SetBasicAuth("carol", "carol-secret")
	resp := must(new(http.Transport).RoundTrip(req))
	defer resp.Body.Close()
	lines := bufio.NewReader(resp.Body)
	if first, _ := lines.ReadString('\n'); !strings.Contains(first, `"end":""`) {
		t.Fatalf("the tail begins with %s", first)
	}

	if status, body, _ := postAs(t, c.Node(1), "admin", "/delete-user?name=carol", ""); status != http.StatusSeeOther {
		t.Fatalf("deleting the user: %d %s", status, body)
	}
	if rest, err := io.ReadAll(lines); err != nil || !strings.Contains(string(rest), `"end":"expired"`) {
		t.Errorf("the tail went on with %.500s: %v", rest, err)
	}
}
