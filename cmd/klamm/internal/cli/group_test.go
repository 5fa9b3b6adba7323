package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/process"
)

func TestConsumeAndResetWaitForACoordinator(t *testing.T) {
	sh, c := startShell(t, brokertest.Nodes(3), brokertest.Set("offsets.topic.replication.factor", "1"),
		brokertest.Set("group.initial.rebalance.delay.ms", "0"))
	sh.ok("topic create orders")
	sh.fed("a\nb\n").ok("produce orders")
	sh.prints("consume orders -g billing -n 1", "a\n")
	admin := kadm.NewClient(sh.client())
	found := admin.FindGroupCoordinators(t.Context(), "billing")["billing"]
	must(t, found.Err)
	coordinator := c.Node(found.NodeID)
	coordinator.Stop()
	eventually(t, "the group has no coordinator", func() bool {
		return errors.Is(admin.FindGroupCoordinators(t.Context(), "billing")["billing"].Err, kerr.CoordinatorNotAvailable)
	})

	var out sharedText
	stderr, wait := sh.background("consume orders -g billing -n 1 --timeout 1m", nil, &out)
	began := time.Now()
	reset := sh.fails("group reset billing --to start -y --timeout 2s")
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("the reset gave up after %v: %s", took, reset.errors)
	}

	// Settings are the controller's, so a group without a coordinator must not use up the time of the next one.
	sh.shows("group alter billing audit --set consumer.session.timeout.ms=50000", "Altered group billing.", "Altered group audit.")

	coordinator.Start()
	if status := wait(); status != 0 || out.String() != "b\n" {
		t.Errorf("the consumer printed %q and ended with %d:\n%s", out.String(), status, stderr)
	}
}

// kgo sends every second look-up of a coordinator to an address in --brokers, whichever has its turn.
func TestCoordinatorsAreFoundBesideAddressesThatAreDown(t *testing.T) {
	sh, c := startShell(t)
	sh.ok("topic create orders")
	sh.fed("a\n").ok("produce orders")
	down, err := process.ReservePort()
	must(t, err)
	defer down.Release()
	sh.variables["KLAMM_BROKERS"] = strings.Repeat(down.Addr+",", 3) + c.Node(1).Addr()

	for i := range 4 {
		name := fmt.Sprint("billing-", i)
		sh.prints("consume orders -n 1 -g "+name, "a\n")
		sh.shows("group describe "+name, "Lag 0")
		sh.shows("group reset --to start -y "+name, "orders 0 1 0 1")
		sh.shows("group delete "+name, "Deleted group")
		sh.fails("transaction describe "+name, "there is no transactional ID")
	}
}

func TestGroups(t *testing.T) {
	sh, _ := startShell(t)
	sh.prints("group list --json", "[]\n")
	sh.ok("topic create orders -p 2")
	sh.fed("a\nb\nc\n").ok("produce orders -p 1")
	sh.prints("consume orders -g billing -n 1", "a\n")
	sh.shows("group list", "billing classic Empty 1")
	sh.shows("__complete group describe b", "billing :4")
	sh.shows("group describe billing", "Lag 2", "orders 0 - 0 0 -", "orders 1 1 3 2 -")

	contains(t, sh.fails("group reset billing --to end", "--yes").out, "orders 1 1 3 0")
	sh.fed("n\n").onTerminal().fails("group reset billing --to end", "nothing was changed")
	sh.ok("group reset billing --to end --dry-run --yes")
	if g := decoded[group](sh, "group describe billing"); *g.Lag != 2 {
		t.Errorf("a reset that was not confirmed left a lag of %d", *g.Lag)
	}
	sh.fed(" Y\r\n").onTerminal().ok("group reset billing --to -1")
	sh.prints("consume orders -g billing -e", "c\n")
	sh.ok("group reset fresh --to 1 -t orders -p 1 -y --consumer")
	sh.prints("consume orders -g fresh -e", "b\nc\n")

	sh.prints("group delete billing", "Deleted group billing.\n")
	sh.ok("group delete billing --if-exists")
	for _, command := range []string{"group delete billing", "group describe billing", "group reset billing --to start"} {
		sh.fails(command, `there is no group "billing"`, "klamm group list")
	}
}

func TestGroupsOfEachTypeWithMembers(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("a\nb\n").ok("produce orders")
	newProtocol := context.WithValue(t.Context(), "opt_in_kafka_next_gen_balancer_beta", true) //nolint:staticcheck // the key is kgo's
	for kind, opts := range map[string][]kgo.Opt{
		"classic":  {kgo.ConsumerGroup("classic"), kgo.DisableAutoCommit()},
		"consumer": {kgo.ConsumerGroup("consumer"), kgo.DisableAutoCommit(), kgo.WithContext(newProtocol)},
		"share":    {kgo.ShareGroup("share")},
	} {
		client := sh.client(append(opts, kgo.ConsumeTopics("orders"), kgo.ClientID("app\x1b[2J"), kgo.FetchMaxWait(50*time.Millisecond))...)
		eventually(t, kind+" has its assignment", func() bool {
			return strings.Contains(sh.run(t.Context(), "group describe "+kind).out, "orders:0")
		})
		sh.onTerminal().shows("group describe "+kind, "Type "+kind, `app\x1b[2J`)
		sh.fails("group reset "+kind+" --to start -t orders -y", "stop its consumers first")
		sh.fails("group delete "+kind, "stop its consumers first")
		client.Close()
		sh.ok("group reset " + kind + " --to 1 -t orders -y")
		sh.shows("group describe "+kind, "Lag 1", "orders 0 1 2 1")
		sh.ok("group delete " + kind)
	}
}
