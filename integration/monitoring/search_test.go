//go:build monitoring

package monitoring

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestFindingRecordsInABrowser(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("transaction.state.log.num.partitions", "1"))
	connect := func(opts ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addrs()...), kgo.DefaultProduceTopic("orders"),
			kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
		must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	send := func(client *kgo.Client, records ...*kgo.Record) {
		must(t, client.ProduceSync(t.Context(), records...).FirstErr())
	}
	order := func(n int) *kgo.Record {
		return &kgo.Record{
			Partition: int32(n % 3), Key: fmt.Append(nil, "order-", n), Headers: []kgo.RecordHeader{{Key: "source", Value: []byte("shop")}},
			Value: fmt.Appendf(nil, `{"id":%d,"customer":{"id":%d},"items":[{"sku":"teapot","cents":%d}]}`, n, n%100, 500+n*37%9000),
		}
	}

	producer, transactor := connect(), connect(kgo.TransactionalID("shop"), kgo.TransactionTimeout(10*time.Minute))
	_, err := kadm.NewClient(producer).CreateTopic(t.Context(), 3, -1, nil, "orders")
	must(t, err)
	var records []*kgo.Record
	for n := range 450 {
		records = append(records, order(n))
	}
	send(producer, records...)
	send(producer, kgo.KeyStringRecord(markup, markup), kgo.KeyStringRecord("\x00\x00\x00\x2a", "\x00\x00\x00\x00\x07\x0cteapot\x02"),
		kgo.KeyStringRecord("essay", strings.Repeat("All work and no play. ", 400)+"The end."))
	for i, key := range []string{"paid", "refused", "pending"} {
		must(t, transactor.BeginTransaction())
		send(transactor, kgo.KeyStringRecord(key, "a payment"))
		if i < 2 {
			must(t, transactor.EndTransaction(t.Context(), i == 0))
		}
	}

	url, b := "http://"+c.Node(1).HTTPAddr(), startBrowser(t)
	b.open(url + "/records?topic=orders&offset=148")
	for _, text := range []string{"committed paid", "aborted refused", "uncommitted pending", "00 00 00 2a hex"} {
		b.waitForText(text)
	}
	b.inspect("records")
	b.follow("152")
	b.waitForText("no play. The end.")

	// A search, by keyboard, and the record that it finds.
	b.open(url + "/topic?name=orders")
	b.follow("Search")
	b.fill("field", "customer.id=42")
	b.leavePage(func() { b.press("Enter") })
	b.waitForText("Done 5 matches among 456 records")
	b.inspect("search")
	b.follow("14")
	b.waitForText(`"customer": { "id": 42 }`)
	b.inspect("record")
	b.follow("Hex")
	b.waitForText("00000000 7b 22 69 64")
	b.inspect("record-hex")
	if got := b.eval(`fetch($('[aria-label="Download: Value"]').href).then((r) => r.text())`); got != string(order(42).Value) {
		t.Errorf("the download is %q", got)
	}

	// A search with many matches waits, and then goes on without a gap or a repeat.
	b.open(url + "/search?topic=orders&mode=search&since=1h")
	b.waitForText("Paused, with more to search")
	b.click("#toggle")
	b.waitForText("Done 456 matches among 456 records")
	b.waitUntil(`new Set([...document.querySelectorAll("#records a[title]")].map((a) => a.href)).size === 456`)
	b.waitForText(markup)
	b.waitUntil(`!$("#records img, #records script")`)

	// A tail that is stopped misses nothing, though a leader dies meanwhile.
	b.open(url + "/search?topic=orders&mode=tail&contains=TEAPOT")
	b.waitForText("Live 0 matches")
	send(producer, order(1000), kgo.StringRecord("something else"))
	b.waitForText("1 match among 2 records")
	b.click("#toggle")
	b.waitForText("Continue Stopped")
	send(producer, order(1001), order(1002), order(1003))
	c.Node(2).Kill()
	b.click("#toggle")
	b.waitForText("Live 4 matches among 5 records")
	b.inspect("tail")
}
