package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

func startRegistryShell(t *testing.T, opts ...brokertest.Option) (shell, *brokertest.Cluster) {
	sh, c := startShell(t, append(opts, brokertest.Registry())...)
	return sh.with("KLAMM_REGISTRY=" + c.RegistryURL()), c
}

// schemaFiles writes files that are given as names and contents in turn, and returns their directory with a slash.
func schemaFiles(t *testing.T, pairs ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		must(t, os.WriteFile(filepath.Join(dir, pairs[i]), []byte(pairs[i+1]), 0o600))
	}
	return dir + "/"
}

// The files, the commands and their output are those of docs/schemas.md.
func TestSchemaExample(t *testing.T) {
	sh, _ := startRegistryShell(t)
	page, err := os.ReadFile("../../../../docs/schemas.md")
	must(t, err)
	block := func(language string, number int) string {
		text, _, _ := strings.Cut(strings.Split(string(page), "```"+language+"\n")[number], "```")
		return text
	}
	dir := schemaFiles(t, "order.avsc", block("json", 1), "order-priced.avsc", block("json", 2), "order-default.avsc", block("json", 3))

	for _, step := range strings.Split(block("console", 1), "$ klamm ")[1:] {
		command, want, _ := strings.Cut(step, "\n")
		words := strings.Fields(command)
		if last := len(words) - 1; strings.HasSuffix(words[last], ".avsc") {
			words[last] = dir + words[last]
		}
		r := sh.run(t.Context(), strings.Join(words, " "))
		if got := r.out + r.errors; got != want || (r.status != 0) != strings.HasPrefix(want, "klamm:") {
			t.Errorf("klamm %s ends with status %d, and prints\n%s", command, r.status, got)
		}
	}
}

func TestSchemaCommands(t *testing.T) {
	sh, c := startRegistryShell(t)
	dir := schemaFiles(t,
		"money.PROTO", "\ufeffsyntax = \"proto3\";\r\nmessage Money { int32 cents = 1; }\r\n",
		"order.proto", `syntax = "proto3"; import "money.proto"; message Order { Money price = 1; }`,
		"either.json", `{"type":"record","name":"A","fields":[]}`, "tricky.json", `{"title":"a\u009bb"}`)
	sh.shows("schema register money "+dir+"money.PROTO", "version 1 of money, with ID 1")
	sh.fails("schema register orders-value "+dir+"order.proto", "money.proto")
	sh.shows("schema register orders-value "+dir+"order.proto --reference money.proto=money", "ID 2")
	sh.shows("schema check orders-value "+dir+"order.proto --reference money.proto=money:1", "is compatible")
	sh.fails("schema register s "+dir+"either.json", "--type avro")
	sh.fed(`"int"`).fails("schema register s -", "--type")
	sh.fed(`"int"`).shows("schema register :.test:s - --type AVRO", "ID 1")

	sh.shows("schema list", ":.test:s 1 1 AVRO", "money 1 1 PROTOBUF", "orders-value 1 2 PROTOBUF")
	sh.shows("schema show money", "message Money {")
	sh.prints("schema show :.test: --id 1", "\"int\"\n")
	if s := decoded[subjects.Schema](sh, "schema show orders-value 1"); s.ID != 2 || len(s.References) != 1 {
		t.Errorf("the schema is %+v", s)
	}
	sh.ok("schema register tricky " + dir + "tricky.json")
	if out := sh.onTerminal().ok("schema show tricky"); strings.Contains(out, "\u009b") {
		t.Errorf("a terminal gets %q", out)
	}
	sh.fails("schema show missing", "klamm schema list")
	sh.fails("schema show money first", "not a version")
	sh.fails("schema diff money", "only one version")

	sh.prints("schema level --set full-transitive", "FULL_TRANSITIVE\n")
	sh.prints("schema level money --set none", "NONE\n")
	sh.prints("schema level money --set inherit", "FULL_TRANSITIVE\n")
	sh.fails("schema level --set some", "BACKWARD")
	sh.fails("schema mode --set import", "--force")
	sh.prints("schema mode old --set import", "IMPORT\n")
	sh.fed(`"long"`).shows("schema register old - --type avro --id 50 --version 4", "version 4 of old, with ID 50")

	sh.fails("schema delete orders-value", "--yes")
	sh.fails("schema delete money --yes", "refer")
	sh.fails("schema delete orders-value --permanent --yes", "without --permanent")
	sh.shows("schema delete orders-value latest --yes", "Deleted 1 version")
	sh.shows("schema list orders-value --deleted", "deleted")
	sh.shows("schema delete orders-value --permanent --yes", "Deleted 1 version")
	sh.fails("schema show --id 2", "not found")

	sh.fails("schema list --registry http://"+c.Node(1).HTTPAddr(), "not a schema registry's")
	c.Stop()
	sh.fails("schema list", "--registry")
}

func TestSchemaAdopt(t *testing.T) {
	sh, _ := startRegistryShell(t)
	sh.fails("schema adopt --yes", "no topic")
	sh.ok("topic create _schemas")
	old := sh.client()
	write := func(key string, value []byte) error {
		return old.ProduceSync(t.Context(), &kgo.Record{Topic: "_schemas", Key: []byte(key), Value: value}).FirstErr()
	}
	const association = `{"keytype":"ASSOC","resourceName":"orders","magic":0}`
	must(t, write(`{"keytype":"SCHEMA","subject":"s","version":3,"magic":1}`,
		[]byte(`{"subject":"s","version":3,"id":41,"schema":"\"int\"","deleted":false}`)))
	must(t, write(association, []byte("{}")))

	sh.fails("schema list", "klamm schema adopt")
	sh.fed(`"long"`).fails("schema register s - --type avro", "klamm schema adopt")
	sh.fails("schema adopt --yes", "associations")
	must(t, write(association, nil))
	sh.ok("schema adopt --dry-run")
	sh.fails("schema list", "klamm schema adopt")
	sh.shows("schema adopt --yes", "1 version in 1 subject, with IDs up to 41")
	sh.fed(`"long"`).shows("schema register s - --type avro", "version 4 of s, with ID 42")

	if write(`{"keytype":"NOOP","magic":0}`, nil) == nil {
		t.Error("the old registry can still write")
	}
	sh.fails("topic delete _schemas", "schema.registry.store=false")
	sh.fails("topic trim _schemas --before end --yes")
	sh.fails("topic alter _schemas --partitions 2", "one partition")
	sh.fails("topic alter _schemas --set cleanup.policy=compact,delete", "cleanup.policy=compact")
	sh.fails("topic alter _schemas --unset schema.registry.store", "set it to false")
	sh.fails("topic create other --set cleanup.policy=compact --set schema.registry.store=true", "only for the topic _schemas")

	sh.ok("topic alter _schemas --set schema.registry.store=false")
	must(t, write(`{"keytype":"NOOP","magic":0}`, nil))
	sh.fails("schema list", "klamm schema adopt")
	sh.ok("topic alter _schemas --partitions 2")
	sh.fails("schema adopt --yes", "2 partitions")
	sh.fails("topic alter _schemas --set schema.registry.store=true", "one partition")
}

func TestSchemasArriveByAMirror(t *testing.T) {
	sh, _ := startRegistryShell(t, brokertest.Set("mirror.sync.interval.ms", "100"))
	c := brokertest.Start(t, brokertest.Registry(), brokertest.Set("offsets.topic.num.partitions", "1"))
	source := newShell(t, c.Addr()).with("KLAMM_REGISTRY=" + c.RegistryURL())
	source.fed(`"int"`).ok("schema register s - --type avro")

	sh.ok("mirror create old --topics _schemas --source " + c.Addr())
	source.fed(`"long"`).ok("schema register s - --type avro")
	sh.awaits("consume _schemas -e", `"id":2`)
	sh.fails("schema list", "klamm schema adopt")
	sh.fails("schema adopt --yes", "mirror")
	sh.ok("mirror promote old --yes")
	sh.shows("schema adopt --yes", "2 versions")
	sh.fed(`"double"`).shows("schema register s - --type avro", "version 3 of s, with ID 3")
}

func TestSchemaCommandsLogInOverTLS(t *testing.T) {
	certificate, withKey := selfSigned(t)
	sh, c := startRegistryShell(t, settings("listeners=SASL_SSL://127.0.0.1:0", "sasl.enabled.mechanisms=SCRAM-SHA-256",
		"ssl.keystore.type=PEM", "ssl.keystore.location="+withKey, "http.ssl.enable=true",
		"initial.user.name=admin", "initial.user.password=admin-secret")...)
	sh.fails("schema list", "https://")
	sh = sh.with("KLAMM_REGISTRY="+strings.TrimPrefix(c.RegistryURL(), "http://"), "KLAMM_TLS_CA="+certificate)
	sh.fails("schema list", "log in")
	sh.with("KLAMM_USER=admin", "KLAMM_PASSWORD=wrong").fails("schema list", "log in")
	sh.with("KLAMM_USER=admin", "KLAMM_PASSWORD=admin-secret").fed(`"int"`).shows("schema register s - --type avro", "ID 1")
}
