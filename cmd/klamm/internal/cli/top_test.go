package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestTopFindsAClientThatReconnectsForEachRequest(t *testing.T) {
	sh, c := startShell(t, brokertest.Nodes(3))
	sh.ok("topic create orders --partitions 3")
	sh.fed("a\n").ok("produce notes")
	const floods = 6
	for i := range int32(floods) {
		flooder := sh.client(kgo.ClientID("flood\x1b[2J"), kgo.SoftwareNameAndVersion("some-library", "1.2"),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
		must(t, flooder.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Partition: i % 3, Value: make([]byte, 100_000)}).FirstErr())
		flooder.Close()
	}
	sh.ok("consume orders --exit")

	var top topDescription
	eventually(t, "the closed connections are counted", func() bool {
		top = decoded[topDescription](sh, "top --topic orders --last 1h")
		return slices.ContainsFunc(top.Clients, func(c topClientDescription) bool { return c.RecordsIn == floods })
	})
	orders := top.Topics[0]
	if len(top.Topics) != 1 || orders.RecordsIn != floods || orders.RecordsOut != floods || orders.BytesOut != orders.BytesIn {
		t.Errorf("the topics are %+v", top.Topics)
	}
	for _, client := range top.Clients {
		isFlooder := client.BytesIn == orders.BytesIn && client.Connects >= floods && *client.ClientID == "flood\x1b[2J"
		if isReader := client.BytesOut == orders.BytesOut && *client.ClientID == "klamm-cli"; isFlooder == isReader {
			t.Errorf("%s is neither the writer nor the reader: %+v", *client.ClientID, client)
		}
	}
	sh.onTerminal().shows("top", `flood\x1b[2J User:ANONYMOUS`, "no 127.0.0.1 some-library 1.2 orders", "notes")
	sh.fails("top --topic ordres", "ordres")
	sh.fails("top --last 2h", "--last")
	sh.fails("top --limit 1001", "1000")

	c.Node(3).Stop()
	contains(t, newShell(t, c.Node(1).Addr()).run(t.Context(), "top").errors, "Broker 3 is left out")
}

func TestTopShowsThrottling(t *testing.T) {
	sh, _ := startShell(t)
	_, err := kadm.NewClient(sh.client()).AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("greedy")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1000}},
	}})
	must(t, err)
	greedy := sh.client(kgo.ClientID("greedy"), kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	must(t, greedy.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: make([]byte, 100_000)}).FirstErr())

	// 100 seconds' worth has been sent, of which the burst is free.
	client := decoded[topDescription](sh, "top").Clients[0]
	connection := decoded[connectionsDescription](sh, "connections --client-id greedy").Connections[0]
	if client.ThrottledMs < 80_000 || client.ThrottledMs > 101_000 || connection.ThrottledMs != client.ThrottledMs {
		t.Errorf("the client is %+v, with the connection %+v", client, connection)
	}
}

func TestConnectionsAreListedAndClosedOnAllBrokers(t *testing.T) {
	sh, _ := startShell(t, brokertest.Nodes(3))
	for _, id := range []string{"victim", "bystander"} {
		_, err := kadm.NewClient(sh.client(kgo.ClientID(id))).ListGroups(t.Context()) // It goes to every broker.
		must(t, err)
	}
	count := func(filter string) int { return decoded[connectionsDescription](sh, "connections "+filter).Total }
	victims, bystanders := count("--client-id victim"), count("--client-id bystander")
	one := decoded[connectionsDescription](sh, "connections --client-id victim --broker-id 3 --principal ANONYMOUS").Connections[0]
	if victims < 3 || one.Broker != 3 || one.Requests < 2 || !strings.HasPrefix(one.Library, "kgo ") {
		t.Fatalf("there are %d connections, such as %+v", victims, one)
	}

	sh.fails("connections close --yes", "which connections")
	sh.fails("connections close --yes --client-id= --broker-id 1", "--client-id is empty")
	sh.fails("connections close --yes --address example", "no IP address")
	sh.fails("connections close --yes --broker-id 9", "no broker 9")
	sh.fails("connections close --client-id victim", "--yes")
	sh.prints("connections close --client-id nobody", "No such connection is open.\n")
	sh.shows("connections close --client-id victim --dry-run --yes", one.Address+" User:ANONYMOUS victim")
	sh.shows("connections close --yes --broker-id 3 --address "+one.Address, "Closed 1 connection from "+one.Address+" to broker 3.")
	closed := decoded[connectionsDescription](sh, "connections close --client-id victim --yes").Total
	if closed != victims-1 || count("--client-id victim") != 0 || count("--client-id bystander") != bystanders {
		t.Errorf("%d of %d were closed, and left are:\n%s", closed, victims-1, sh.ok("connections"))
	}
}

func TestTopAndConnectionsFollowACLs(t *testing.T) {
	nobody, _ := startShell(t, settings("listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=SCRAM-SHA-256",
		"initial.user.name=admin", "initial.user.password=secret", "super.users=User:admin",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer")...)
	admin, alice := nobody.with("KLAMM_USER=admin", "KLAMM_PASSWORD=secret"), nobody.with("KLAMM_USER=alice", "KLAMM_PASSWORD=secret")
	admin.fed("secret").ok("user create alice")
	admin.fed("a\n").ok("produce payroll")
	admin.fed("a\n").ok("produce orders")
	alice.fails("top", "klamm acl create")
	alice.fails("connections", "klamm acl create")

	admin.ok("acl create --principal alice --allow describe --cluster --topic orders")
	if shown := alice.ok("top"); strings.Contains(shown, "payroll") || !strings.Contains(shown, "orders") {
		t.Errorf("alice sees:\n%s", shown)
	}
	alice.fails("top --topic payroll", "klamm acl create")
	alice.shows("connections --principal alice", "User:alice klamm-cli")
	alice.fails("connections close --principal admin --yes", "klamm acl create")

	admin.ok("acl create --principal alice --allow write --topic notes") // Without any, she would get no producer ID.
	alice.fed("a\n").fails("produce orders", "klamm acl create")
	if orders := decoded[topDescription](admin, "top --topic orders").Topics[0]; orders.Refusals == 0 || orders.RecordsIn != 1 {
		t.Errorf("a refused write left %+v", orders)
	}
}
