//go:build clients

package clients

import (
	"fmt"
	"path/filepath"
	"testing"
)

// call has transactions.py make one call, and checks its answer.
func call(p *program, line, want string) {
	p.t.Helper()
	before := len(p.lines())
	p.send(line)
	if got := awaitLines(p.t, before+1, p)[before]; got != want {
		p.t.Fatalf("%s: got %s, want %s", line, got, want)
	}
}

func calls(p *program, lines ...string) {
	p.t.Helper()
	for _, line := range lines {
		call(p, line, "ok")
	}
}

// librdkafka speaks the older transaction protocol, in which the client adds partitions itself.
func TestLibrdkafkaTransactions(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.createTopic("in", 1)
	c.createTopic("out", 3)
	expect := func(offset int64, values ...string) {
		t.Helper()
		must(t, same(sorted(each(c.await("out", len(values)), value)), values))
		eventually(t, func() error {
			got, err := c.committed("workers", "in")
			if err == nil && got[0] != offset {
				err = fmt.Errorf("the committed offset is %d, want %d", got[0], offset)
			}
			return err
		})
	}
	first := start(t, "first producer", python(t, "transactions.py", c.Bootstrap(), "worker"))
	calls(first, "init", "begin", "send out a b c", "offset workers in 0 3", "commit")
	expect(3, "a", "b", "c")

	calls(first, "begin", "send out aborted-1 aborted-2 aborted-3", "offset workers in 0 99", "abort")
	calls(first, "begin", "send out d e", "offset workers in 0 5")
	expect(3, "a", "b", "c")

	c.coordinator(c.admin.FindTxnCoordinators(t.Context(), "worker")).Kill()
	calls(first, "send out f g", "commit")
	expect(5, "a", "b", "c", "d", "e", "f", "g")

	calls(first, "begin", "send out fenced-1 fenced-2")
	second := start(t, "second producer", python(t, "transactions.py", c.Bootstrap(), "worker"))
	calls(second, "init", "begin", "send out h", "commit")
	call(first, "commit", "_FENCED")
	want := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	expect(5, want...)

	// librdkafka's own consumer is read_committed by default, and filters by the aborted transactions that Fetch lists.
	kcat := filepath.Join(install(t, "kcat"), "kcat")
	must(t, same(sorted(run(t, "kcat", []string{kcat, "-b", c.Bootstrap(), "-E", "-C", "-t", "out", "-e"})), want))
}
