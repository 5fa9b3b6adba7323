//go:build clients

package clients

import (
	"fmt"
	"path/filepath"
	"testing"
)

// Delays and schedules are Klamm's own, so these tests fail with -broker=kafka.

func TestToolsSetDelays(t *testing.T) {
	t.Parallel()
	k := startTools(startCluster(t, 1))
	k.run("topics", "--create --topic later")
	for key, value := range map[string]string{"delivery.delay.ms": "30000", "schedule.target.topic": "due"} {
		k.fails("topics", "--create --topic other --config "+key+"="+value).has(`Unknown topic config name: ` + key)
		k.run("configs", "--alter --topic later --add-config "+key+"="+value).has(`^Completed updating`)
		k.shows("configs", "--describe --topic later", `^`+key+`=`+value+` `)
		k.run("configs", "--alter --topic later --delete-config "+key)
		k.shows("configs", "--describe --topic later", `!^`+key+`=`)
	}
}

// A schedule's log has control records of types that Kafka lacks, and its deliveries have a producer ID of their own kind.
func TestKcatAndJavaReadASchedule(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.createTopic("due", 1)
	c.createTopic("timers", 1, "schedule.target.topic=due")
	kcat := func(args ...string) []string {
		return append([]string{filepath.Join(install(t, "kcat"), "kcat"), "-b", c.Bootstrap()}, args...)
	}
	input := []string{"one", "two"}
	for i, line := range input {
		run(t, "kcat -P", kcat("-P", "-t", "timers", "-H", "deliver-after=10ms"), line)
		c.await("due", i+1)
	}
	for _, topic := range []string{"timers", "due"} {
		must(t, same(run(t, "kcat -C", kcat("-C", "-e", "-t", topic)), input))
		consume := java(t, "java", "org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", c.Bootstrap(), "--topic", topic,
			"--partition", "0", "--offset", "earliest", "--isolation-level", "read_committed", "--max-messages", "2")
		must(t, same(run(t, "console consumer", consume), input))
	}
}

// kafka-go's Reader ignores the control bit. It must also get on after it has found only control records at the end.
func TestKafkaGoReadsASchedule(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.createTopic("due", 2)
	c.createTopic("timers", 2, "schedule.target.topic=due")
	reader := driver{name: "kafka-go", command: goDriver("kafka-go")}.start(c, "consume", "timers", "readers")
	for i := range 3 {
		produce := []string{filepath.Join(install(t, "kcat"), "kcat"), "-b", c.Bootstrap(), "-P", "-t", "timers", "-k", "key"}
		run(t, "kcat -P", append(produce, "-H", "deliver-after=10ms", "-H", fmt.Sprint("schedule-id=", i)), fmt.Sprint("value", i))
		c.await("due", i+1)
		eventually(t, func() error { return same(reader.lines(), each(c.records("timers"), asOutput)) }, reader)
	}
	reader.stop()
	must(t, same(reader.lines(), each(c.records("timers"), asOutput)))
}
