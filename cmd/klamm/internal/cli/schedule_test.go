package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestTimersAreListedShownAndCancelled(t *testing.T) {
	sh, c := startShell(t, brokertest.Nodes(3))
	sh.ok("topic create due -p 3")
	sh.ok("topic create timers -p 3 --set schedule.target.topic=due")
	for i := range 7 {
		sh.fed("k:unpaid").ok(fmt.Sprintf("produce timers -K : -p %d -H schedule-id=order-%d -H deliver-after=PT%dH", i%3, i, 9-i))
	}

	var ids []string
	for after := ""; ; {
		page := decoded[timerList](sh, "schedule list timers -n 3 "+after)
		for _, r := range page.Records {
			ids = append(ids, strings.TrimPrefix(string(r.ID), "order-"))
		}
		if page.Next == "" {
			break
		}
		after = "--after " + page.Next
	}
	if got := strings.Join(ids, ""); got != "6543210" {
		t.Errorf("the pages have the orders %s", got)
	}

	sh.shows("schedule show timers order-4", "State pending", "Partition 1", `Value "unpaid"`, `"deliver-after"="PT5H"`)
	sh.shows("schedule cancel timers order-4", "Cancelled order-4")
	sh.fails("schedule show timers order-4", "no record with the ID")
	sh.fails("schedule cancel timers order-4 order-5", `"order-4" is pending`)
	sh.ok("schedule cancel timers order-5 --if-pending")
	sh.shows("schedule show timers", "Target due", "Pending 5;", "Overdue 0")

	sh.fed("k:tick").ok("produce timers -K : -H schedule-id=clock -H deliver-every=100ms")
	sh.prints("consume due -n 3", "tick\ntick\ntick\n")
	sh.shows("schedule list timers clock", "every 100ms")
	sh.ok("schedule cancel timers clock")

	sh.fails("schedule list due", "not a schedule")
	sh.fails("schedule show due", "not a schedule")
	sh.fails("schedule list nowhere", `there is no topic "nowhere"`)
	sh.fails("schedule list timers --after 12", "not the position")

	// Nobody can count the records of a partition whose only broker is down.
	sh.ok("topic create spare -p 3")
	sh.ok("topic create alone -p 3 -r 1 --set schedule.target.topic=spare")
	c.Node(3).Stop()
	sh.onTerminal().fed("n\n").fails("topic delete spare", "alone, which may have pending records", "nothing was changed")
}

func TestATargetThatCannotTakeRecordsIsPointedOut(t *testing.T) {
	sh, c := startShell(t)
	warns := func(sh shell, command string, phrases ...string) {
		t.Helper()
		r := sh.run(t.Context(), command)
		if r.status != 0 || len(phrases) == 0 && r.errors != "" {
			t.Fatalf("klamm %s: %s", command, r.errors)
		}
		contains(t, r.errors, phrases...)
	}
	warns(sh, "topic create timers -p 1 --set schedule.target.topic=due", "due, does not exist")
	sh.fed("late").ok("produce timers -H deliver-at=1")
	eventually(t, "the leader has tried to deliver", func() bool {
		return decoded[topicDescription](sh, "topic describe timers").Schedule.Obstacle != ""
	})
	sh.shows("topic describe timers", "Health 1 record overdue", "Overdue 1: the target topic due does not exist")
	sh.fails("cluster status --check", "1 scheduled record overdue (timers)")
	sh.ok("cluster status --check --ignore overdue")

	warns(sh, "topic create due -p 1")
	eventually(t, "the record is delivered", func() bool { return sh.run(t.Context(), "cluster status --check").status == 0 })
	sh.shows("log dump "+c.Node(1).DataDir()+"/timers-0", `control="schedule's firing"`)
	warns(sh, "topic alter timers -p 2", "has only 1 partition")

	sh.fed("later").ok("produce timers -p 0 -H deliver-after=1h")
	eventually(t, "the record is counted", func() bool { return decoded[scheduleCounts](sh, "schedule show timers").Pending == 1 })
	sh.onTerminal().fed("n\n").fails("topic delete due", "has 1 pending record", "nothing was changed")
	warns(sh, "topic delete due", "has 1 pending record")
	warns(sh, "topic delete timers")
}
