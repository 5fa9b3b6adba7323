package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/protocol/private"
)

func TestConsumeSearches(t *testing.T) {
	sh, _ := startShell(t)
	sh.ok("topic create orders --partitions 3 --set retention.ms=-1")
	var input strings.Builder
	for i := range 30 {
		const line = `{"key":"k%d","value":"{\"n\":%d,\"tag\":\"Tag%d\"}","timestamp":%d,"headers":[{"key":"odd","value":"%d"}]}` + "\n"
		fmt.Fprintf(&input, line, i, i, i%10, []int{17e11, 14e11, 10e11}[i%3]+i*1000, i%2)
	}
	sh.fed(input.String()).ok("produce orders --json")

	for conditions, want := range map[string]string{
		"--key k7":                                   "k7",
		"--key 6b37 --hex":                           "k7",
		"--contains tag3":                            "k13 k23 k3",
		"--contains tag3 --match-case":               "",
		"--field tag=Tag4 --field n=14":              "k14",
		"--header odd=1 --contains \"n\":2":          "k21 k23 k25 k27 k29",
		"--key k7 --contains nothing":                "",
		"--until 2001-09-09T01:46:46Z":               "k2 k5",
		"-o 2014-05-13T16:53:45Z --until 2015-01-01": "k25 k28",
	} {
		got := strings.Fields(sh.ok(`consume orders --exit --format %k\n ` + conditions))
		slices.Sort(got)
		if strings.Join(got, " ") != want {
			t.Errorf("%s found %q, want %s", conditions, got, want)
		}
	}
	if got := strings.Fields(sh.ok("consume orders --header odd --count 4")); len(got) != 4 {
		t.Errorf("--count 4 printed %q", got)
	}
	contains(t, sh.onTerminal().run(t.Context(), "consume orders -e -k k7").errors, "1 match among 30 records")

	sh.fails("consume orders --key= -e", "--key is empty")
	sh.fails("consume orders --key k --group g", "cannot be done as a member of --group")
	sh.fails("consume orders --key xyz --hex", `"xyz" is not hex`)
	sh.fails("consume orders --field a..b", "lacks a name")
	sh.fails("consume orders --until 42", "is not a time")
	sh.fails("consume orders --from 1h --until 2h", "must end after it begins")
	sh.fails("consume absent --key k", `there is no topic "absent"`)
}

func TestSearchMarksTransactionsAndKeepsEveryByte(t *testing.T) {
	sh, _ := startShell(t)
	sh.ok("topic create t")
	client := sh.client(kgo.TransactionalID("shop"), kgo.DefaultProduceTopic("t"))
	for _, value := range []string{"kept", "dropped", "open"} {
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(t.Context(), kgo.KeyStringRecord("k", value)).FirstErr())
		if value != "open" {
			must(t, client.EndTransaction(t.Context(), value == "kept"))
		}
	}
	sh.prints("consume t -e --key k", "kept\n")
	sh.prints("consume t -e --mark", "kept\n[aborted] dropped\n[uncommitted] open\n")
	marked := sh.ok("consume t -e --uncommitted --json --contains dropped")
	contains(t, marked, `"transaction":"aborted"`)
	sh.fed(marked).ok("produce copy --json")

	sh.ok("topic create large --set max.message.bytes=9000000")
	large := strings.Repeat("0123456789\x00", private.MaxFieldBytes/10)
	sh.fed(large).ok("produce large --whole --key k")
	if got := sh.ok("consume large -e --key k --format %v"); got != large {
		t.Errorf("a value of %d bytes came back changed, with %d", len(large), len(got))
	}
	sh.fed(`{"key":"","value":null,"headers":[{"key":"h","value":null}]}` + "\n" + `{"value":""}`).ok("produce odd --json")
	sh.prints("consume odd -e --json --mark", sh.ok("consume odd -e --json"))
}

func TestSearchCountsTowardsTheFetchQuota(t *testing.T) {
	sh, _ := startShell(t)
	sh.ok("topic create t")
	for range 3 {
		sh.fed(strings.Repeat("x", 50_000)).ok("produce t --whole --compression none")
	}
	client := sh.client(append(private.ClientOptions(), kgo.ClientID("slow"))...)
	admin := kadm.NewClient(client)
	topics, err := admin.ListTopics(t.Context(), "t")
	must(t, err)
	_, err = admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("slow")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 100}},
	}})
	must(t, err)

	answer, err := client.Request(t.Context(), &private.SearchRequest{Args: private.SearchArgs{
		TopicID: topics["t"].ID, Filter: private.Filter{Key: []byte("absent")},
		Cursors: []private.Cursor{private.NewCursor(0, private.LogStart, private.LogEnd)},
	}})
	must(t, err)
	// One batch is 500 s of the quota, of which the burst covers a few.
	if resp := answer.(*private.SearchResponse); resp.Result.ScannedRecords != 1 || resp.ThrottleMillis < 450_000 {
		t.Errorf("got %+v", resp)
	}
}
