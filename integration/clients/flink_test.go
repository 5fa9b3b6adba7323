//go:build clients

package clients

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The job is killed with transactions open. Restored, it commits those of its checkpoint again,
// under their old producer IDs and epochs, and aborts the rest.
func TestFlinkCheckpointRestore(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.createTopic("in", 2)
	c.createTopic("out", 2)
	checkpoints := t.TempDir()
	job := start(t, "Flink", java(t, "flink", "Copy", c.Bootstrap(), "in", "out", checkpoints))
	sent := 0
	feed := func(count int) {
		c.produce("in", numbered(sent, sent+count))
		sent += count
	}
	feed(500)
	c.await("out", sent, job)
	eventually(t, func() error {
		feed(20)
		open, err := c.admin.ListTransactions(t.Context(), nil, []string{"Ongoing"})
		if err == nil && len(open) == 0 {
			err = errors.New("no transaction is open")
		}
		return err
	}, job)
	job.Kill()

	completed, err := filepath.Glob(filepath.Join(checkpoints, "*", "chk-*", "_metadata"))
	must(t, err)
	if len(completed) == 0 {
		t.Fatal("the job left no checkpoint")
	}
	newest := slices.MaxFunc(completed, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	job = start(t, "restored Flink", java(t, "flink", "Copy", c.Bootstrap(), "in", "out", checkpoints, newest))
	feed(500)
	want := sorted(each(c.records("in"), value))
	c.await("out", sent, job)
	c.awaitNoLag("flink", "in", job)
	must(t, same(sorted(each(c.records("out"), value)), want))
}
