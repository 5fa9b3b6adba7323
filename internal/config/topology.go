package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const zooKeeperNote = "is passed over, with the other zookeeper settings: Klamm keeps its own metadata, " +
	"and brokers form a cluster only through controller.quorum.voters"

// checkTopology refuses Kafka's ways to lay out a cluster that Klamm does not have. Ignoring them would turn the nodes of
// one cluster into lone brokers that each take writes, or put replicas where no client can reach them.
func (b *Broker) checkTopology(foreign map[string]string) error {
	roles := splitList(strings.ToLower(foreign["process.roles"]))
	if len(roles) > 0 && !slices.Contains(roles, "broker") {
		return errors.New("process.roles: every Klamm node is a broker; use broker,controller and give this node a client listener")
	}
	if len(b.ControllerQuorumVoters) > 0 {
		return nil
	}
	const advice = "name the cluster's voters in controller.quorum.voters"
	if len(splitList(foreign["controller.quorum.bootstrap.servers"])) > 1 {
		return errors.New("controller.quorum.bootstrap.servers is not supported: " + advice)
	}
	if len(roles) > 0 && !slices.Contains(roles, "controller") {
		return errors.New("process.roles leaves this node without a controller: " + advice)
	}
	replicas := max(b.DefaultReplicationFactor, b.OffsetsTopicReplicationFactor, b.TransactionStateLogReplicationFactor)
	if foreign["zookeeper.connect"] != "" && replicas > 1 {
		return fmt.Errorf("a replication factor of %d needs a cluster, and Klamm forms none through zookeeper.connect: %s", replicas, advice)
	}
	return nil
}
