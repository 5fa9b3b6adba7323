//go:build clients

package clients

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// tagged returns the rest of each line that starts with the word tag.
func tagged(lines []string, tag string) (rests []string) {
	for _, line := range lines {
		if word, rest, _ := strings.Cut(line, " "); word == tag {
			rests = append(rests, rest)
		}
	}
	return rests
}

func number(t *testing.T, text string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, 10, 64)
	must(t, err)
	return n
}

func TestRecipeOrderTimeout(t *testing.T) {
	t.Parallel()
	const timeoutMs = 3000
	c := startCluster(t, 1)
	c.createTopic("orders", 3)
	recipe := start(t, "recipe", java(t, "java", "Recipes", "timeout", c.Bootstrap(), "orders", "60", fmt.Sprint(timeoutMs)))
	c.awaitMembers("timeout", 1, 3, recipe)
	c.produce("orders", numbered(0, 30))
	awaitLines(t, 1, recipe)
	c.produce("orders", numbered(30, 60)) // these arrive behind a paused position
	recipe.finish()

	orders := c.records("orders")
	placed := map[string]int64{}
	for _, r := range orders {
		placed[value(r)] = r.Timestamp.UnixMilli()
	}
	var expired []string
	for _, line := range tagged(recipe.lines(), "expired") {
		order, at, _ := strings.Cut(line, " ")
		if age := number(t, at) - placed[order]; age < timeoutMs {
			t.Errorf("order %s expired after %d ms", order, age)
		}
		expired = append(expired, order)
	}
	must(t, same(sorted(expired), sorted(each(orders, value))))
	if len(tagged(recipe.lines(), "paused")) == 0 {
		t.Error("no partition was ever paused")
	}
	c.awaitNoLag("timeout", "orders")
}

func TestRecipeWorkerPool(t *testing.T) {
	t.Parallel()
	const maxPollRecords = 20
	c := startCluster(t, 1)
	c.createTopic("jobs", 3)
	c.produce("jobs", numbered(0, 1000))
	output := run(t, "recipe", java(t, "java", "Recipes", "pool", c.Bootstrap(), "jobs", "1000", fmt.Sprint(maxPollRecords)))
	must(t, same(sorted(tagged(output, "done")), sorted(each(c.records("jobs"), value))))
	var largest int64
	for _, size := range tagged(output, "poll") {
		largest = max(largest, number(t, size))
	}
	if largest != maxPollRecords {
		t.Errorf("the largest poll had %d records, want %d", largest, maxPollRecords)
	}
	c.awaitNoLag("pool", "jobs")
}

func TestRecipeForwardBacklog(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.createTopic("narrow", 2)
	c.createTopic("wide", 8)
	backlog := numbered(0, 20000)
	c.produce("narrow", backlog)
	run(t, "recipe", java(t, "java", "Recipes", "forward", c.Bootstrap(), "narrow", fmt.Sprint(len(backlog)), "wide"))
	forwarded := c.records("wide")
	must(t, same(byKey(each(forwarded, asInput)), byKey(backlog)))
	if used := distinct(each(forwarded, func(r *kgo.Record) string { return fmt.Sprint(r.Partition) })); len(used) != 8 {
		t.Errorf("records went to partitions %v, want all 8", used)
	}
	c.awaitNoLag("forward", "narrow")
}
