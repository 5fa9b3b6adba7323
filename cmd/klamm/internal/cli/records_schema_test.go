package cli

import (
	"encoding/hex"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

const avroOrder = `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},{"name":"note","type":["null","string"]}]}`

// registerText registers a schema from a file of this name, whose ending gives the format.
func (sh shell) registerText(subject, file, text string) {
	sh.t.Helper()
	path := filepath.Join(sh.t.TempDir(), file)
	must(sh.t, os.WriteFile(path, []byte(text), 0o600))
	sh.ok("schema register "+subject, path)
}

// consoleText fetches a page of the console as the shell's user, or posts a form to it.
func (sh shell) consoleText(n *brokertest.Node, path string, form url.Values) string {
	sh.t.Helper()
	method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[form == nil]
	req, err := http.NewRequestWithContext(sh.t.Context(), method, "http://"+n.HTTPAddr()+path, strings.NewReader(form.Encode()))
	must(sh.t, err)
	req.Close = true
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Sec-Fetch-Site", "same-origin")
	if user := sh.variables["KLAMM_USER"]; user != "" {
		req.SetBasicAuth(user, sh.variables["KLAMM_PASSWORD"])
	}
	resp, err := new(http.Transport).RoundTrip(req)
	must(sh.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(sh.t, err)
	if strings.Contains(string(body), "<marquee>") && !strings.HasPrefix(path, "/download") {
		sh.t.Errorf("%s holds a record's markup", path)
	}
	return html.UnescapeString(strings.ReplaceAll(string(body), `\u0026`, "&"))
}

func TestRecordsOfEveryFormatAreEncodedCheckedAndRead(t *testing.T) {
	plain, c := startShell(t, brokertest.Registry(), brokertest.Nodes(3))
	sh := plain.with("KLAMM_REGISTRY=" + c.RegistryURL())
	const first, second = `{"id":7,"note":"<marquee>"}`, `{"id":41999,"note":"b"}`
	for i, schema := range [][2]string{
		{"order.avsc", avroOrder},
		{"order.proto", `syntax = "proto3"; message Order { int32 id = 1; string note = 2; }`},
		{"order.json", `{"properties":{"id":{"type":"integer"}}}`},
	} {
		topic, id := fmt.Sprint("orders", i), i+1
		sh.registerText(topic+"-value", schema[0], schema[1])
		sh.ok(fmt.Sprintf("topic create %s --partitions 3 --set confluent.value.schema.validation=true", topic),
			"--set", "schema.validation.level=payload", "--set", "confluent.value.subject.name.strategy=TopicNameStrategy")
		produce := "produce " + topic + " --schema " + topic + "-value -z zstd -p "
		// Each broker leads one of the partitions, and only one has the registry's store.
		sh.fed("\uFEFF" + first + "\r\n\r\n" + second + "\r\n").ok(produce + "0")
		sh.fed(first).ok(produce + "1")
		sh.fed(first).ok(produce + "2")
		sh.fed(`{"id":"x"}`).fails(produce+"0", "line 1", "id")
		sh.fed("plain\n").fails("produce "+topic, "INVALID_RECORD", "--schema")
		sh.fed(fmt.Sprintf("\x00\x00\x00\x00%c\xff", id)).fails("produce "+topic+" --whole", "INVALID_RECORD")

		sh.prints("consume "+topic+" -e -p 0", first+"\n"+second+"\n")
		sh.prints("consume "+topic+" -e --field id=41999", second+"\n")
		plain.prints("consume "+topic+" -e --contains 41999 --format %p:%o", "0:1")
		contains(t, sh.consoleText(c.Node(2), "/records?topic="+topic, nil), second, fmt.Sprint("schema ", id))
		contains(t, sh.consoleText(c.Node(3), "/record?offset=0&topic="+topic, nil), `"note": "<marquee>"`, "as JSON")
		contains(t, sh.consoleText(c.Node(1), "/matches?field=id%3D41999&topic="+topic, nil), second)
		contains(t, sh.consoleText(c.Node(1), "/download?offset=1&topic="+topic, nil), `"value_json":`+second)
	}
	contains(t, sh.consoleText(c.Node(1), "/produce?topic=orders0", url.Values{"value": {"plain"}}), "does not start with a schema ID")

	lines := sh.ok("consume orders0 -e -p 0 --json")
	sh.fed(lines).ok("produce exact --json -p 0")
	plain.prints("consume exact -e", plain.ok("consume orders0 -e -p 0"))
	sh.fed(lines).ok("produce converted --json -p 0 --schema orders1-value")
	sh.prints("consume converted -e", first+"\n"+second+"\n")
	sh.fed(`{"value_json":{}}`).fails("produce exact --json", "needs --schema")
	sh.fed(first).fails("produce exact --schema nothing-value", `subject "nothing-value"`)

	// A broker that has yet to see a schema finds it after the store has moved.
	sh.registerText("orders0-value", "order.avsc", strings.Replace(avroOrder, `"int"`, `"long"`, 1))
	c.Node(1).Kill()
	survivor := newShell(t, c.Node(2).Addr()).with("KLAMM_REGISTRY=" + c.Node(2).RegistryURL())
	for partition := range 3 {
		survivor.fed(first).ok(fmt.Sprint("produce orders0 --schema orders0-value -p ", partition))
	}
}

func TestKeysHeadersAndWhatDoesNotDecode(t *testing.T) {
	sh, c := startShell(t, brokertest.Registry())
	sh = sh.with("KLAMM_REGISTRY=" + c.RegistryURL())
	sh.registerText("t-key", "key.avsc", `"string"`)
	sh.registerText("t-value", "order.avsc", avroOrder)
	sh.fed(`"k7"|{"id":7,"note":null}` + "\n" + `"k8"|`).ok("produce t -K | -Z --schema t-value --key-schema t-key")

	registry, err := connectionFlags{}.registryAt(c.RegistryURL())
	must(t, err)
	defer registry.HTTP.CloseIdleConnections()
	version, err := registry.Version(t.Context(), "t-value", 1)
	must(t, err)
	guid, err := hex.DecodeString("01" + strings.ReplaceAll(version.GUID, "-", ""))
	must(t, err)
	client := sh.client(kgo.DefaultProduceTopic("t"))
	byGUID := kgo.Record{Value: []byte{18, 0}, Headers: []kgo.RecordHeader{{Key: "__value_schema_id", Value: guid}}}
	must(t, client.ProduceSync(t.Context(), new(byGUID), kgo.StringRecord("\x00\x00\x00\x00\x63?"), kgo.StringRecord("plain")).FirstErr())

	got := sh.run(t.Context(), `consume t -e --format %k=%v\n`)
	if want := "\"k7\"={\"id\":7,\"note\":null}\n\"k8\"=\n={\"id\":9,\"note\":null}\n=\x00\x00\x00\x00c?\n=plain\n"; got.out != want {
		t.Errorf("got %q, want %q", got.out, want)
	}
	contains(t, got.errors, "the value at offset 3 of t-0 is printed as bytes: schema 99: the registry has no such schema")
	sh.shows("consume t -e --json", `"value_error":"schema 99`)
	sh.prints("consume t -e --key k8 --format %o", "1")
	sh.prints("consume t -e --field id=9 --format %o", "2")
	contains(t, sh.consoleText(c.Node(1), "/records?topic=t", nil), "00 00 00 00 63 3f", "not decoded: schema 99", version.GUID)

	sh.ok("topic alter t --set confluent.value.schema.validation=true")
	must(t, client.ProduceSync(t.Context(), new(byGUID)).FirstErr())
	sh.ok("topic create timers --set schedule.target.topic=t")
	sh.fed("plain\n").fails("produce timers -H deliver-after=1ms", "INVALID_RECORD")
	sh.fed(`{"id":8,"note":null}`).ok("produce timers -H deliver-after=1ms --schema t-value")
	sh.prints("consume t --field id=8 --count 1 --format %o", "6")
	sh.ok("topic alter t --set confluent.key.schema.validation=true")
	sh.fed("\n").ok("produce timers -k plain -Z -H schedule-id=a")
	contains(t, sh.consoleText(c.Node(1), "/metrics", nil), `klamm_schema_refused_batches_total{reason="invalid"} 1`)

	sh.ok("topic create dlq.t --set errors.deadletterqueue.group.enable=true --set confluent.value.schema.validation=true")
	sh.remarks("group create workers --share --set errors.deadletterqueue.topic.name=dlq.t", "Created", "validates schemas")
}

func TestRecordsAreDecodedOnlyForWhoMaySeeTheSchema(t *testing.T) {
	nobody, c := startShell(t, append(settings("listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=SCRAM-SHA-256",
		"initial.user.name=admin", "initial.user.password=secret", "super.users=User:admin",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"), brokertest.Registry())...)
	admin := nobody.with("KLAMM_USER=admin", "KLAMM_PASSWORD=secret", "KLAMM_REGISTRY="+c.RegistryURL())
	alice := admin.with("KLAMM_USER=alice")
	admin.fed("secret").ok("user create alice")
	admin.registerText("private-value", "order.avsc", avroOrder)
	admin.fed(`{"id":7,"note":null}`).ok("produce public --schema private-value")
	admin.ok("acl create --principal alice --topic public --allow read")
	admin.prints("consume public -e --field id=7 --format %o", "0")

	got := alice.run(t.Context(), "consume public -e --field id=7")
	contains(t, got.errors, "searched as bytes only", "Describe")
	seen := got.out + alice.ok("consume public -e") + alice.ok("consume public -e --contains note")
	for _, path := range []string{"/records?", "/record?offset=0&", "/download?offset=0&", "/matches?"} {
		page := alice.consoleText(c.Node(1), path+"topic=public", nil)
		contains(t, page, "needs the right Describe")
		seen += page
	}
	if strings.Contains(seen, `"note"`) {
		t.Errorf("alice saw a field's name in %s", seen)
	}

	admin.ok("acl create --principal alice --topic private --allow describe")
	alice.prints("consume public -e --field id=7", `{"id":7,"note":null}`+"\n")

	// Under this strategy a writer can point at a schema whose subject it may not describe.
	admin.registerText("Order", "order.avsc", strings.Replace(avroOrder, "note", "salary", 1))
	admin.ok("topic create checked --set confluent.value.schema.validation=true --set schema.validation.level=payload",
		"--set", "confluent.value.subject.name.strategy=RecordNameStrategy")
	admin.ok("acl create --principal alice --topic checked --allow write")
	cutShort := url.Values{"value": {"\x00\x00\x00\x00\x02\x02"}}
	contains(t, admin.consoleText(c.Node(1), "/produce?topic=checked", cutShort), "field salary")
	refusal := alice.consoleText(c.Node(1), "/produce?topic=checked", cutShort)
	if strings.Contains(refusal, "salary") || !strings.Contains(refusal, "it does not pass schema 2") {
		t.Errorf("alice was told %s", refusal)
	}
}
