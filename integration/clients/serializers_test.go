//go:build clients

package clients

import (
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/process"
)

// A serializer's driver takes the registry's URL and the directory of the schemas, and answers each line of input with one:
//
//	register FORMAT TOPIC JSON         registers the schema, and prints the record with the schema's ID as a prefix
//	look-up FORMAT TOPIC JSON          only looks the schema up, and prints the record with the GUID in a header
//	read FORMAT TOPIC VALUE:HEADER     prints the record as JSON
//
// A record is printed as its value and its header, both in hexadecimal, with a colon between them.

var serializers = flag.String("serializers", "python,go,node", "whose serializers TestSerializers runs")

const schemaIDHeader = "__value_schema_id"

// startRegistry runs one broker with a schema registry, and returns that registry's URL.
func startRegistry(t *testing.T) (*cluster, string) {
	port, err := process.ReservePort()
	must(t, err)
	t.Cleanup(port.Release)
	settings := map[string]string{"schema.registry.listen": port.Addr}
	return connect(t, process.Start(t, process.Options{Settings: settings})), "http://" + port.Addr
}

func startSerializer(t *testing.T, name, url string) *program {
	dir := install(t, "serde-"+name)
	command := map[string][]string{
		"python": {filepath.Join(dir, "bin", "python"), "drivers/serde-python/driver.py"},
		"node":   {"node", "drivers/serde-node/driver.js"},
		"go":     {filepath.Join(dir, "driver")},
	}[name]
	return start(t, name, append(command, url, "drivers/serde-schemas"), "NODE_PATH="+filepath.Join(dir, "node_modules"))
}

// ask sends a line and returns the answer.
func (p *program) ask(words ...string) string {
	p.t.Helper()
	before := len(p.lines())
	p.send(strings.Join(words, " "))
	eventually(p.t, func() error {
		if len(p.lines()) == before {
			return fmt.Errorf("no answer to %q", words)
		}
		return nil
	}, p)
	return p.lines()[before]
}

// In each format, each serializer in turn registers the schema. All must then find that schema, and read the records of all.
// The broker decodes each record too.
func TestSerializers(t *testing.T) {
	t.Parallel()
	c, url := startRegistry(t)
	var programs []*program
	for name := range strings.SplitSeq(*serializers, ",") {
		programs = append(programs, startSerializer(t, name, url))
	}

	for _, format := range []string{"avro", "protobuf", "json"} {
		for _, first := range programs {
			topic := format + "-from-" + first.name
			c.createTopic(topic, 1, "confluent.value.schema.validation=true", "schema.validation.level=payload")
			orders := []string{c.writeOrder(first, "register", format, topic)}
			for _, p := range programs {
				orders = append(orders, c.writeOrder(p, "look-up", format, topic), c.writeOrder(p, "register", format, topic))
			}
			callRegistry(t, "GET "+url+"/subjects/"+topic+"-value/versions", "", 200, `[1]`)

			for i, r := range c.await(topic, len(orders)) {
				printed := fmt.Sprintf("%x:%x", r.Value, append(r.Headers, kgo.RecordHeader{})[0].Value)
				for _, p := range programs {
					if got := p.ask("read", format, topic, printed); !holdsJSON(got, orders[i]) {
						t.Errorf("%s reads %s in %s as %s", p.name, orders[i], topic, got)
					}
				}
			}
		}
	}
	for _, p := range programs {
		p.finish()
	}
}

func orderOf(p *program, verb string) string {
	return fmt.Sprintf(`{"item":"%s-%s","price":{"cents":250},"labels":{"gift":"yes"}}`, p.name, verb)
}

// writeOrder produces what a serializer makes of an order, and returns the order.
func (c *cluster) writeOrder(p *program, verb, format, topic string) string {
	c.t.Helper()
	valueText, headerText, _ := strings.Cut(p.ask(verb, format, topic, orderOf(p, verb)), ":")
	value, err := hex.DecodeString(valueText)
	must(c.t, err)
	header, err := hex.DecodeString(headerText)
	must(c.t, err)

	r := &kgo.Record{Topic: topic, Value: value}
	if hasHeader := len(header) > 0; hasHeader != (verb == "look-up") {
		c.t.Fatalf("%s gives the header %x for %s", p.name, header, verb)
	} else if hasHeader {
		r.Headers = []kgo.RecordHeader{{Key: schemaIDHeader, Value: header}}
	}
	must(c.t, c.client.ProduceSync(c.t.Context(), r).FirstErr())
	return orderOf(p, verb)
}

// holdsJSON reports whether got is want, except that an object at the top may have further members.
func holdsJSON(got, want string) bool {
	var gotValue, wantValue any
	if json.Unmarshal([]byte(got), &gotValue) != nil || json.Unmarshal([]byte(want), &wantValue) != nil {
		return false
	}
	gotObject, isObject := gotValue.(map[string]any)
	if wantObject, ok := wantValue.(map[string]any); ok && isObject {
		for name := range gotObject {
			if wantObject[name] == nil {
				delete(gotObject, name)
			}
		}
	}
	return reflect.DeepEqual(gotValue, wantValue)
}

// callRegistry makes a call such as "GET http://...", with the headers of Java's client.
func callRegistry(t *testing.T, call, body string, status int, want string) {
	t.Helper()
	method, url, _ := strings.Cut(call, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	req.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	req.Header.Set("Accept", "text/html, image/gif, image/jpeg, */*; q=0.2") // It is HttpURLConnection's default.
	req.Header.Set("Confluent-Accept-Unknown-Properties", "true")
	req.Header.Set("User-Agent", "Java/21")
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	must(t, err)
	if resp.StatusCode != status || !holdsJSON(string(reply), want) {
		t.Errorf("%s gives %d %s, want %d %s", call, resp.StatusCode, reply, status, want)
	}
}

// Confluent's jars are not on Maven Central. These are the calls that its RestService makes for the serializers, in their order.
func TestJavasRegistryCalls(t *testing.T) {
	t.Parallel()
	_, url := startRegistry(t)
	const (
		avro = `"schema":"{\"type\":\"record\",\"name\":\"Order\",\"namespace\":\"shop\",\"fields\":[{\"name\":\"item\",\"type\":` +
			`{\"type\":\"string\",\"avro.java.string\":\"String\"}}]}"`
		money = `"schemaType":"PROTOBUF","schema":"syntax = \"proto3\";\npackage shop;\n\nmessage Money {\n  int32 cents = 1;\n}\n"`
		order = `"schemaType":"PROTOBUF","references":[{"name":"shop/money.proto","subject":"shop/money.proto","version":1}],` +
			`"schema":"syntax = \"proto3\";\npackage shop;\n\nimport \"shop/money.proto\";\n\noption java_multiple_files = true;\n\n` +
			`message Order {\n  .shop.Money price = 1;\n}\n"`
		pojo = `"schemaType":"JSON","schema":"{\"$schema\":\"http://json-schema.org/draft-07/schema#\",\"title\":\"Order\",\"type\":` +
			`\"object\",\"additionalProperties\":false,\"properties\":{\"item\":{\"oneOf\":[{\"type\":\"null\"},{\"type\":\"string\"}]}}}"`
	)
	for _, step := range []struct {
		call, body string
		status     int
		reply      string
	}{
		{"GET /associations/resources/-/orders?resourceType=topic&associationType=value&offset=0&limit=-1", "", 200, `[]`},
		{"POST /subjects/orders-value?normalize=false&deleted=false", "{" + avro + "}", 404, `{"error_code":40401}`},
		{"POST /subjects/orders-value/versions?normalize=false", "{" + avro + "}", 200, `{"id":1,"version":1,` + avro + "}"},
		{"GET /schemas/ids/1?fetchMaxId=false&subject=orders-value", "", 200, "{" + avro + "}"},
		{"POST /subjects/orders-value?normalize=false&deleted=true", "{" + avro + "}", 200, `{"subject":"orders-value","version":1}`},
		{"GET /subjects/orders-value/versions/latest", "", 200, `{"id":1,"version":1}`},

		{"POST /subjects/shop%2Fmoney.proto/versions?normalize=false", "{" + money + "}", 200, `{"id":2,` + money + "}"},
		{"POST /subjects/shop%2Fmoney.proto?normalize=false&deleted=true", "{" + money + "}", 200, `{"version":1}`},
		{"POST /subjects/proto-value/versions?normalize=false", "{" + order + "}", 200, `{"id":3,` + order + "}"},
		{"GET /schemas/ids/3?fetchMaxId=false&subject=proto-value", "", 200, "{" + order + "}"},
		{"GET /subjects/shop%2Fmoney.proto/versions/1?deleted=true", "", 200, "{" + money + "}"},

		{"POST /subjects/json-value/versions?normalize=false", "{" + pojo + "}", 200, `{"id":4,` + pojo + "}"},
		{"POST /compatibility/subjects/json-value/versions/latest?normalize=false&verbose=true", "{" + pojo + "}", 200,
			`{"is_compatible":true,"messages":[]}`},
		{"GET /config/json-value?defaultToGlobal=true", "", 200, `{"compatibilityLevel":"BACKWARD"}`},
		{"GET /subjects?deleted=false&subjectPrefix=%3A*%3A", "", 200, `["json-value","orders-value","proto-value","shop/money.proto"]`},
	} {
		callRegistry(t, strings.Replace(step.call, " ", " "+url, 1), step.body, step.status, step.reply)
	}
}
