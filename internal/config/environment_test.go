package config

import (
	"strings"
	"testing"
)

func loadInImage(environment string) (*Broker, []string, error) {
	environ := strings.Fields(environment)
	return Load(append(FromEnv(environ), ImageDefaults(environ))...)
}

func TestEnvironmentOfKafkasImages(t *testing.T) {
	const kubernetes = " KAFKA_PORT=tcp://10.0.0.1:9092 KAFKA_PORT_9092_TCP_PORT=9092 KAFKA_SERVICE_HOST=10.0.0.1 " +
		"KAFKA_0_SERVICE_PORT_CLIENT=9092 KLAMM_PORT=tcp://10.0.0.2:9092 KAFKA_UI_PORT=tcp://10.0.0.3:80"
	const jvm = " KAFKA_HEAP_OPTS=-Xmx1g KAFKA_OPTS=-Da KAFKA_JMX_PORT=9101 KAFKA_LOG4J_LOGGERS=a KAFKA_ENABLE_KRAFT=yes KLAMM_IN_IMAGE=true"
	const apache, bitnami = "/var/lib/kafka/data", "/bitnami/kafka/data"
	stock := []Listener{{"PLAINTEXT", "", 9092}}
	for environment, want := range map[string][]any{
		kubernetes + jvm: {int32(1), "", apache, stock},
		"KAFKA_NODE_ID=4 CLUSTER_ID=a KAFKA_LOG_DIRS=/tmp/k KAFKA_PROCESS_ROLES=broker,controller":            {int32(4), "a", "/tmp/k", stock},
		"KAFKA_CFG_NODE_ID=0 KAFKA_BROKER_ID=5 KAFKA_KRAFT_CLUSTER_ID=b CLUSTER_ID=a":                         {int32(0), "b", bitnami, stock},
		"KLAMM_NODE_ID=2 KAFKA_CFG_NODE_ID=3 KAFKA_LOG_DIR=/x KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://a:1": {int32(2), "", "/x", stock},
		"KAFKA_ADVERTISED_LISTENERS=IN://k:29092,OUT://localhost:9092 KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=IN:PLAINTEXT,OUT:PLAINTEXT": {
			int32(1), "", apache, []Listener{{"IN", "", 29092}, {"OUT", "", 9092}},
		},
	} {
		b, notes, err := loadInImage(environment)
		if err != nil {
			t.Fatalf("%s: %v", environment, err)
		}
		equal(t, environment, []any{b.NodeID, b.ClusterID, b.LogDir, b.Listeners}, want)
		equal(t, "notes for "+environment, notes, nil)
	}
	equal(t, "separators", readPrefix([]string{"KAFKA_A_B__C___D=1"}, "KAFKA_").Values, pairs("a.b_c-d=1"))
}

func TestZooKeeperGetsOneLine(t *testing.T) {
	_, notes, err := loadInImage("KAFKA_ZOOKEEPER_CONNECT=zk:2181 KAFKA_ZOOKEEPER_SESSION_TIMEOUT_MS=1 KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1")
	failsWith(t, "a lone broker", err, "")
	equal(t, "notes", notes, []string{`environment: "zookeeper.connect" ` + zooKeeperNote})
}

func TestOtherTopologiesAreRefused(t *testing.T) {
	for settings, want := range map[string]string{
		"process.roles=controller controller.quorum.voters=1@a:1":                 "every Klamm node is a broker",
		"process.roles=broker controller.quorum.bootstrap.servers=a:1":            "without a controller",
		"zookeeper.connect=zk:2181 offsets.topic.replication.factor=3":            "forms none through zookeeper.connect",
		"process.roles=broker controller.quorum.voters=2@a:1":                     "",
		"process.roles=broker,controller controller.quorum.bootstrap.servers=a:1": "",
	} {
		_, _, err := Load(FromMap(pairs(settings)))
		failsWith(t, settings, err, want)
	}
}
