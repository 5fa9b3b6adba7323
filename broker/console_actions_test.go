package broker_test

import (
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// post sends a form, with headers that are given as "Name: value".
func post(t *testing.T, n *brokertest.Node, path, form string, headers ...string) (int, string) {
	t.Helper()
	return get(t, n, path, func(r *http.Request) {
		r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(form)), int64(len(form))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			r.Header.Set(name, value)
			if name == "Host" {
				r.Host = value
			}
		}
	})
}

// hiddenFields returns the form that a page's button would send if nothing were typed.
func hiddenFields(page string) string {
	form := url.Values{}
	for _, match := range regexp.MustCompile(`type="hidden" name="([^"]*)" value="([^"]*)"`).FindAllStringSubmatch(page, -1) {
		form.Add(match[1], html.UnescapeString(match[2]))
	}
	return form.Encode()
}

func TestConsoleActions(t *testing.T) {
	c := brokertest.Start(t, brokertest.Set("offsets.topic.num.partitions", "1"))
	n, client := c.Node(1), fill(t, c, "billing")
	admin := kadm.NewClient(client)
	send := func(t *testing.T, path, form string, wantStatus int, want string) string {
		t.Helper()
		status, body := post(t, n, path, form)
		if status != wantStatus || !strings.Contains(words(body), want) {
			t.Errorf("%s with %.80s: want %d and %q, got %d: %s", path, form, wantStatus, want, status, words(body))
		}
		return body
	}
	shows := func(t *testing.T, path, want string) string {
		t.Helper()
		_, body := get(t, n, path)
		if !strings.Contains(words(body), want) {
			t.Errorf("%s: want %q in %s", path, want, words(body))
		}
		return body
	}

	t.Run("another site changes nothing", func(t *testing.T) {
		for _, headers := range [][]string{
			{"Sec-Fetch-Site: cross-site"}, {"Sec-Fetch-Site: same-site"}, {"Origin: http://elsewhere.example"}, {"Origin: null"},
			{"Origin: http://elsewhere.example", "X-Forwarded-Host: kafka.example"},
			{"Host: rebound.example", "Origin: http://rebound.example", "Sec-Fetch-Site: same-origin"},
			{"X-Forwarded-For: 192.0.2.7"},
		} {
			if status, body := post(t, n, "/create-topic", "name=forged", headers...); status != http.StatusForbidden {
				t.Errorf("%v: %d %s", headers, status, words(body))
			}
		}
		shows(t, "/create-topic?name=forged&confirmed=yes", "Create a topic")
		shows(t, "/delete-topic?name=orders&confirmed=yes&retyped=orders", "Delete topic orders?")
		shows(t, "/topics?q=forged", "No topics match")
		shows(t, "/topics", "orders")

		status, body := post(t, n, "/create-topic", "name=proxied", "Origin: http://kafka.example", "X-Forwarded-Host: kafka.example")
		if status != http.StatusSeeOther {
			t.Errorf("through a proxy: %d %s", status, words(body))
		}
	})

	t.Run("wrong input is explained and kept", func(t *testing.T) {
		send(t, "/create-topic", "name=orders", 400, "already exists")
		send(t, "/create-topic", "name=t&replicas=2", 400, "replication factor")
		send(t, "/create-topic", "name=t&partitions=0", 400, "from 1 to 2,147,483,647")
		send(t, "/create-topic", "name=t&settings=retention.ms=soon", 400, "retention.ms=soon")
		send(t, "/create-topic", "name=t&settings=a=1%0AA=2", 400, "a is given twice")
		send(t, "/create-topic", "name=%zz", 400, "cannot be read")
		send(t, "/alter-topic?name=orders", "partitions=1", 400, "has 2 partition")
		send(t, "/alter-topic?name=orders", "partitions=2", 400, "nothing to change")
		send(t, "/produce?topic=orders", "value=xyz&encoding=hex", 400, "The value is not hex")
		send(t, "/produce?topic=orders", "partition=2", 400, "partitions 0 to 1")
		send(t, "/produce?topic=orders", "value="+strings.Repeat("x", 4<<20), 413, "4 MiB")
		send(t, "/reset-offsets?name=billing", "to=yesterday", 400, "not a position")
		send(t, "/reset-offsets?name=billing", "to=start&partitions=5", 400, "partitions 0 to 1")
		send(t, "/reset-offsets?name=biling", "to=start&topics=orders", 404, "no group")
		send(t, "/create-acl", "principal=a&operation=read&resource=topic&name=a*", 400, "not a pattern")
		if body := send(t, "/create-user", "name=a&password=one-secret&again=two", 400, "differ"); strings.Contains(body, "one-secret") {
			t.Error("the page holds the password")
		}
		if body := send(t, "/create-topic", "name="+url.QueryEscape(`">`+markup), 400, ""); strings.Contains(body, "<img src=x") {
			t.Error("the page holds the user's markup")
		}
	})

	t.Run("an edit leaves alone what has changed meanwhile", func(t *testing.T) {
		send(t, "/create-topic", "name=+edited+&settings=+Retention.ms+=+5000%0D%0A%0D%0Asegment.ms=7000000", 303, "")
		form := hiddenFields(shows(t, "/alter-topic?name=edited", "retention.ms=5000"))
		meanwhile := []kadm.AlterConfig{{Name: "retention.ms", Value: new("6000")}}
		if _, err := admin.AlterTopicConfigs(t.Context(), meanwhile, "edited"); err != nil {
			t.Fatal(err)
		}
		form += "&partitions=3&settings=retention.ms=5000%0Acleanup.policy=compact"
		const preview = "partitions 1 3 cleanup.policy default compact segment.ms 7000000 default"
		question := send(t, "/alter-topic?name=edited", form, 200, preview)
		shows(t, "/topics?q=edited", "edited 1 1")
		send(t, "/alter-topic?name=edited", hiddenFields(question), 303, "")
		shows(t, "/topics?q=edited", "edited 3 1")
		shows(t, "/topic-settings?name=edited", "cleanup.policy compact topic retention.ms 6000 topic")
		shows(t, "/topic-settings?name=edited&q=segment.ms", "604800000 default")
		send(t, "/produce?topic=edited", "value=v", 400, "key")
	})

	t.Run("quotas", func(t *testing.T) {
		send(t, "/set-quota", "user=User:shop&default-client-id=1&producer_byte_rate=1MiB&request_percentage=+50%25", 303, "")
		send(t, "/set-quota", "ip=192.0.2.1&connection_creation_rate=20", 303, "")
		shows(t, "/quotas?q=shop", "1.0 MiB/s 50%")
		shows(t, "/quotas", "192.0.2.1 20/s")
		send(t, "/set-quota", "user=*&request_percentage=1", 400, "no wildcard")
		send(t, "/set-quota", "user=shop&request_percentage=lots", 400, "want a number above 0")
		send(t, "/set-quota", "ip=192.0.2.1&request_percentage=1", 400, "the quota of an ip")
		send(t, "/delete-quota?user=shop", "", 404, "no quota")
		const path = "/delete-quota?user=shop&default-client-id=on"
		send(t, path, hiddenFields(send(t, path, "", 200, "1.0 MiB/s 50%")), 303, "")
		shows(t, "/quotas?q=shop", "No quotas match")
	})

	t.Run("a deletion needs the name and the same topic", func(t *testing.T) {
		send(t, "/create-topic", "name=doomed", 303, "")
		form := hiddenFields(send(t, "/delete-topic?name=doomed", "", 200, "Delete topic doomed?"))
		send(t, "/delete-topic?name=doomed", form+"&retyped=other", 400, "To confirm, type doomed.")
		send(t, "/delete-topic?name=doomed", form+"&retyped=doomed", 303, "")
		send(t, "/create-topic", "name=doomed", 303, "")
		send(t, "/delete-topic?name=doomed", form+"&retyped=doomed", 409, "left alone")
	})

	t.Run("a reset makes the offsets of its preview", func(t *testing.T) {
		preview := send(t, "/reset-offsets?name=billing", "to=-10&partitions=0", 200, "orders-0 20 110 10")
		shows(t, "/groups", "billing Empty 100")
		send(t, "/produce?topic=orders", "partition=0&value=later", 303, "")
		send(t, "/reset-offsets?name=billing", hiddenFields(preview), 303, "")
		shows(t, "/groups", "billing Empty 11")
		send(t, "/reset-offsets?name=billing", "to=500", 200, "offset 500 is past the end of the log")
	})

	t.Run("a record arrives as it was typed", func(t *testing.T) {
		send(t, "/create-topic", "name=typed&partitions=7", 303, "")
		send(t, "/produce?topic=typed", "key=k&value=a%0D%0Ab&headers=h=1=2%0D%0A+i+=", 303, "")
		send(t, "/produce?topic=typed", "key=6B&value=00+ff&encoding=hex", 303, "")
		send(t, "/produce?topic=typed", "key=aw==&encoding=base64", 303, "")
		question := send(t, "/produce?topic=typed", "key=k&tombstone=1", 200, "Send a tombstone")
		send(t, "/produce?topic=typed", hiddenFields(question), 303, "")

		client.AddConsumeTopics("typed")
		var records []*kgo.Record
		for len(records) < 4 && !t.Failed() {
			records = append(records, client.PollFetches(t.Context()).Records()...)
		}
		partition := kgo.StickyKeyPartitioner(nil).ForTopic("typed").Partition(&kgo.Record{Key: []byte("k")}, 7)
		for i, want := range []string{"a\nb", "\x00\xff", "", ""}[:len(records)] {
			r := records[i]
			if string(r.Key) != "k" || string(r.Value) != want || (r.Value == nil) != (i == 3) || int(r.Partition) != partition {
				t.Errorf("record %d is %+v", i, r)
			}
			if i == 0 && (len(r.Headers) != 2 || string(r.Headers[0].Value) != "1=2" || r.Headers[1].Key != "i") {
				t.Errorf("the headers are %q", r.Headers)
			}
		}
	})
}
