//go:build clients

package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// tools runs Kafka's command-line tools in one JVM.
type tools struct {
	*cluster
	host *program
}

// toolClass names what bin/kafka-NAME.sh runs.
func toolClass(name string) string {
	return "org.apache.kafka.tools." + map[string]string{
		"acls":                "AclCommand",
		"broker-api-versions": "BrokerApiVersionsCommand",
		"cluster":             "ClusterTool",
		"configs":             "ConfigCommand",
		"consumer-groups":     "consumer.group.ConsumerGroupCommand",
		"consumer-perf-test":  "ConsumerPerformance",
		"delete-records":      "DeleteRecordsCommand",
		"dump-log":            "DumpLogSegments",
		"features":            "FeatureCommand",
		"get-offsets":         "GetOffsetShell",
		"groups":              "GroupsCommand",
		"leader-election":     "LeaderElectionCommand",
		"log-dirs":            "LogDirsCommand",
		"metadata-quorum":     "MetadataQuorumCommand",
		"producer-perf-test":  "ProducerPerformance",
		"reassign-partitions": "reassign.ReassignPartitionsCommand",
		"share-groups":        "consumer.group.ShareGroupCommand",
		"topics":              "TopicCommand",
		"transactions":        "TransactionsCommand",
	}[name]
}

func startTools(c *cluster) tools {
	return tools{c, start(c.t, "tools", java(c.t, "java", "Tools"))}
}

// try runs a tool against the cluster, unless args say where to connect or what to read. Spaces separate arguments.
func (k tools) try(name, args string) (out output, status string) {
	k.t.Helper()
	if !strings.Contains(args, "--bootstrap-server") && !strings.Contains(args, "--files") {
		args = "--bootstrap-server " + k.Bootstrap() + " " + args
	}
	before := len(k.host.lines())
	_, err := fmt.Fprintln(k.host.stdin, strings.Join(append([]string{toolClass(name)}, strings.Fields(args)...), "\t"))
	must(k.t, err)
	eventually(k.t, func() error {
		out = output{k.t, k.host.lines()[before:]}
		if exits := tagged(out.lines, "exit"); len(exits) > 0 {
			status = exits[0]
			return nil
		}
		return fmt.Errorf("%s %s is still running:\n%s", name, args, out)
	}, k.host)
	return out, status
}

// run expects success. Some tools print an exception and exit with 0, so that counts as failure too.
func (k tools) run(name, args string) output {
	k.t.Helper()
	out, status := k.try(name, args)
	if status != "0" || strings.Contains(out.String(), "\tat ") {
		k.t.Fatalf("%s %s:\n%s", name, args, out)
	}
	return out
}

func (k tools) fails(name, args string) output {
	k.t.Helper()
	out, status := k.try(name, args)
	if status == "0" {
		k.t.Fatalf("%s %s succeeded:\n%s", name, args, out)
	}
	return out
}

// shows repeats a read-only command until its output matches: a change reaches each broker in its own time.
func (k tools) shows(name, args string, patterns ...string) {
	k.t.Helper()
	eventually(k.t, func() error {
		out, status := k.try(name, args)
		if status != "0" {
			return fmt.Errorf("%s %s:\n%s", name, args, out)
		}
		return out.match(patterns)
	})
}

// file writes a tool's input file and returns its path.
func (k tools) file(text string) string {
	path := filepath.Join(k.t.TempDir(), "input.json")
	must(k.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type output struct {
	t     *testing.T
	lines []string
}

func (o output) String() string { return strings.Join(o.lines, "\n") }

// has expects each pattern to match a line, with runs of white space read as one space.
// A pattern that starts with ! must match none.
func (o output) has(patterns ...string) {
	o.t.Helper()
	must(o.t, o.match(patterns))
}

func (o output) match(patterns []string) error {
	for _, pattern := range patterns {
		expr, negated := strings.CutPrefix(pattern, "!")
		re := regexp.MustCompile(expr)
		found := slices.ContainsFunc(o.lines, func(line string) bool { return re.MatchString(strings.Join(strings.Fields(line), " ")) })
		if found == negated {
			return fmt.Errorf("want %s in:\n%s", pattern, o)
		}
	}
	return nil
}
