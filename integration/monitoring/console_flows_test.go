//go:build monitoring

package monitoring

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func adminOf(t *testing.T, c *brokertest.Cluster) *kadm.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
	must(t, err)
	t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

// behindProxy serves a node's console under a name and a path of its own, and nothing outside that path. To a name over plain HTTP
// the browser sends no Sec-Fetch-Site, and the proxy replaces Host, which is the hardest case for the check of a form's origin.
func behindProxy(t *testing.T, n *brokertest.Node) string {
	proxy := httptest.NewServer(http.StripPrefix("/tools/kafka", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: n.HTTPAddr()})
		r.SetXForwarded()
	}}))
	t.Cleanup(proxy.Close)
	return strings.Replace(proxy.URL, "127.0.0.1", "proxy.test", 1) + "/tools/kafka"
}

func TestTopicAndGroupFlowsBehindAProxy(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("offsets.topic.num.partitions", "1"))
	console, b := behindProxy(t, c.Node(1)), startBrowser(t)
	b.open(console + "/topics")
	b.follow("Create a topic")
	b.fill("name", "orders")
	b.fill("partitions", "3")
	b.fill("settings", "retention.ms=soon")
	b.follow("Create")
	b.waitUntil(`$("[name=name]").value === "orders" && document.activeElement.name === "settings" && $("#about-settings .bad")`)
	b.inspect("create-topic")
	b.fill("settings", "retention.ms=86400000")
	b.follow("Create")
	b.waitForText("Created topic orders with 3 partitions and 3 replicas.")
	b.inspect("topic-created")

	b.follow("Edit")
	b.fill("partitions", "4")
	b.fill("settings", "retention.ms=3600000")
	b.follow("Review")
	b.waitForText("partitions 3 4 retention.ms 86400000 3600000")
	b.inspect("alter-topic")
	b.follow("Change the topic")
	b.follow("Settings")
	b.waitForText("retention.ms 3600000 topic")
	b.inspect("topic-settings")

	b.follow("orders")
	b.follow("Produce")
	b.fill("key", "order-1")
	b.fill("value", markup)
	b.fill("partition", "2")
	b.inspect("produce")
	b.follow("Produce")
	b.waitForText("Produced a record to partition 2 of orders, at offset 0.")
	b.waitForText(markup)

	var offsets kadm.Offsets
	offsets.AddOffset("orders", 2, 1, -1)
	must(t, adminOf(t, c).CommitAllOffsets(t.Context(), "billing", offsets))
	b.open(console + "/groups")
	b.follow("billing")
	b.follow("Reset offsets")
	b.fill("to", "start")
	b.follow("Preview")
	b.waitForText("orders-2 1 0 1")
	b.inspect("reset-offsets")
	b.follow("Reset the offsets")
	b.waitForText("Reset 4 offsets of group billing.")
	b.waitForText("Lag in records 1")
	b.follow("Delete")
	b.follow("Delete the group")
	b.waitForText("No groups.")

	b.open(console + "/topic?name=orders")
	b.follow("Delete")
	b.inspect("delete-topic")
	b.fill("retyped", "orders")
	b.leavePage(func() { b.press("Enter") })
	b.waitForText("Deleted topic orders.")

	c.Node(3).Stop()
	b.open(console + "/")
	b.click("#unhealthy")
	b.waitUntil(`$("tbody").rows.length === 1`)
	b.waitForText("3 down")
	b.inspect("cluster-in-trouble")
}

func TestUserAndACLFlows(t *testing.T) {
	c := brokertest.Start(t, brokertest.Set("super.users", "User:ANONYMOUS"),
		brokertest.Set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"))
	console, b := "http://"+c.Node(1).HTTPAddr(), startBrowser(t)
	b.open(console + "/users")
	b.follow("Create a user")
	b.fill("name", "alice")
	for _, button := range []string{"Create", "Change the password"} {
		b.fill("password", button)
		b.fill("again", button)
		b.follow(button)
		b.waitForText("alice SCRAM-SHA-256, SCRAM-SHA-512")
		b.follow("Change password")
	}
	b.follow("Cancel")
	b.inspect("users")

	b.follow("ACLs")
	b.follow("Create ACLs")
	b.fill("principal", "alice")
	b.click("[value=read]")
	b.click("[value=write]")
	b.fill("name", "orders*")
	b.follow("Create")
	b.waitForText("This is not a pattern.")
	b.inspect("create-acl")
	b.fill("name", "orders")
	b.click("[name=prefix]")
	b.follow("Create")
	b.waitForText("User:alice allow write topic orders prefixed *")
	b.inspect("acls")
	b.follow("Delete")
	b.waitForText("User:alice allow read topic orders prefixed *")
	b.follow("Delete the ACL")
	b.waitUntil(`$("tbody").rows.length === 1 && $("tbody").innerText.includes("write")`)

	b.open(console + "/users")
	b.follow("Delete")
	b.follow("Delete the user")
	b.waitForText("No users.")

	// A page on another site sends the console a form.
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`<html><main><form method="post" action="` + console + `/create-topic?name=forged"><button>Win</button>`))
	}))
	defer site.Close()
	b.open(site.URL)
	b.follow("Win")
	b.waitForText("the request came from another site")

	c.Node(1).Config().Settings["http.anonymous.changes.enable"] = "false"
	c.Node(1).Restart()
	b.open(console + "/create-topic")
	b.waitForText("http.anonymous.changes.enable is false")
	b.waitUntil(`$("main button").disabled`)
	b.inspect("read-only")
}

func TestRefreshKeepsWhatTheUserIsDoing(t *testing.T) {
	c := brokertest.Start(t)
	admin, b := adminOf(t, c), startBrowser(t)
	create := func(name string, partitions int32) {
		_, err := admin.CreateTopic(t.Context(), partitions, -1, nil, name)
		must(t, err)
	}
	create("orders", 2)
	create("orders-with-a-name-so-long-that-a-phone-has-to-scroll-its-table-sideways", 1)
	create("payments", 3)
	b.open("http://" + c.Node(1).HTTPAddr() + "/topics")

	// The keyboard alone filters and sorts.
	for _, key := range []string{"/", "o", "r", "d"} {
		b.press(key)
	}
	b.waitUntil(`$("tbody").rows.length === 2 && document.activeElement.value === "ord" && location.search === "?q=ord"`)
	for _, key := range []string{"Tab", "Tab", "Tab", "Enter"} {
		b.press(key)
	}
	b.waitUntil(`$("[aria-sort=descending]").contains(document.activeElement) && document.activeElement.text === "Partitions"`)
	for range 3 {
		b.press("Tab")
	}
	b.waitUntil(`document.activeElement.text === "orders"`)

	// A new first row moves neither the focus nor the table.
	b.emulate(phoneWidth, windowHeight, "light")
	b.eval(`$(".scroll").scrollLeft = 40`)
	create("orders-eu", 5)
	b.waitUntil(`$("tbody a").text === "orders-eu"`)
	if got := b.eval(`[document.activeElement.text, $(".scroll").scrollLeft, $("#q").value]`); got != "orders,40,ord" {
		t.Errorf("the focus, the scroll position and the filter are %s", got)
	}

	// Selected text stays, and the page says why it does not change.
	b.eval(`getSelection().selectAllChildren($("tbody a"))`)
	b.waitForText("Paused while text is selected")
	create("orders-us", 6)
	b.eval(`new Promise((resolve) => setTimeout(resolve, 2500))`)
	if got := b.eval(`[getSelection(), $("tbody").rows.length]`); got != "orders-eu,3" {
		t.Errorf("the selection and the number of rows are %s", got)
	}
	b.inspect("paused")
	b.eval("getSelection().empty()")
	b.waitForText("orders-us")

	c.Node(1).Kill()
	b.waitForText("Not updating: the broker does not answer")
}
