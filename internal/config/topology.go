package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const zooKeeperNote = "is passed over, with the other zookeeper settings: Klamm keeps its own metadata, " +
	"and brokers form a cluster only through controller.quorum.voters"

// checkTopology refuses Kafka's ways to lay out a cluster that Klamm does not have. Ignoring them would turn the nodes of
// one cluster into lone brokers that each take writes, or put replicas where no client can reach them.
func (b *Broker) checkTopology(unlisted map[string]string) error {
	roles := splitList(strings.ToLower(unlisted["process.roles"]))
	if len(roles) > 0 && !slices.Contains(roles, "broker") {
		return errors.New("process.roles: every Klamm node is a broker; use broker,controller and give this node a client listener")
	}
	if len(b.ControllerQuorumVoters) > 0 {
		return nil
	}

	const advice = "name the cluster's voters in controller.quorum.voters"
	if len(roles) > 0 && !slices.Contains(roles, "controller") {
		return errors.New("process.roles leaves this node without a controller: " + advice)
	}

	for _, server := range splitList(unlisted["controller.quorum.bootstrap.servers"]) {
		if server != "" && !b.isOwnController(server) {
			return errors.New("controller.quorum.bootstrap.servers names another node, and Klamm joins no cluster through it: " + advice)
		}
	}

	if unlisted["zookeeper.connect"] == "" {
		return nil
	}

	// With ZooKeeper, nothing in the settings says whether other brokers exist. These two signs suggest that they do.
	replicas := max(int(b.DefaultReplicationFactor), int(b.OffsetsTopicReplicationFactor), int(b.TransactionStateLogReplicationFactor))
	if replicas > 1 {
		return fmt.Errorf("a replication factor of %d needs a cluster, and Klamm forms none through zookeeper.connect: %s",
			replicas, advice)
	}
	if b.NodeID > 1 {
		return fmt.Errorf("broker.id %d suggests a cluster, and Klamm forms none through zookeeper.connect: %s, "+
			"or remove zookeeper.connect if this broker is alone", b.NodeID, advice)
	}
	return nil
}

// isOwnController reports whether host:port leads to this node's controller listener.
func (b *Broker) isOwnController(addr string) bool {
	host, port, err := parseAddr(addr)
	if err != nil {
		return false
	}

	for _, l := range b.AdvertisedListeners {
		if slices.Contains(b.ControllerListenerNames, l.Name) && l.Port == port && strings.EqualFold(l.Host, host) {
			return true
		}
	}

	return slices.ContainsFunc(b.Listeners, func(l Listener) bool {
		return slices.Contains(b.ControllerListenerNames, l.Name) && l.Port == port && reaches(host, l.Host)
	})
}

// reaches reports whether a connection to host arrives at this machine's socket, which is bound to the given name or
// address. It may wait for the name service.
func reaches(host, bound string) bool {
	if strings.EqualFold(host, bound) {
		return true
	}

	var own []netip.Addr
	everywhere := bound == "" || net.ParseIP(bound).IsUnspecified()
	if everywhere {
		// In Kubernetes a pod's full name may not resolve before the pod is ready.
		name, _ := os.Hostname()
		if name != "" && strings.HasPrefix(strings.ToLower(host)+".", strings.ToLower(name)+".") {
			return true
		}
		own = interfaceAddrs()
	} else {
		// A name that cannot be looked up counts as another node, which stops the start rather than splitting a cluster.
		own, _ = lookUp(context.Background(), bound)
	}

	targets, _ := lookUp(context.Background(), host)
	isOwn := func(a netip.Addr) bool {
		isLocal := a.IsLoopback() || a.IsUnspecified()
		return slices.Contains(own, a) || everywhere && isLocal
	}

	// A name for several nodes, such as a service's, leads elsewhere too.
	isElsewhere := func(a netip.Addr) bool { return !isOwn(a) && !a.IsLoopback() }
	return slices.ContainsFunc(targets, isOwn) && !slices.ContainsFunc(targets, isElsewhere)
}

func interfaceAddrs() (own []netip.Addr) {
	// If the interfaces cannot be listed, only loopback counts as this machine.
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// checkMetadataDir refuses a place for the metadata outside the data directory, since the metadata would not go there.
func (b *Broker) checkMetadataDir(unlisted map[string]string) error {
	dir := unlisted["metadata.log.dir"]
	if dir != "" && filepath.Clean(dir) != filepath.Clean(b.LogDir) {
		return errors.New("metadata.log.dir is not supported: Klamm keeps its metadata in the data directory, " +
			"so remove it or make it equal to log.dirs")
	}
	return nil
}
