//go:build kubernetes

package kubernetes

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/klamm-mq/klamm/internal/config"
)

// The tests in this file start no server.

// parseYAML returns the documents in a text as JSON.
func parseYAML(t *testing.T, text []byte) (documents []gjson.Result) {
	t.Helper()
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document object
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents
		}
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, gjson.ParseBytes(must(json.Marshal(document))))
	}
}

// render returns the manifests of the release klamm in the namespace shop, by KIND/NAME.
func render(t *testing.T, flags ...string) map[string]gjson.Result {
	t.Helper()
	var stderr strings.Builder
	cmd := tool("helm", append([]string{"template", "klamm", chartDir, "--namespace=shop"}, flags...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	manifests := map[string]gjson.Result{}
	for _, manifest := range parseYAML(t, out) {
		manifests[manifest.Get("kind").Str+"/"+manifest.Get("metadata.name").Str] = manifest
	}
	return manifests
}

// expect compares some fields of a manifest, by their paths.
func expect(t *testing.T, manifest gjson.Result, fields map[string]string) {
	t.Helper()
	for path, want := range fields {
		if got := manifest.Get(path).String(); got != want {
			t.Errorf("%s of the %s is %q, want %q", path, manifest.Get("kind"), got, want)
		}
	}
}

func TestChartPassesLint(t *testing.T) {
	t.Parallel()
	for _, values := range []object{{}, everyOption("http://store:9000")} {
		if out, err := tool("helm", "lint", "--strict", chartDir, valuesFlag(values)).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
}

func TestChartExposesLittleByDefault(t *testing.T) {
	t.Parallel()
	manifests := render(t)
	if len(manifests) != 9 {
		t.Errorf("there are %d manifests; if that is meant, check what the new one exposes", len(manifests))
	}
	expect(t, manifests["Service/klamm"], map[string]string{"spec.type": "", "spec.ports.#.port": "[9092,8092]"})
	expect(t, manifests["Service/klamm-brokers"], map[string]string{"spec.clusterIP": "None"})
	expect(t, manifests["NetworkPolicy/klamm"], map[string]string{
		"spec.ingress.#.ports.#.port": "[[9093],[9092,8092]]", "spec.ingress.#.from.#": "[1,2]",
		"spec.ingress.1.from.1":             `{"podSelector":{}}`,
		"spec.ingress.0.from.0.podSelector": manifests["StatefulSet/klamm"].Get("spec.selector").Raw,
	})
	expect(t, manifests["Job/klamm-scale-down"], map[string]string{`metadata.annotations.helm\.sh/hook`: "pre-rollback"})

	// A rule without any source would let everybody in.
	manifests = render(t, "--set-json=networkPolicy.from=[]", "--set=existingSecret=own,alwaysCheckScaleDown=true")
	expect(t, manifests["NetworkPolicy/klamm"], map[string]string{"spec.ingress.#.from.#": "[1,1]"})
	expect(t, manifests["Secret/klamm"], map[string]string{"kind": ""})
	expect(t, manifests["Job/klamm-scale-down"], map[string]string{`metadata.annotations.helm\.sh/hook`: "pre-upgrade,pre-rollback"})
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	const outside = "external.enabled=true,external.addresses={a:1,b:2,c:3},"
	for values, reasons := range map[string][]string{
		"replica=4,tls.enable=true,voters=2,storage.size=20,external.addresses={host},settings.Bad Key=1,auth.superUsers={User:a;User:b}": {
			"'replica' not allowed", "'enable' not allowed", "/voters", "/storage/size",
			"/external/addresses/0", "Bad Key", "/auth/superUsers/0",
		},
		"replicas=2":                                {"replicas (2) may not be below voters (3)"},
		"fullnameOverride=1.x":                      {"cannot name a Service"},
		"settings.listeners=x":                      {"the chart sets listeners itself"},
		"terminationGracePeriodSeconds=60":          {"must be longer than"},
		"tls.enabled=true":                          {"needs tls.existingSecret"},
		"tls.existingSecret=a":                      {"no effect without tls.enabled"},
		"auth.enabled=true,auth.mechanisms={PLAIN}": {"needs SCRAM"},
		outside + "auth.enabled=true":               {"needs tls.enabled and auth.enabled"},
		outside + "replicas=4":                      {"each of the 4 brokers"},
		"tiering.enabled=true,tiering.endpoint=http://a,tiering.bucket=b": {"either tiering.existingSecret or"},
		"auth.enabled=true,metrics.serviceMonitor.enabled=true":           {"a scrape needs"},
	} {
		out, err := tool("helm", "template", "klamm", chartDir, "--set="+values).CombinedOutput()
		for _, reason := range reasons {
			if err == nil || !strings.Contains(string(out), reason) {
				t.Errorf("%s should be refused with %q: %v\n%.1000s", values, reason, err, out)
			}
		}
	}
}

func TestChartKeepsSecretsOutOfTheConfigMap(t *testing.T) {
	t.Parallel()
	const jaas = "listener.name.internal.plain.sasl.jaas.config"
	secrets := object{jaas: `PlainLoginModule required user_a="${env:A}" user_b="hunter2";`}
	secrets["listener.name.external.ssl.key.password"] = 1234
	passwordRow := regexp.MustCompile("(?m)^\\| `(.*?)` \\| password \\|")
	for _, row := range passwordRow.FindAllStringSubmatch(string(must(os.ReadFile("../../docs/configuration.md"))), -1) {
		if name := row[1]; !strings.Contains(name, "certificate") {
			secrets[name] = `password="hunter2"`
		}
	}
	if secrets["cluster.secret.accepted"] == nil {
		t.Fatal("the passwords were not found in docs/configuration.md")
	}
	for name, value := range secrets {
		out, err := tool("helm", "template", "klamm", chartDir, valuesFlag(object{"settings": object{name: value}})).CombinedOutput()
		if err == nil || !strings.Contains(string(out), name+" would stand in a ConfigMap") || strings.Contains(string(out), "hunter2") {
			t.Errorf("%s should be refused, and not shown: %v\n%.300s", name, err, out)
		}
	}

	render(t, valuesFlag(object{"settings": object{
		"cluster.secret.accepted": "${directory:/etc/klamm/secrets/next:secret}", "cluster.secret.required": false,
		jaas: `PlainLoginModule required user_a="${env:A}" user_b = "${env:B}";`,

		"listener.name.internal.gssapi.sasl.jaas.config": `Krb5LoginModule required keyTab="/etc/klamm/secrets/a/b" principal="kafka/a@B";`,
	}}))
}

func TestChartWorksOncePackaged(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if out, err := tool("helm", "package", chartDir, "--version=1.0.0", "--destination="+dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// The alert rules are a link to a file outside the chart.
	const values = "--set=metrics.serviceMonitor.enabled=true,metrics.alerts.enabled=true"
	out, err := tool("helm", "template", "klamm", dir+"/klamm-1.0.0.tgz", values).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "KlammGroupBehind") {
		t.Errorf("%v\n%.1000s", err, out)
	}
}

func TestChartKeepsTextAsText(t *testing.T) {
	t.Parallel()
	const text = "a: \"b\" \\d {{ fail }} #é\r\nlisteners=x\n---\nkind: Pod\\"
	texts := object{"text": text, "yes": "true", "number": "1e3"}
	manifests := render(t, valuesFlag(object{
		"settings":       object{"ssl.principal.mapping.rules": text, "log.retention.ms": 604800000, "audit.enable": true},
		"podAnnotations": texts, "nodeSelector": texts, "extraEnv": []object{{"name": "TEXT", "value": text}}, "existingSecret": "123",
		"external": object{
			"enabled": true, "allowInsecure": true, "type": "NodePort", "addresses": []string{"a:30000", "b:30001", "[::1]:30002"},
			"annotations": object{"shared": text}, "brokerAnnotations": []object{{}, {"own": "no"}},
		},
	}))

	expect(t, manifests["StatefulSet/klamm"].Get("spec.template"), map[string]string{
		"metadata.annotations.text": text, "spec.nodeSelector": string(must(json.Marshal(texts))),
		`spec.containers.0.env.#(name=="TEXT").value`:                                         text,
		`spec.containers.0.env.#(name=="KLAMM_CLUSTER_SECRET").valueFrom.secretKeyRef.[name]`: `["123"]`,
	})
	expect(t, manifests["Service/klamm-1-external"], map[string]string{
		"metadata.annotations.shared": text, "metadata.annotations.own": "no",
	})
	expect(t, manifests["Service/klamm-2-external"], map[string]string{"metadata.annotations.own": "", "spec.ports.0.nodePort": "30002"})

	file := must(config.FromFile(tempFile([]byte(dataOf(manifests["ConfigMap/klamm"])["broker-2.properties"]))))
	for name, want := range map[string]string{
		"ssl.principal.mapping.rules": text, "log.retention.ms": "604800000", "audit.enable": "true",
		"listeners": "INTERNAL://:9092,CONTROLLER://:9093,EXTERNAL://:9094",
	} {
		if file.Values[name] != want {
			t.Errorf("%s is %q, want %q", name, file.Values[name], want)
		}
	}
}

func TestChartRestartsNothingToScale(t *testing.T) {
	t.Parallel()
	template := func(values string) string {
		flags := []string{"--set=external.enabled=true,external.allowInsecure=true", "--set=" + values}
		return render(t, flags...)["StatefulSet/klamm"].Get("spec.template").Raw
	}
	three := template("external.addresses={a:1,b:2,c:3}")
	if template("external.addresses={a:1,b:2,c:3,d:4},replicas=4") != three {
		t.Error("a fourth broker changes the others' pods")
	}
	if template(`external.addresses={a:1,b:2,c:3},settings.num\.partitions=6`) == three {
		t.Error("a new setting does not change the pods")
	}
}

func TestChartHasTheDocumentedAlerts(t *testing.T) {
	t.Parallel()
	manifests := render(t, "--set=metrics.serviceMonitor.enabled=true,metrics.alerts.enabled=true")
	expect(t, manifests["ServiceMonitor/klamm"], map[string]string{
		`spec.endpoints.0.relabelings.#(targetLabel=="job").replacement`: "shop/klamm",
	})
	rendered := manifests["PrometheusRule/klamm"].Get("spec.groups").Raw

	const job = `job=\"shop/klamm\"`
	for _, expression := range gjson.Get(rendered, "#.rules.#.expr|@flatten").Array() {
		metrics := regexp.MustCompile(`\b(up|klamm_\w+)\b`).FindAllString(expression.Raw, -1)
		if len(metrics) == 0 || strings.Count(expression.Raw, job) != len(metrics) {
			t.Errorf("%s is not narrowed to the release", expression)
		}
	}
	widened := strings.NewReplacer("up{"+job+"}", `up{job=\"klamm\"}`, "{"+job+"}", "", job+",", "").Replace(rendered)
	if documented := parseYAML(t, must(os.ReadFile("../../docs/alerts.yml")))[0].Get("groups").Raw; widened != documented {
		t.Errorf("the chart's rules are\n%s\nand the documented ones\n%s", widened, documented)
	}
}
