package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

const (
	docsPath = "../../docs/configuration.md"
	docsMark = "<!-- The rest is generated: go test ./internal/config -run TestDocs -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/configuration.md")

func TestDocs(t *testing.T) {
	page, err := os.ReadFile(docsPath)
	if err != nil {
		t.Fatal(err)
	}
	intro, tables, _ := strings.Cut(string(page), docsMark)
	if want := docsTables(); *update {
		if err := os.WriteFile(docsPath, []byte(intro+docsMark+want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if tables != want {
		t.Errorf("%s is stale; run: go test ./internal/config -run TestDocs -update", docsPath)
	}
}

func docsTables() string {
	var w strings.Builder
	live := func(s setting) string { return map[bool]string{true: "yes"}[s.flags&dynamic != 0] }
	inherits := func(s setting) string {
		if len(s.synonyms) == 0 {
			return ""
		}
		return "`" + s.synonyms[0] + "`" + map[bool]string{true: " (live)"}[s.flags&dynamic != 0]
	}
	for _, section := range []struct {
		title, column string
		cell          func(setting) string
		rows          []setting
	}{
		{"Topics", "Broker setting", inherits, topicRows()},
		{"Groups", "Broker setting", inherits, groupRows()},
		{"Broker: identity and network", "Live", live, nodeRows()},
		{"Broker: TLS and SASL", "Live", live, listenerRows()},
		{"Broker: access, quotas and connections", "Live", live, accessRows()},
		{"Broker: cluster and replication", "Live", live, clusterRows()},
		{"Broker: logs", "Live", live, logRows()},
		{"Broker: groups and transactions", "Live", live, coordinatorRows()},
		{"Broker: share groups", "Live", live, shareBrokerRows()},
	} {
		fmt.Fprintf(&w, "\n## %s\n\n| Setting | Type | Default | Values | %s | Meaning |\n|---|---|---|---|---|---|\n", section.title, section.column)
		for _, s := range section.rows {
			def, worded := map[string]string{none: "none", byCluster: "unset", "": "empty", maxLong: "2^63-1", maxInt: "2^31-1"}[s.def]
			if !worded {
				def = "`" + s.def + "`"
			}
			fmt.Fprintf(&w, "| `%s` | %s | %s | %s | %s | %s |\n",
				s.name, strings.ToLower(s.typ.String()), def, s.bounds.text, section.cell(s), s.documentation())
		}
	}
	return w.String()
}
