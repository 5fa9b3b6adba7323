package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const docsMark = "<!-- The rest is generated: go test ./internal/config -run TestDocs -update -->\n"

var update = flag.Bool("update", false, "rewrite the tables of docs/configuration.md and docs/docker.md")

func TestDocs(t *testing.T) {
	for path, want := range map[string]string{
		"../../docs/configuration.md": docsTables() + kafkaOnlyDocs(),
		"../../docs/docker.md":        imageVariableDocs(),
	} {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		intro, tables, _ := strings.Cut(string(page), docsMark)
		if *update {
			failsWith(t, path, os.WriteFile(path, []byte(intro+docsMark+want), 0o644), "")
		} else if tables != want {
			t.Errorf("%s is stale; run: go test ./internal/config -run TestDocs -update", path)
		}
	}
}

func TestDocsHaveEverySetting(t *testing.T) {
	tables := docsTables()
	for _, s := range slices.Concat(brokerTable, topicTable, groupTable) {
		if !strings.Contains(tables, "| `"+s.name+"`") {
			t.Errorf("docs/configuration.md would lack %s: give its rows a section in docsTables", s.name)
		}
	}
}

// nameList writes names as code. Four or more that share their first two words are written once, with a star.
func nameList(names []string) string {
	family := func(name string) string {
		words := strings.SplitAfterN(name, ".", 3)
		return strings.Join(words[:min(2, len(words))], "")
	}
	size := map[string]int{}
	for _, name := range names {
		size[family(name)]++
	}
	var short []string
	for _, name := range names {
		if size[family(name)] >= 4 {
			name = family(name) + "*"
		}
		if !slices.Contains(short, name) {
			short = append(short, name)
		}
	}
	return "`" + strings.Join(short, "`, `") + "`"
}

func kafkaOnlyDocs() string {
	var w strings.Builder
	w.WriteString("\n## Kafka's other settings\n\nThese stop the start, and are refused in a live change.\n\n")
	w.WriteString("| Setting | It asks for | Harmless values |\n|---|---|---|\n")
	var live, atStart, ofResources []string
	for _, s := range slices.Concat(kafkaOnlyBroker, kafkaOnlyListener) {
		name := s.name
		if kafkaOnlyListener.find(name) != nil {
			name = listenerPrefix + "NAME." + name
		}
		switch {
		case name == providersSetting:
		case s.bounds.unsupported != "":
			harmless := regexp.MustCompile(`[a-z.]+\.`).ReplaceAllString(s.bounds.text, "")
			fmt.Fprintf(&w, "| `%s` | %s | %s |\n", name, s.bounds.unsupported, harmless)
		case s.flags&dynamic != 0:
			live = append(live, name)
		default:
			atStart = append(atStart, name)
		}
	}
	for _, prefix := range slices.DeleteFunc(kafkaOnlyFamilies(), func(prefix string) bool { return prefix == listenerPrefix }) {
		atStart = append(atStart, prefix+"*")
	}
	for _, s := range slices.Concat(kafkaOnlyTopic, kafkaOnlyGroup) {
		ofResources = append(ofResources, s.name)
	}
	w.WriteString("\nThese have no effect. A star stands for the settings of Kafka 4.4 that are listed nowhere else on this page.\n\n")
	w.WriteString("| Taken | Settings |\n|---|---|\n")
	fmt.Fprintf(&w, "| At the start, with one log line | %s |\n", nameList(atStart))
	fmt.Fprintf(&w, "| Also live, where Kafka does | %s |\n", nameList(live))
	fmt.Fprintf(&w, "| For a topic or a group | %s |\n", nameList(ofResources))
	return w.String()
}

func imageVariableDocs() string {
	var w strings.Builder
	w.WriteString("\n| Variables | Image | In Klamm |\n|---|---|---|\n")
	var names []string
	for i, v := range imageVariables {
		names = append(names, v.name)
		if i+1 < len(imageVariables) && imageVariables[i+1].help == v.help && imageVariables[i+1].images == v.images {
			continue
		}
		result := v.help
		switch v.treatment {
		case refused:
			result = "Stops the start: it " + v.help + "."
		case ignored, forJVM:
			result = "No effect; one log line. " + v.help
		}
		images := map[string]string{"AC": "Apache, Confluent", "B": "Bitnami", "ABC": "any"}[v.images]
		fmt.Fprintf(&w, "| `%s` | %s | %s |\n", strings.Join(names, "`, `"), images, result)
		names = nil
	}
	return w.String()
}

func docsTables() string {
	var w strings.Builder
	live := func(s *setting) string { return map[bool]string{true: "yes"}[s.flags&dynamic != 0] }
	inherits := func(s *setting) string {
		if len(s.synonyms) == 0 {
			return ""
		}
		return "`" + s.synonyms[0] + "`" + map[bool]string{true: " (live)"}[s.flags&dynamic != 0]
	}
	for _, section := range []struct {
		title, column string
		cell          func(*setting) string
		rows          []*setting
	}{
		{"Topics", "Broker setting", inherits, topicRows()},
		{"Groups", "Broker setting", inherits, groupRows()},
		{"Broker: identity and network", "Live", live, nodeRows()},
		{"Broker: TLS and SASL", "Live", live, listenerRows()},
		{"Broker: OAUTHBEARER and Kerberos", "Live", live, append(oauthRows(), kerberosRows()...)},
		{"Broker: access, quotas and connections", "Live", live, accessRows()},
		{"Broker: logins to the console", "Live", live, consoleLoginRows()},
		{"Broker: audit log", "Live", live, auditRows()},
		{"Broker: cluster and replication", "Live", live, clusterRows()},
		{"Broker: mirrors", "Live", live, mirrorRows()},
		{"Broker: logs", "Live", live, logRows()},
		{"Broker: tiered storage", "Live", live, remoteRows()},
		{"Broker: groups and transactions", "Live", live, append(groupCoordinatorRows(), transactionCoordinatorRows()...)},
		{"Broker: schema registry", "Live", live, registryRows()},
		{"Broker: share groups", "Live", live, shareBrokerRows()},
	} {
		fmt.Fprintf(&w, "\n## %s\n\n| Setting | Type | Default | Values | %s | Meaning |\n|---|---|---|---|---|---|\n",
			section.title, section.column)
		for _, s := range section.rows {
			words := map[string]string{none: "none", byCluster: "unset", "": "empty", maxLong: "2^63-1", maxInt: "2^31-1"}
			defaultValue, worded := words[s.defaultValue]
			if !worded {
				defaultValue = "`" + s.defaultValue + "`"
			}
			fmt.Fprintf(&w, "| `%s` | %s | %s | %s | %s | %s |\n",
				s.name, strings.ToLower(s.typ.String()), defaultValue, s.bounds.text, section.cell(s), s.documentation())
		}
	}
	return w.String()
}
