package broker_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/protocol/private"
)

func TestConsoleGivesAnyRecordWhole(t *testing.T) {
	c := brokertest.Start(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addr()), kgo.DefaultProduceTopic("t"), kgo.ProducerBatchMaxBytes(8<<20))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, "t"); err != nil {
		t.Fatal(err)
	}
	large := strings.Repeat("0123456789", private.MaxFieldBytes/10+1) + "the end"
	small := &kgo.Record{Key: []byte{0, 0xff}, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{}}}}
	if err := client.ProduceSync(t.Context(), kgo.StringRecord(large), small).FirstErr(); err != nil {
		t.Fatal(err)
	}

	if _, body := get(t, c.Node(1), "/download?topic=t&offset=0&field=value"); body != large {
		t.Errorf("a value of %d bytes was downloaded changed, with %d", len(large), len(body))
	}
	_, body := get(t, c.Node(1), "/download?topic=t&offset=1")
	if r, err := recordjson.Parse([]byte(body)); err != nil || string(r.Key) != "\x00\xff" || r.Value != nil || len(r.Headers) != 1 {
		t.Errorf("the record as JSON is %s: %v", body, err)
	}
	for _, page := range []struct {
		path   string
		status int
		want   string
	}{
		{"/record?topic=t&offset=0&part=4", 200, "789the end"},
		{"/record?topic=t&offset=0&part=5", 404, "no part after part 4"},
		{"/record?topic=t&offset=2", 404, "there is no such record"},
		{"/record?topic=t&offset=1&as=avro", 400, "text, json or hex"},
		{"/download?topic=t&offset=1&field=key&as=hex", 200, "00000000  00 ff "},
		{"/download?topic=t&offset=1&field=value", 404, "value is null"},
		{"/matches?topic=t&key=00ff&hex=on", 200, `"end":"done"`},
		{"/matches?topic=t&resume=00.0_0_1_0", 404, "was deleted"},
	} {
		if status, body := get(t, c.Node(1), page.path); status != page.status || !strings.Contains(body, page.want) {
			t.Errorf("%s: want %d and %q, got %d: %.2000s", page.path, page.status, page.want, status, body)
		}
	}

	for _, from := range []struct {
		site, destination string
		status            int
	}{{"cross-site", "image", 403}, {"same-site", "iframe", 403}, {"cross-site", "document", 200}, {"same-origin", "empty", 200}} {
		status, _ := get(t, c.Node(1), "/matches?topic=t&key=k", func(r *http.Request) {
			r.Header.Set("Sec-Fetch-Site", from.site)
			r.Header.Set("Sec-Fetch-Dest", from.destination)
		})
		if status != from.status {
			t.Errorf("a search for %+v got %d", from, status)
		}
	}
}
