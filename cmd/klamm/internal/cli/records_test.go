package cli

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/internal/printable"
)

func TestProduceAndConsume(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("one\r\n\ntwo\nthree").prints("produce lines", "")
	sh.prints("consume lines -e", "one\n\ntwo\nthree\n")
	sh.prints("consume lines -n 1", "one\n")
	sh.prints("consume lines --from -2 -e", "two\nthree\n")
	sh.prints("consume lines --from -2 -n 1", "two\n")
	sh.prints("consume lines --from 3 -n 1 -p 0", "three\n")
	sh.prints("consume lines --from 1h -n 1", "one\n")
	for _, from := range []string{"END", "99", "2999-01-01"} {
		sh.prints("consume lines -e --from "+from, "")
	}

	sh.prints("consume lines -g g -n 1", "one\n")
	sh.prints("consume lines -g g -e", "\ntwo\nthree\n")
	sh.prints("consume lines -g g -e", "")

	sh.ok("topic create keyed -p 3")
	sh.fed("k\tv\tw\ngone\t\n").ok(`produce keyed -K \t -Z -p 2 -H a=b -z zstd`)
	sh.prints(`consume keyed -e -f %p:%o:%k:%v:%h{%k=%v}\n`, "2:0:k:v\tw:a=b\n2:1:gone::a=b\n")
	sh.shows("consume keyed -e --from -1 --json", `"key":"gone","value":null,"headers":[{"key":"a","value":"b"}]`)

	sh.fed("a:1\nb\nc:3\n").fails("produce keyed -K :", "line 2", "1 record acknowledged")
	sh.fed(`{"valeu":"x"}`).fails("produce keyed --json", "line 1", "valeu")
	sh.ok("topic create timers --set schedule.target.topic=lines")
	sh.fed("x").fails("produce timers", "record 1", "deliver-after")
	sh.fails("produce keyed -p 3", "its partitions are 0 to 2")
	sh.fails("produce keyed -z zip", "--compression")
	sh.fails("consume keyed --from yesterday", "not a position")
	sh.fails("consume keyed -f %q", "--format")
}

func TestProduceFollowsTheTopicsSizeLimit(t *testing.T) {
	sh, _ := startShell(t, brokertest.Set("auto.create.topics.enable", "false"))
	large := strings.Repeat("x", 1200_000)
	sh.fed("x").fails("produce large", `there is no topic "large"`)
	sh.ok("topic create large")
	sh.fed(large).fails("produce large", "record 1", "max.message.bytes")
	sh.ok("topic alter large --set max.message.bytes=2000000")
	sh.fed(large).ok("produce large")
	sh.prints("consume large -e -f %V", "1200000")
}

func TestBytesAreExactInAPipeAndTextOnATerminal(t *testing.T) {
	sh, _ := startShell(t)
	const hostile = "\x1b[2J\x07\r\x00\xff\u009b\u202e\x7f é\n"
	sh.fed(hostile).ok("produce raw --whole -k", "\u009b\x7f")
	sh.prints("consume raw -e -f %v", hostile)
	sh.onTerminal().prints("consume raw -e -f %v", `\x1b[2J\x07\x0d\x00\xff\u009b\u202e\x7f é`+"\n")

	dump := sh.ok("consume raw -e --json")
	contains(t, dump, `"key":"\u009b\u007f","value":{"base64":`)
	sh.fed(dump + `{"value":"","timestamp":1000}`).ok("produce copy --json")
	if got, want := sh.ok("consume copy -n 1 --json"), strings.Replace(dump, "raw", "copy", 1); got != want {
		t.Errorf("copied to %s, want %s", got, want)
	}
	sh.shows("consume copy -o 1 -e --json", `"timestamp":1000,"key":null,"value":""`)
}

func TestExitPassesOverAbortedRecords(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("plain\n").ok("produce t")
	begin := func(value string) *kgo.Client {
		client := sh.client(kgo.TransactionalID(value), kgo.DefaultProduceTopic("t"))
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		return client
	}
	// The abort marker lands beyond the last stable offset, so nothing visible marks the end.
	aborted := begin("aborted")
	begin("open")
	must(t, aborted.EndTransaction(t.Context(), kgo.TryAbort))
	eventually(t, "the marker is written", func() bool { return *decoded[topicDescription](sh, "topic describe t").Partitions[0].End == 4 })
	sh.prints("consume t -e", "plain\n")
	sh.prints("consume t -e --uncommitted", "plain\naborted\nopen\n")
}

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b]0;title\x07\xc2\x9b\xe2\x80\xae\xff\n")
	f.Fuzz(func(t *testing.T, s string) {
		if got := escape(s, ""); !utf8.ValidString(got) || strings.ContainsFunc(got, printable.Unsafe) {
			t.Errorf("%q became %q", s, got)
		}
	})
}

func FuzzJSONRecord(f *testing.F) {
	f.Add([]byte("\xff"), []byte("<\u2028\x7f>"))
	f.Add([]byte{}, []byte(`{"value":{"base64":"AA=="}}`))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		_, _ = recordjson.Parse(value)
		var line bytes.Buffer
		must(t, writeJSON(&line, recordjson.From(&kgo.Record{Key: key, Value: value}), ""))
		r, err := recordjson.Parse(line.Bytes())
		if err != nil || !bytes.Equal(r.Key, key) || !bytes.Equal(r.Value, value) || (r.Key == nil) != (key == nil) {
			t.Errorf("%s gave %+v, %v", &line, r, err)
		}
	})
}

func FuzzDelimiter(f *testing.F) {
	f.Add("a\r--b---c----", "--")
	f.Fuzz(func(t *testing.T, input, delimiter string) {
		delimiter += "-"
		want := strings.Split(input, delimiter)
		if want[len(want)-1] == "" {
			want = want[:len(want)-1]
		}
		var got []string
		exact := produceFlags{delimiter: delimiter, hasText: true}
		must(t, exact.eachRecord(iotest.OneByteReader(strings.NewReader(input)), false, acceptAll, func(r *kgo.Record) bool {
			got = append(got, string(r.Value))
			return true
		}))
		if !slices.Equal(got, want) {
			t.Errorf("split into %q, want %q", got, want)
		}
	})
}
