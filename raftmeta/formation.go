package raftmeta

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

const waitingLogSpacing = 5 * time.Second

// cluster returns the cluster's ID, or "" if the node has yet to join one.
func (n *Node) cluster() string {
	if id := n.clusterID.Load(); id != nil {
		return *id
	}
	return ""
}

// loadIdentity checks that Raft's store and the rest of the data directory
// belong together. A node with its old name and a new store would vote as if it
// had promised nothing.
func (n *Node) loadIdentity() error {
	stored, err := raftstore.Lookup(n.stores, raftstore.KeyIdentity)
	if err != nil {
		return fmt.Errorf("read the metadata store: %w", err)
	}
	name, cluster, _ := strings.Cut(string(stored), " ")
	switch {
	case name == "" && n.cfg.ClusterID != "":
		return fmt.Errorf("the metadata in %s is missing, but the data directory has been in use; "+
			"restore it, or empty the whole data directory to rejoin a cluster", n.cfg.Dir)
	case name == "":
		return nil
	case name != string(n.self.id()) || n.cfg.ClusterID != "" && n.cfg.ClusterID != cluster:
		return fmt.Errorf("the metadata in %s comes from another data directory", n.cfg.Dir)
	case n.cfg.Settings.ClusterID != "" && n.cfg.Settings.ClusterID != cluster:
		return fmt.Errorf("%w: cluster.id is %q, but the data directory belongs to cluster %q",
			peer.ErrCluster, n.cfg.Settings.ClusterID, cluster)
	}
	n.clusterID.Store(&cluster)
	return nil
}

// adopt binds the node to a cluster, before Raft stores anything of it.
func (n *Node) adopt(cluster string) error {
	select {
	case n.adopting <- struct{}{}:
		defer func() { <-n.adopting }()
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	}
	if n.cluster() == "" {
		if err := n.stores.Set([]byte(raftstore.KeyIdentity), []byte(string(n.self.id())+" "+cluster)); err != nil {
			return err
		}
		n.clusterID.Store(&cluster)
	}
	if n.cluster() != cluster {
		return peer.ErrCluster
	}
	return nil
}

// form founds the cluster if that falls to this node: it is the seed with the
// lowest ID, and every seed answers, is empty and names the same seeds. One
// founder means one first entry. Any other empty node waits to be sent the log.
func (n *Node) form() {
	if n.raft.LastIndex() > 0 {
		if n.soleVoter() && n.port != nil {
			n.askWhetherAnotherLeads()
		}
		if n.ctx.Err() == nil {
			n.campaign()
		}
		return
	}
	n.lowerElectionTimeout(raftTimeout + time.Millisecond) // which leaves room for campaign
	if seeds := n.cfg.seedIDs(); n.rejoining || len(seeds) > 0 && seeds[0] != n.self.NodeID {
		return
	}
	var retry backoff
	for logged := time.Now(); ; {
		changed := n.changed.next()
		voters, err := n.pollSeeds()
		if err == nil {
			if err := n.found(voters); err != nil {
				n.fail(fmt.Errorf("form the cluster: %w", err))
			}
			return
		}
		// A seed that is in a cluster may be about to send the log, or may yet be emptied.
		if !retry.wait(n.ctx, changed) || n.raft.LastIndex() > 0 {
			return
		}
		if time.Since(logged) >= waitingLogSpacing {
			logged = time.Now()
			n.log.Warn().Err(err).Msg("a new cluster forms only once every node in --peers has answered, and is empty")
		}
	}
}

func (n *Node) pollSeeds() ([]server, error) {
	voters := []server{n.self}
	var failures []error
	for _, seed := range n.cfg.Peers {
		if seed.ID == n.self.NodeID {
			continue
		}
		ctx, cancel := context.WithTimeout(n.ctx, dialTimeout)
		resp, err := n.exchange(ctx, route{server{NodeID: seed.ID}, seed.Addr}, &request{Status: true})
		cancel()
		switch {
		case err != nil:
			failures = append(failures, err)
		case resp.Status == nil || resp.Status.Joined:
			failures = append(failures, fmt.Errorf("node %d holds the metadata of a cluster; "+
				"if that cluster is gone, empty its data directory", seed.ID))
		case !slices.Equal(resp.Status.Seeds, n.cfg.seedIDs()):
			failures = append(failures, fmt.Errorf("node %d lists nodes %v in --peers, but this node lists %v",
				seed.ID, resp.Status.Seeds, n.cfg.seedIDs()))
		default:
			voters = append(voters, resp.Status.Self)
		}
	}
	return voters, errors.Join(failures...)
}

func (n *Node) found(voters []server) error {
	if err := n.adopt(cmp.Or(n.cluster(), n.cfg.Settings.ClusterID, newClusterID())); err != nil {
		return err
	}
	var first raft.Configuration
	for _, voter := range voters {
		first.Servers = append(first.Servers, raft.Server{Suffrage: raft.Voter, ID: voter.id(), Address: voter.address()})
	}
	if err := n.raft.BootstrapCluster(first).Error(); err != nil {
		return err
	}
	n.changed.fire()
	n.campaign()
	return nil
}

// newClusterID returns an ID in Kafka's form. None starts with a dash, which a command line would misread.
func newClusterID() string {
	id := randomID()
	id[0] &= 0x7f
	return base64.RawURLEncoding.EncodeToString(id[:])
}
