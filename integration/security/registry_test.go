package security

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/issuer"
)

// httpCall is a request and what must come back. The headers are given as "Name: value".
type httpCall struct {
	user, request, body string
	status              int
	shows, hides        string
	headers             []string
}

func (c httpCall) run(t *testing.T, base string) {
	t.Helper()
	method, path, _ := strings.Cut(c.request, " ")
	req := must(http.NewRequestWithContext(bounded(t), method, base+path, strings.NewReader(c.body)))
	req.Close = true
	if c.user != "" {
		req.SetBasicAuth(c.user, c.user+"-secret")
	}
	for _, header := range c.headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	resp := must(new(http.Transport).RoundTrip(req))
	defer resp.Body.Close()
	body := string(must(io.ReadAll(resp.Body)))
	if resp.StatusCode != c.status || !strings.Contains(body, c.shows) || c.hides != "" && strings.Contains(body, c.hides) {
		t.Errorf("%+v: got %d: %.3000s", c, resp.StatusCode, body)
	}
}

// Each broker is called in turn, so most calls are forwarded, and the leader must judge them by their own callers.
func TestRegistryHasTheBrokersUsersAndACLs(t *testing.T) {
	t.Parallel()
	opts := []brokertest.Option{brokertest.Nodes(2), brokertest.Registry()}
	for name, value := range withACLs(settings{"audit.enable": "true"}) {
		opts = append(opts, brokertest.Set(name, value))
	}
	c := brokertest.Start(t, opts...)
	root := auditor(t, c.Addr(), as("admin"))
	grant(t, root, allow("alice", kadm.OpWrite).Topics("orders"))
	grant(t, root, allow("bob", kadm.OpRead).Topics("orders").AllowHosts("192.0.2.1"))

	const first, second = `{"schema":"\"int\""}`, `{"schema":"[\"int\",{\"type\":\"fixed\",\"name\":\"F\",\"size\":1,\"doc\":\"<b>\"}]"}`
	for id := range int32(2) {
		node := c.Node(id + 1)
		for _, call := range []httpCall{
			{user: "", request: "GET /subjects", status: 401, shows: `"error_code":401`},
			{user: "mallory", request: "GET /subjects", status: 401},
			{user: "bob", request: "GET /associations/resources/-/orders", status: 200, shows: "[]"},
			{user: "alice", request: "POST /subjects/orders-value/versions", body: first, status: 200, shows: `"id":1`},
			{user: "alice", request: "POST /subjects/orders-value/versions", body: second, status: 200, shows: `"id":2`},
			{user: "admin", request: "POST /subjects/salaries-value/versions", body: `{"schema":"\"long\""}`, status: 200, shows: `"id":3`},
			{user: "alice", request: "GET /subjects", status: 200, shows: "orders-value", hides: "salaries"},
			{user: "alice", request: "GET /schemas/ids/3", status: 403, shows: "40301", hides: "salaries"},
			{user: "alice", request: "DELETE /subjects/orders-value", status: 403},
			{user: "bob", request: "GET /schemas/ids/1", status: 403},
			{user: "admin", request: "PUT /config/orders-value", body: `{"compatibility":"FULL"}`, status: 200},
		} {
			call.run(t, node.RegistryURL())
		}
		for _, page := range []httpCall{
			{user: "alice", request: "GET /schemas", status: 200, shows: "FULL", hides: "salaries"},
			{user: "alice", request: "GET /subject?name=orders-value", status: 200, shows: `removed">-&#34;int&#34;`, hides: "<b>"},
			{user: "alice", request: "GET /subject?name=salaries-value", status: 404, hides: "long"},
			{user: "admin", request: "GET /metrics", status: 200, shows: `klamm_registry_requests_total{status="4xx"} 5`},
		} {
			page.run(t, "http://"+node.HTTPAddr())
		}
	}

	lines := awaitEvents(t, root,
		"alice|RegisterSchema|subject orders-value|success|version 2 with ID 2",
		"alice|DeleteSubject|subject orders-value|denied",
		"bob|GET /schemas/ids/{item}||denied",
		`admin|SetSchemaConfig|subject orders-value|success|sets compatibilityLevel; the level is "FULL"`,
		"mallory|Login",
	)
	if n := strings.Count(strings.Join(lines, "\n"), "|RegisterSchema|"); n != 3 {
		t.Errorf("the audit log has %d registrations, and three were new", n)
	}
}

func TestRegistryForgetsAPasswordThatIsChangedOrDeleted(t *testing.T) {
	t.Parallel()
	b, _, err := startWithConfig(t, broker.Config{Registry: "127.0.0.1:0", Settings: withACLs(nil)})
	check(t, err)
	admin := kadm.NewClient(client(t, b.Addr(), as("admin")))
	setPassword := func(password string) {
		carol := kadm.UpsertSCRAM{User: "carol", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}
		check(t, must(admin.AlterUserSCRAMs(bounded(t), nil, []kadm.UpsertSCRAM{carol})).Error())
	}
	expect := func(status int) {
		t.Helper()
		for range 2 {
			httpCall{user: "carol", request: "GET /subjects", status: status}.run(t, "http://"+b.RegistryAddr())
		}
	}

	setPassword("carol-secret")
	expect(http.StatusOK)
	setPassword("another")
	expect(http.StatusUnauthorized)
	setPassword("carol-secret")
	expect(http.StatusOK)
	check(t, must(admin.AlterUserSCRAMs(bounded(t), []kadm.DeleteSCRAM{{User: "carol", Mechanism: kadm.ScramSha256}}, nil)).Error())
	expect(http.StatusUnauthorized)
}

func TestRegistryTakesBearerTokens(t *testing.T) {
	t.Parallel()
	mock := issuer.StartMock(t)
	b, _, err := startWithConfig(t, broker.Config{Registry: "127.0.0.1:0", Settings: withTokens(mock, nil)})
	check(t, err)
	register := func(token string, status int, shows string) {
		t.Helper()
		httpCall{
			request: "POST /subjects/orders-value/versions", body: `{"schema":"\"int\""}`, status: status, shows: shows,
			headers: []string{"Authorization: Bearer " + token},
		}.run(t, "http://"+b.RegistryAddr())
	}

	for _, token := range mock.BadTokens("admin") {
		register(token, http.StatusUnauthorized, `"error_code":401`)
	}
	register(mock.Token("alice"), http.StatusForbidden, "40301")
	register(mock.Token("admin"), http.StatusOK, `"id":1`)
}

func TestAWebPageCannotChangeAnOpenRegistry(t *testing.T) {
	t.Parallel()
	url := brokertest.Start(t, brokertest.Registry()).RegistryURL()
	const register, body = "POST /subjects/s/versions", `{"schema":"\"int\""}`
	for _, call := range []httpCall{
		{request: register, body: body, status: 403, headers: []string{"Origin: https://other.example"}},
		{request: register, body: body, status: 403, headers: []string{"Origin: null"}},
		{request: "DELETE /config", status: 403, headers: []string{"Sec-Fetch-Site: cross-site"}},
		{request: register, body: body, status: 415, headers: []string{"Content-Type: text/plain"}},
		// The page has pointed a name of its own at the broker.
		{request: register, body: body, status: 403, headers: []string{"Host: other.example", "Origin: http://other.example"}},
		{request: "GET /subjects", status: 403, headers: []string{"Host: other.example", "User-Agent: Mozilla/5.0"}},
		{request: "GET /subjects", status: 200, shows: "[]"},
		// A serializer may know the registry under any name.
		{request: register, body: body, status: 200, headers: []string{"Host: schema-registry:8081"}},
	} {
		call.run(t, url)
	}
}
