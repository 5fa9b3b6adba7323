//go:build clients

package clients

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/process"
)

// driver is a row of the client matrix.
type driver struct {
	name       string
	codecs     []string
	idempotent bool
	command    commandFunc
}

type commandFunc func(t *testing.T, verb, bootstrap, topics, codecOrGroup string) []string

// codecs are in the order of their numbers in a batch.
func codecs() []string { return []string{"none", "gzip", "snappy", "lz4", "zstd"} }

func drivers() []driver {
	all := codecs()
	return []driver{
		{"kcat", all, true, kcatDriver},
		{"java", all, true, javaDriver("java", "Driver", "", "")},
		{"java-kip848", all[:1], true, javaDriver("java", "Driver", "", "group.protocol=consumer")},
		{"java2", all, false, javaDriver("java2", "Driver", "acks=all", "")},
		{"spring-sync-manual", all[:1], true, javaDriver("spring", "driver.SpringDriver", "sync", "manual")},
		{"spring-async-auto", all, true, javaDriver("spring", "driver.SpringDriver", "async", "auto")},
		{"confluent-kafka", all, true, pythonDriver("confluent", "")},
		{"confluent-kafka-kip848", all[:1], true, pythonDriver("confluent", "consumer")},
		{"kafka-python", all, true, pythonDriver("kafka_python", "")},
		{"aiokafka", all, true, pythonDriver("aiokafka", "")},
		{"kafkajs", all[:2], false, nodeDriver},
		{"sarama", all, false, goDriver("sarama")},
		{"kafka-go", all, false, goDriver("kafka-go")},
	}
}

func (d driver) start(c *cluster, verb, topics, codecOrGroup string) *program {
	c.t.Helper()
	return start(c.t, d.name+" "+verb, d.command(c.t, verb, c.Bootstrap(), topics, codecOrGroup))
}

func kcatDriver(t *testing.T, verb, bootstrap, topics, codecOrGroup string) []string {
	// Without -E kcat gives up when no broker is connected, which a lazily connected client soon sees.
	kcat := []string{filepath.Join(install(t, "kcat"), "kcat"), "-b", bootstrap, "-E"}
	if verb == "produce" {
		return append(kcat, "-P", "-t", topics, "-K", "\t", "-H", "origin=test", "-z", codecOrGroup, "-X", "enable.idempotence=true")
	}
	kcat = append(kcat, "-G", codecOrGroup, "-u", "-X", "auto.offset.reset=earliest", "-f", `%t\t%p\t%o\t%k\t%s\t%h\n`)
	return append(kcat, strings.Split(topics, ",")...)
}

func javaDriver(client, class, produceOption, consumeOption string) commandFunc {
	return func(t *testing.T, verb, bootstrap, topics, codecOrGroup string) []string {
		option := map[string]string{"produce": produceOption, "consume": consumeOption}[verb]
		return append(java(t, client, class, verb, bootstrap, topics, codecOrGroup), strings.Fields(option)...)
	}
}

func pythonDriver(client, consumeOption string) commandFunc {
	return func(t *testing.T, verb, bootstrap, topics, codecOrGroup string) []string {
		command := python(t, "driver.py", client, verb, bootstrap, topics, codecOrGroup)
		if verb == "consume" {
			command = append(command, strings.Fields(consumeOption)...)
		}
		return command
	}
}

func python(t *testing.T, script string, args ...string) []string {
	return append([]string{filepath.Join(install(t, "python"), "bin", "python"), "-X", "utf8", "drivers/python/" + script}, args...)
}

func nodeDriver(t *testing.T, verb, bootstrap, topics, codecOrGroup string) []string {
	modules := "NODE_PATH=" + filepath.Join(install(t, "node"), "node_modules")
	return []string{"env", modules, "node", "drivers/node/driver.js", verb, bootstrap, topics, codecOrGroup}
}

func goDriver(client string) commandFunc {
	return func(t *testing.T, verb, bootstrap, topics, codecOrGroup string) []string {
		binary := "../../bin/test/go-driver"
		unlock, err := process.Lock(binary + ".lock")
		must(t, err)
		defer unlock()
		if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./drivers/golang").CombinedOutput(); err != nil {
			t.Fatalf("build the Go driver: %v\n%s", err, out)
		}
		return []string{binary, client, verb, bootstrap, topics, codecOrGroup}
	}
}

// Every client writes with each codec that it has, and then every client reads what all of them wrote.
func TestCodecs(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	var topics []string // "CLIENT.CODEC"
	for _, d := range drivers() {
		t.Run(d.name, func(t *testing.T) {
			for _, codec := range d.codecs {
				topics = append(topics, d.name+"."+codec)
				writeWithCodec(c.in(t), d, codec)
			}
		})
	}
	stored := map[string][]string{}
	for _, topic := range topics {
		stored[topic] = each(c.records(topic), asOutput)
	}
	for _, d := range drivers() {
		t.Run(d.name+"-reads", func(t *testing.T) {
			var readable, want []string
			for _, topic := range topics {
				if slices.Contains(d.codecs, filepath.Ext(topic)[1:]) {
					readable, want = append(readable, topic), append(want, stored[topic]...)
				}
			}
			if len(want) == 0 {
				t.Fatal("no client has written anything to read")
			}
			consumer := d.start(c.in(t), "consume", strings.Join(readable, ","), d.name)
			awaitLines(t, len(want), consumer)
			consumer.stop()
			must(t, same(sorted(consumer.lines()), sorted(want)))
		})
	}
}

func writeWithCodec(c *cluster, d driver, codec string) {
	topic, input := d.name+"."+codec, numbered(0, 100)
	c.createTopic(topic, 1)
	run(c.t, d.name+" "+codec, d.command(c.t, "produce", c.Bootstrap(), topic, codec), input...)
	records := c.records(topic)
	must(c.t, same(each(records, asInput), input))
	// A client that thinks the broker lacks a codec quietly sends plain batches.
	stored := each(records, func(r *kgo.Record) string { return codecs()[r.Attrs.CompressionType()] })
	if err := same(distinct(stored), []string{codec}); err != nil {
		c.t.Errorf("stored codecs: %v", err)
	}
}

// awaitLines waits until the programs have printed count lines between them, and returns those.
func awaitLines(t *testing.T, count int, programs ...*program) (lines []string) {
	t.Helper()
	eventually(t, func() error {
		lines = nil
		for _, p := range programs {
			lines = append(lines, p.lines()...)
		}
		if len(lines) < count {
			return fmt.Errorf("%d lines printed, want %d", len(lines), count)
		}
		return nil
	}, programs...)
	return lines
}

func forEachDriver(t *testing.T, test func(*testing.T, driver)) {
	t.Parallel()
	for _, d := range drivers() {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

// A second member joins, the first leaves, the group empties, and a third resumes. Each record is read once.
func TestGroup(t *testing.T) {
	forEachDriver(t, func(t *testing.T, d driver) {
		const topic, group, partitions, wave = "events", "readers", 6, 200
		c := startCluster(t, 1)
		c.createTopic(topic, partitions)

		c.produce(topic, numbered(0, wave))
		first := d.start(c, "consume", topic, group)
		c.awaitNoLag(group, topic, first)

		second := d.start(c, "consume", topic, group)
		c.awaitMembers(group, 2, partitions, first, second)
		c.produce(topic, numbered(wave, 2*wave))
		c.awaitNoLag(group, topic, first, second)
		if a, b := len(first.lines())-wave, len(second.lines()); a <= 0 || b == 0 {
			t.Errorf("the members read %d and %d records of the second wave, want both to have a share", a, b)
		}

		first.stop()
		c.produce(topic, numbered(2*wave, 3*wave))
		c.awaitNoLag(group, topic, second)
		second.stop()
		c.awaitMembers(group, 0, partitions)

		c.produce(topic, numbered(3*wave, 4*wave))
		third := d.start(c, "consume", topic, group)
		awaitLines(t, wave, third)
		third.stop()
		read := slices.Concat(first.lines(), second.lines(), third.lines())
		must(t, same(sorted(read), sorted(each(c.records(topic), asOutput))))
	})
}

// The broker that coordinates the group, and leads a third of the partitions, is killed under a producer and a consumer.
func TestBrokerLoss(t *testing.T) {
	forEachDriver(t, func(t *testing.T, d driver) {
		const topic, group = "events", "readers"
		c := startCluster(t, 3)
		c.createTopic(topic, 6)
		input := numbered(0, 600)
		producer := d.start(c, "produce", topic, "none")
		consumer := d.start(c, "consume", topic, group)
		producer.send(input[:200]...)
		awaitLines(t, 100, consumer, producer)

		victim := c.coordinator(c.admin.FindGroupCoordinators(t.Context(), group))
		producer.send(input[200:400]...)
		victim.Kill()
		producer.send(input[400:]...)
		producer.finish()

		records := c.records(topic)
		if d.idempotent {
			must(t, same(byKey(each(records, asInput)), byKey(input)))
		} else {
			must(t, same(distinct(each(records, asInput)), sorted(input)))
		}
		// One more wave, since a client may not repeat a commit that was lost with the coordinator.
		awaitAll := func() {
			want := sorted(each(c.records(topic), asOutput))
			eventually(t, func() error { return same(distinct(consumer.lines()), want) }, consumer)
		}
		awaitAll()
		c.produce(topic, numbered(600, 700))
		awaitAll()
		c.awaitNoLag(group, topic, consumer)
		consumer.stop()
	})
}
