package cli

import (
	"slices"
	"testing"
)

func TestTopics(t *testing.T) {
	sh, _ := startShell(t)
	sh.prints("topic list --json", "[]\n")
	sh.prints("topic create orders -p 3 --set retention.ms=60000", "Created topic orders with 3 partitions and 1 replica.\n")
	partly := sh.fails("topic create orders prices", `"orders" exists already`, "--if-not-exists")
	contains(t, partly.out, "Created topic prices")
	got := decoded[[]outcome](sh, "topic create orders audit audit --if-not-exists")
	if !slices.Equal(got, []outcome{{Name: "audit", Result: "created"}, {Name: "orders", Result: "exists"}}) {
		t.Errorf("outcomes: %v", got)
	}
	sh.prints("topic list", ""+
		"TOPIC   PARTITIONS  REPLICAS  HEALTH\n"+
		"audit   1           1         ok\n"+
		"orders  3           1         ok\n"+
		"prices  1           1         ok\n")
	sh.shows("__complete topic describe or", "orders :4")

	sh.fed("a\nb\n").ok("produce orders -p 1")
	sh.shows("topic describe orders", "1 1 0 1 1 0 2 ", "retention.ms 60000 topic")
	sh.shows("topic describe orders --all", "cleanup.policy delete default")

	sh.fails("topic alter orders -p 2 --set retention.ms=1", "orders")
	sh.fails("topic alter orders -p 9 --set retention.ms=soon", "retention.ms")
	if d := decoded[topicDescription](sh, "topic describe orders"); len(d.Partitions) != 3 || d.Settings[0].Value != "60000" {
		t.Errorf("a refused change left %+v", d)
	}
	sh.ok("topic alter orders -p 4 --unset retention.ms --set", " Cleanup.Policy = compact,delete ")
	d := decoded[topicDescription](sh, "topic describe orders")
	if len(d.Partitions) != 4 || !slices.Equal(d.Settings, []setting{{"cleanup.policy", "compact,delete", "topic"}}) {
		t.Errorf("altered to %+v", d)
	}

	sh.prints("topic delete orders", "Deleted topic orders.\n")
	sh.ok("topic delete orders --if-exists")
	for _, command := range []string{"topic delete orders", "topic describe orders", "topic alter orders -p 5", "consume orders"} {
		sh.fails(command, `there is no topic "orders"`, "klamm topic list")
	}
	sh.fails("topic create a/b", `"a/b"`)
	sh.fails("topic create x -r 2", `topic "x"`)
	sh.fails("topic create x -p 0", "--partitions must be at least 1")
	sh.fails("topic create x --set retention.ms", "KEY=VALUE")
	sh.fails("topic alter prices", "say what to change")
	sh.fails("topic create", "klamm topic create TOPIC...")
	sh.fails("topic craete x", "did you mean klamm topic create?")
}
