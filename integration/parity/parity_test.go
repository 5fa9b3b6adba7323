//go:build parity

package parity

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

// settings are given to both brokers. They shorten waits, and stop what happens at a moment that no script chooses.
func settings() map[string]string {
	return map[string]string{
		"group.initial.rebalance.delay.ms":             "0",
		"group.min.session.timeout.ms":                 "100",
		"group.consumer.assignment.interval.ms":        "0",
		"group.share.assignment.interval.ms":           "0",
		"group.consumer.assignor.offload.enable":       "false",
		"group.share.assignor.offload.enable":          "false",
		"offsets.topic.num.partitions":                 "3",
		"transaction.state.log.num.partitions":         "3",
		"share.coordinator.state.topic.num.partitions": "3",
		"auto.leader.rebalance.enable":                 "false",
		// The names of all the scenarios' topics begin so.
		"errors.deadletterqueue.topic.name.prefix":         "parity-",
		"errors.deadletterqueue.auto.create.topics.enable": "true",
	}
}

func TestParity(t *testing.T) {
	seen := newCoverage()
	t.Run("one", func(t *testing.T) {
		oracle := &side{name: kafkaSide, addrs: []string{os.Getenv("PARITY_KAFKA")}}
		if oracle.addrs[0] == "" {
			oracle.cluster = kafka.Start(t, kafka.Options{Settings: settings()})
		}
		klamm := &side{name: klammSide, cluster: process.Start(t, process.Options{Settings: settings()})}
		newPair(t, seen, oracle, klamm).run(t, topicScenarios(), configScenarios(),
			clusterScenarios(), produceScenarios(), fetchScenarios(),
			classicScenarios(), consumerScenarios(), shareScenarios(), transactionScenarios(), randomScenarios(),
			[]scenario{
				aclScenario("no-authorizer", withoutAuthorizer),
				over("quotas", managingQuotas, kmsg.AlterClientQuotas, kmsg.DescribeClientQuotas),
				over("quotas-on-mutations", limitedMutations, kmsg.CreateTopics, kmsg.CreatePartitions, kmsg.DeleteTopics),
				over("quotas-on-request-time", limitedRequestTime),
				alone(over("quotas-on-addresses", addressQuotas)),
			})
	})
	t.Run("secure", func(t *testing.T) {
		p := newPair(t, seen, secured(t, kafkaSide), secured(t, klammSide))
		p.compare(t, scenario{play: grantRights}, nil)
		p.run(t, accessScenarios(p.klamm.keys()), loginScenarios(), []scenario{aclScenario("acls", managingACLs)})
	})
	t.Run("three", func(t *testing.T) {
		oracle := &side{name: kafkaSide, cluster: kafka.Start(t, kafka.Options{Nodes: 3, Settings: settings()})}
		klamm := &side{name: klammSide, cluster: process.Start(t, process.Options{Nodes: 3, Settings: settings()})}
		newPair(t, seen, oracle, klamm).run(t, replicaScenarios())
	})
	if flag.Lookup("test.run").Value.String() == "" && flag.Lookup("test.skip").Value.String() == "" {
		seen.check(t)
	}
}

// secured starts a broker with ACLs, a SASL listener for users, and an open one whose callers may do everything.
func secured(t *testing.T, name string) *side {
	open, sasl, controller := reserve(t), reserve(t), reserve(t)
	jaas := "org.apache.kafka.common.security.plain.PlainLoginModule required"
	for user := range users() {
		jaas += fmt.Sprintf(" user_%s=%q", user, password)
	}
	all := map[string]string{
		"listeners":                      "PLAINTEXT://" + open + ",USERS://" + sasl + ",CONTROLLER://" + controller,
		"advertised.listeners":           "PLAINTEXT://" + open + ",USERS://" + sasl,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,USERS:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
		"controller.listener.names":      "CONTROLLER",
		"controller.quorum.voters":       "1@" + controller,
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:ANONYMOUS",
		"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"connections.max.reauth.ms":      "3600000",

		"listener.name.users.plain.sasl.jaas.config":         jaas + ";",
		"listener.name.users.scram-sha-256.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"listener.name.users.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
	}
	maps.Copy(all, settings())
	sd := &side{name: name, saslAddr: sasl}
	var err error
	if name == kafkaSide {
		sd.cluster, err = kafka.New(t.Context(), kafka.Options{Settings: all})
	} else {
		sd.cluster, err = process.New(process.Options{Settings: all})
	}
	if err != nil {
		t.Fatal(err)
	}
	n := sd.cluster.Node(1)
	if i := slices.Index(n.Command, "--listen"); i >= 0 {
		n.Command = slices.Delete(n.Command, i, i+2)
	}
	n.Addr = open
	sd.cluster.StartFor(t)
	return sd
}

func reserve(t *testing.T) string {
	port, err := process.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(port.Release)
	return port.Addr
}
