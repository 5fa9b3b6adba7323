package security

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// postAs confirms an action, and returns the answer and the address that it was sent from.
func postAs(t *testing.T, n *brokertest.Node, user, path, form string) (status int, body, from string) {
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { from = info.Conn.LocalAddr().String() }}
	ctx, input := httptrace.WithClientTrace(bounded(t), trace), strings.NewReader("confirmed=yes&"+form)
	req := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+n.HTTPAddr()+path, input))
	req.Close = true
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.SetBasicAuth(user, user+"-secret")
	resp := must(new(http.Transport).RoundTrip(req))
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body))), from
}

// Bob may see everything, so only the protocol's guards stand between him and each change. Of the two brokers, one must forward.
func TestConsoleActsWithItsUsersRightsOnEveryBroker(t *testing.T) {
	opts := []brokertest.Option{brokertest.Nodes(2), brokertest.Set("offsets.topic.num.partitions", "1")}
	for name, value := range withACLs(settings{"http.anonymous.changes.enable": "false"}) {
		opts = append(opts, brokertest.Set(name, value))
	}
	c, log := brokertest.New(t, opts...), new(logged)
	c.Node(1).Config().Logger, c.Node(2).Config().Logger = zerolog.New(log), zerolog.New(log)
	c.Start()
	admin := client(t, c.Addr(), as("admin"))
	grant(t, admin, allow("bob", kadm.OpDescribe).Topics("*").Groups("*").Clusters())
	grant(t, admin, allow("alice", kadm.OpAll).Topics("*").Groups("*").Clusters().AllowHosts("127.0.0.1"))
	createTopics(t, admin, "orders")

	for id := int32(1); id <= 2; id++ {
		offsets := kadm.Offsets{"orders": {0: {Topic: "orders", LeaderEpoch: -1}}}
		check(t, kadm.NewClient(admin).CommitAllOffsets(bounded(t), "billing", offsets))
		const acl = "principal=User:carol&permission=allow&operation=read&resource=topic&name=t&pattern=literal&host=*"
		for _, action := range []struct {
			path, form string
			isLogged   bool
		}{
			{"/create-topic", "name=t", true},
			{"/alter-topic?name=t", "partitions=2&settings=retention.ms=7", true},
			{"/delete-topic?name=t", "retyped=t", true},
			{"/produce?topic=orders", "value=v", false},
			{"/reset-offsets?name=billing", `planned={"orders":{"0":1}}`, true},
			{"/delete-group?name=billing", "", true},
			{"/create-user", "name=carol&password=one-secret&again=one-secret", true},
			{"/change-password?name=carol", "password=two-secret&again=two-secret", true},
			{"/delete-user?name=carol", "", true},
			{"/create-acl", acl, true},
			{"/delete-acl", acl, true},
		} {
			status, body, _ := postAs(t, c.Node(id), "bob", action.path, action.form)
			if status != http.StatusForbidden || strings.Contains(body, "-secret") {
				t.Errorf("bob's %s on broker %d: %d %s", action.path, id, status, body)
			}
			status, body, from := postAs(t, c.Node(id), "alice", action.path, action.form)
			if status != http.StatusSeeOther {
				t.Fatalf("alice's %s on broker %d: %d %s", action.path, id, status, body)
			}
			line := fmt.Sprintf(`"user":"User:alice","client":%q,"client_id":"klamm-console"`, from)
			if action.isLogged && !strings.Contains(log.String(), line) {
				t.Errorf("%s on broker %d left no line with %s", action.path, id, line)
			}
		}
	}
	if end, _ := must(kadm.NewClient(admin).ListEndOffsets(bounded(t), "orders")).Lookup("orders", 0); end.Offset != 2 {
		t.Errorf("orders has %d records, want alice's two", end.Offset)
	}
}
