package cli

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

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
