package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

func TestAuditFiltersByUserResourceAndTime(t *testing.T) {
	sh, _ := startShell(t, brokertest.Set("audit.enable", "true"))
	sh.ok("topic create orders")
	// These are more than the reader's first stretch holds.
	missing := []string{"evil\x1b[2J"}
	for i := range 300 {
		missing = append(missing, fmt.Sprint("missing-", i))
	}
	_, err := kadm.NewClient(sh.client(kgo.ClientID("script"))).DeleteTopics(t.Context(), missing...)
	must(t, err)
	sh.ok("topic delete orders --yes")
	eventually(t, "the deletion is recorded", func() bool {
		return strings.Contains(sh.run(t.Context(), "audit --resource orders").out, "DeleteTopics")
	})

	events := decoded[[]ocsf.Event](sh, "audit --resource orders --principal User:ANONYMOUS --since 1h")
	if len(events) != 2 || events[0].API.Operation != "CreateTopics" || events[1].Source.Name != "klamm-cli" {
		t.Errorf("got %+v", events)
	}
	if all := decoded[[]ocsf.Event](sh, "audit --type management --count 1000"); len(all) != len(missing)+2 {
		t.Errorf("got %d events", len(all))
	}
	sh.shows("audit -n 1", "ANONYMOUS 127.0.0.1 DeleteTopics topic orders success 1 deleted a topic")
	contains(t, sh.run(t.Context(), "audit -n 1").errors, "Earlier events match too")
	sh.onTerminal().shows("audit -n 1000", `evil\x1b[2J`)
	for _, filter := range []string{"--principal alice", "--resource order", "--until 1h", "--since 2999-01-01", "--type denied"} {
		sh.shows("audit "+filter, "No event matches.")
	}
	sh.fails("audit --since soon", "not a time")
	sh.fails("audit --since 1h --until 2h", "must end after")
	sh.fails("audit --type changes", "management")
}

func TestAuditSaysThatThereIsNoLog(t *testing.T) {
	sh, _ := startShell(t)
	sh.fails("audit", "audit.enable=true")
}
