package config

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

// pairs reads "a=1 b=2".
func pairs(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func load(t *testing.T, layers ...string) *Broker {
	t.Helper()
	var sources []Source
	for _, layer := range layers {
		sources = append(sources, FromMap(pairs(layer)))
	}
	b, _, err := Load(sources...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func failsWith(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want %q", what, err, want)
	}
}

func TestTableIsSound(t *testing.T) {
	for _, table := range []table{brokerTable, topicTable, groupTable} {
		for i, s := range table {
			if i > 0 && table[i-1].name == s.name {
				t.Errorf("%s is in the table twice", s.name)
			}
			if s.defaultValue != none && s.defaultValue != byCluster {
				if value, err := s.parse(s.defaultValue, false); err != nil || value != s.defaultValue {
					t.Errorf("the default of %s parses as %q, %v", s.name, value, err)
				}
			}
			for _, name := range s.synonyms {
				if brokerTable.find(name) == nil {
					t.Errorf("%s has the unknown synonym %s", s.name, name)
				}
			}
		}
	}
	for _, s := range topicTable {
		equal(t, "inherited default of "+s.name, Defaults().effectiveValue(s, nil), s.defaultValue)
	}
}

func TestDefaults(t *testing.T) {
	b := load(t)
	equal(t, "Load()", b, Defaults())
	equal(t, "node", []any{b.NodeID, b.LogDir, b.BrokerSessionTimeout, b.OffsetsRetention, b.RackAwareReplicaSelector},
		[]any{int32(1), "./data", 3 * time.Second, 7 * 24 * time.Hour, true})
	topic := b.Topic(nil)
	equal(t, "topic", []any{topic.Delete, topic.Compact, topic.Retention, topic.Flush, topic.MinInsyncReplicas},
		[]any{true, false, 7 * 24 * time.Hour, time.Duration(math.MaxInt64), Unset})
}

func TestDefaultsThatFollowTheCluster(t *testing.T) {
	unset, set := load(t), load(t, "default.replication.factor=1 group.initial.rebalance.delay.ms=0")
	for size, want := range map[int]string{0: "1 0s", 1: "1 0s", 2: "2 3s", 5: "3 3s"} {
		resolve := func(b *Broker) string {
			return fmt.Sprint(ReplicationFactor(b.DefaultReplicationFactor, size), b.InitialRebalanceDelay(size))
		}
		equal(t, "unset", resolve(unset), want)
		equal(t, "set", resolve(set), "1 0s")
	}
}

func TestPrecedence(t *testing.T) {
	for want, layers := range map[time.Duration][]string{
		time.Millisecond: {"log.retention.ms=1 log.retention.minutes=1 log.retention.hours=1"},
		time.Minute:      {"log.retention.minutes=1 log.retention.hours=1"},
		time.Hour:        {"log.retention.hours=1", "log.retention.ms=1"},
		2 * time.Hour:    {"", "log.retention.hours=2", "log.retention.hours=3"},
		-1:               {"log.retention.hours=-1"},
		math.MaxInt64:    {"log.retention.hours=2147483647"},
	} {
		equal(t, fmt.Sprint(layers), load(t, layers...).Topic(nil).Retention, want)
	}
	equal(t, "log.dirs", load(t, "log.dir=a log.dirs=b").LogDir, "b")
	equal(t, "log.dir", load(t, "log.dir=a", "log.dirs=b").LogDir, "a")
	b := load(t, "broker.id=4", "node.id=5")
	equal(t, "broker.id", []any{b.NodeID, b.IsSet("node.id"), b.IsSet("log.dirs")}, []any{int32(4), true, false})
}

func TestSources(t *testing.T) {
	path := filepath.Join(t.TempDir(), "server.properties")
	content := "\uFEFFnum.partitions = 3 \r\n# caf\xe9\r\nauto.create.topics.enable=FALSE\r\nlog.cleanup.policy=Compact, DELETE\r\n" +
		"log.message.timestamp.type=logappendtime\r\ncluster.secret=${HOME}\r\nlog.dirs=/données\r\nbroker.rack=\r\nnode.id=9\r\n" +
		"listeners=plaintext://:9092, \\\r\n  CONTROLLER://[::1]:9093\r\ncontroller.listener.names=controller\r\n" +
		"controller.quorum.voters=1@a:9093,2@b:9093\r\nnum.io.threads=8\r\nnum.partitons=2\r\nretention.ms=1\r\nlog.cleaner.threads=2"
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	b, notes, err := Start{Environ: []string{"KLAMM_NODE_ID=2", "KLAMM_NUM_IO_THREADS=1", "HOME=/"}, File: path}.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	topic := b.Topic(nil)
	equal(t, "values", []any{
		b.NodeID, b.NumPartitions, b.AutoCreateTopicsEnable, b.ClusterSecret, b.LogDir, topic.Compact, topic.Delete, topic.LogAppendTime,
	},
		[]any{int32(2), int32(3), false, "${HOME}", "/données", true, true, true})
	equal(t, "listeners", b.Listeners, []Listener{{"PLAINTEXT", "", 9092}, {"CONTROLLER", "::1", 9093}})
	equal(t, "address", b.Listeners[1].Addr(), "[::1]:9093")
	equal(t, "voters", b.ControllerQuorumVoters, []Voter{{1, "a:9093"}, {2, "b:9093"}})
	equal(t, "notes", notes, []string{
		`environment: "num.io.threads" has no effect in Klamm`,
		path + `: "log.cleaner.threads" has no effect in Klamm`,
		path + `: "num.partitons" is not a known setting and is ignored`,
		path + `: "retention.ms" is not a broker setting and is ignored; its default is set with log.retention.ms`,
	})

	_, err = FromFile(path + ".missing")
	failsWith(t, "missing file", err, "server.properties.missing")
	_, err = fromProperties("wide", []byte("a\x00=\x001\x00"))
	failsWith(t, "UTF-16 with no mark", err, "wide: not text")
}

func TestLoadRefuses(t *testing.T) {
	const stockMap = " listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,OUT:SASL_SSL"
	for settings, want := range map[string]string{
		"num.partitions=0":                    `settings: invalid value "0" for num.partitions: must be at least 1`,
		"num.partitions=":                     "num.partitions",
		"num.partitions=2147483648":           "32 bits",
		"delete.topic.enable=yes":             "true or false",
		"log.cleaner.min.cleanable.ratio=NaN": "must be a number",
		"log.cleanup.policy=compact,,delete":  "empty item",
		"group.consumer.assignors=":           "must not be empty",
		"log.dirs=a,b":                        "one directory",
		"node.id=1 broker.id=2":               "must be equal",
		"broker.heartbeat.interval.ms=3000 broker.session.timeout.ms=3000": "below broker.session.timeout.ms",
		"group.consumer.session.timeout.ms=1000":                           "group.consumer.min.session.timeout.ms (45000)",
		"listeners=localhost:9092":                                         "NAME://host:port",
		"listeners=PLAINTEXT://:65536":                                     "65535",
		"listeners=PLAINTEXT://:1,plaintext://:2":                          "twice",
		"listeners=INSIDE://:1":                                            "missing from listener.security.protocol.map",
		"advertised.listeners=PLAINTEXT://0.0.0.0:1":                       "cannot connect",
		"controller.quorum.voters=1@a:1,1@b:1":                             "twice",
		"controller.quorum.bootstrap.servers=a:1,b:1":                      "controller.quorum.voters",
		"authorizer.class.name=Some":                                       "StandardAuthorizer",
		"listeners=SASL_SSL://:1 sasl.enabled.mechanisms=EXTERNAL":         "must be one of PLAIN",
		"super.users=admin":                                                "User:NAME",
		"initial.user.name=a":                                              "set together",
		"max.connections.per.ip.overrides=10.0.0.256:1":                    "IP address",
		"listener.name.a.plain.sasl.server.callback.handler.class=X":       "a login handler",
		"remote.log.storage.system.enable=TRUE":                            "tiered storage",
		"log.retention.hours=0":                                            "would delete every record",
		"log.retention.minutes=0":                                          "would delete every record",
		"log.retention.ms=0":                                               "would delete every record",
		"log.retention.ms=1 log.retention.hours=0":                         "",
		"listener.security.protocol.map=A:SSL,A:PLAINTEXT":                 "two protocols",
		"group.consumer.assignors=com.example.Assignor":                    "must be one of uniform",
		"listener.name.plaintext.max.connections=5":                        "a connection limit for one listener",
		"log.dirs=/a metadata.log.dir=/b":                                  "metadata.log.dir",
		"log.dirs=/a metadata.log.dir=/a/":                                 "",
		"authorizer.class.name= ssl.keystore.location=a":                   "",
		"listeners=PLAINTEXT://:1,CONTROLLER://:2" + stockMap:              "",

		"controlled.shutdown.wait.ms=1 controlled.shutdown.enable=false": "needs controlled.shutdown.enable=true",
	} {
		_, _, err := Load(FromMap(pairs(settings)))
		failsWith(t, settings, err, want)
	}
}

// FuzzLoad checks that whatever is accepted means the same when it is loaded again from what the broker kept.
func FuzzLoad(f *testing.F) {
	f.Add("node.id=2\nlisteners=PLAINTEXT://:1\nlog.retention.hours=-1\nlog.cleaner.min.cleanable.ratio=1e-9\n")
	f.Add("log.cleanup.policy=Compact, delete\r\ncontroller.quorum.voters=1@[::1]:2\\\r\n,2@b:3\nx=\\u00e9")
	f.Fuzz(func(t *testing.T, content string) {
		source, err := fromProperties("file", []byte(content))
		if err != nil || reachesOutside(content) || reachesOutside(fmt.Sprint(source.Values)) {
			return
		}
		b, notes, err := Load(source)
		if err != nil {
			return
		}
		if strings.ContainsAny(strings.Join(notes, ""), "\n\r\x1b") {
			t.Errorf("control characters in the notes %q", notes)
		}
		again, _, err := Load(FromMap(b.static))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "reloaded", again, b)
	})
}
