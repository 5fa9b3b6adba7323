//go:build clients

package clients

import (
	"path/filepath"
	"testing"
)

// The console tools read standard input and end in shutdown hooks, so each gets a JVM of its own.
func TestConsoleTools(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	tool := func(class string, args ...string) []string {
		return java(t, "java", "org.apache.kafka.tools."+class, append(args, "--bootstrap-server", c.Bootstrap(), "--topic", "notes")...)
	}
	consume := tool("consumer.ConsoleConsumer", "--group", "readers", "--from-beginning", "--max-messages", "2")
	input := []string{"one", "two", "three", "four"}
	run(t, "console producer", tool("ConsoleProducer"), input...) // creates the topic
	must(t, same(run(t, "console consumer", consume), input[:2]))

	tools := startTools(c)
	tools.run("consumer-groups", "--describe --group readers").has(`^readers notes 0 2 4 2 - - -$`)
	must(t, same(run(t, "console consumer", consume), input[2:]))
	tools.run("consumer-groups", "--describe --group readers").has(`^readers notes 0 4 4 0 - - -$`)
}

// kcat at its defaults, as in the README.
func TestKcat(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	kcat := func(args ...string) []string {
		return append([]string{filepath.Join(install(t, "kcat"), "kcat"), "-b", c.Bootstrap(), "-t", "notes"}, args...)
	}
	input := []string{"one", "two", "three"}
	run(t, "kcat -P", kcat("-P"), input...) // creates the topic
	must(t, same(run(t, "kcat -C", kcat("-C", "-e")), input))
	must(t, same(run(t, "kcat -C", kcat("-C", "-e", "-o", "-1")), input[2:]))
	must(t, same(run(t, "kcat -C", kcat("-C", "-e", "-o", "s@1")), input))
	output{t, run(t, "kcat -L", kcat("-L"))}.has(`^broker 1 at `+c.Node(1).Addr, `^partition 0, leader 1, replicas: 1, isrs: 1$`)
}
