//go:build clients

package clients

import (
	"fmt"
	"slices"
	"testing"
)

// The application emits each word's running count, so its committed output must be 1, 2, 3... with no gap or repeat.
func TestStreamsExactlyOnce(t *testing.T) {
	t.Parallel()
	const wave = 500
	c := startCluster(t, 3)
	c.createTopic("words", 3)
	c.createTopic("totals", 3)
	var want []string
	counts := map[string]int{}
	feed := func() {
		var lines []string
		for range wave {
			word := fmt.Sprint("word-", len(want)%23)
			counts[word]++
			lines = append(lines, fmt.Sprintf("%d\t%s", len(want), word))
			want = append(want, fmt.Sprintf("%s\t%d", word, counts[word]))
		}
		c.produce("words", lines)
	}
	check := func(app *program) {
		t.Helper()
		must(t, same(byKey(each(c.await("totals", len(want), app), asInput)), byKey(want)))
	}
	startApp := func() *program { // with an empty state directory each time
		return start(t, "Streams", java(t, "java", "Counts", c.Bootstrap(), "words", "totals", t.TempDir()))
	}

	app := startApp()
	feed()
	check(app)

	transactions, err := c.admin.ListTransactions(t.Context(), nil, nil)
	must(t, err)
	if len(transactions) != 1 {
		t.Fatalf("the transactions are %v, want the one of the stream thread", transactions)
	}
	victim := c.Node(transactions.Sorted()[0].Coordinator)
	feed()
	feed()
	victim.Kill()
	feed()
	check(app)
	must(t, victim.Start(t.Context()))

	feed()
	app.Kill()
	app = startApp()
	feed()
	check(app)
	if restored := tagged(app.lines(), "restored"); !slices.ContainsFunc(restored, func(n string) bool { return n != "0" }) {
		t.Errorf("the second instance restored %v records from the changelog", restored)
	}
}
