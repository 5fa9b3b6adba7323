package lifecycle

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// Formation brings a node that has just started into Raft's elections, and founds the cluster if that falls to this node.
type Formation struct {
	Identity *Identity
	Quorum   *quorum.Quorum
	Peers    *rpc.Peers
	Guard    *OldCopyGuard
	Changed  *notify.Signal // It fires when a peer connects, which is the moment to ask again.
	Log      zerolog.Logger
}

// Run returns when the node has taken its place, or ctx has ended. An error means that the cluster could not be founded.
//
// The founder is the seed with the lowest ID, and it waits until every seed has answered, is empty and names the same seeds.
// One founder means one first entry. Every other empty node waits to be sent the log.
func (f Formation) Run(ctx context.Context) error {
	if f.Quorum.LastIndex() > 0 {
		f.Guard.stopIfAnotherLeads()
		if ctx.Err() == nil {
			f.Quorum.Campaign()
		}
		return nil
	}

	f.Quorum.AwaitLog()
	seeds := f.Peers.Seeds().IDs()
	isFounder := len(seeds) == 0 || seeds[0] == f.Peers.Self().NodeID
	if !isFounder || f.Identity.rejoining {
		return nil
	}
	voters, ready := f.awaitEmptySeeds(ctx)
	if !ready {
		return nil
	}
	if err := f.found(voters); err != nil {
		return fmt.Errorf("form the cluster: %w", err)
	}
	return nil
}

// awaitEmptySeeds polls the seeds until all are ready to form a cluster, and returns them. It gives up if ctx ends or this
// node is sent a log. A seed that is in a cluster may be about to send one, or may yet be emptied.
func (f Formation) awaitEmptySeeds(ctx context.Context) (voters []rpc.Server, ready bool) {
	backoff := rpc.NewBackoff()
	loggedAt := time.Now()
	for {
		changed := f.Changed.Next()
		voters, err := f.pollSeeds(ctx)
		if err == nil {
			return voters, true
		}
		if !backoff.Wait(ctx, changed) || f.Quorum.LastIndex() > 0 {
			return nil, false
		}
		if time.Since(loggedAt) >= rpc.WaitingLogSpacing {
			loggedAt = time.Now()
			f.Log.Warn().Err(err).Msg("a new cluster forms only once every node in --peers has answered, and is empty")
		}
	}
}

// pollSeeds asks each seed once. The error names every seed that stands in the way.
func (f Formation) pollSeeds(ctx context.Context) ([]rpc.Server, error) {
	self, seeds := f.Peers.Self(), f.Peers.Seeds()
	voters := []rpc.Server{self}
	var failures []error
	for _, seed := range seeds {
		if seed.ID == self.NodeID {
			continue
		}
		attemptCtx, cancel := context.WithTimeout(ctx, rpc.DialTimeout)
		route := rpc.Route{Server: rpc.Server{NodeID: seed.ID}, Addr: seed.Addr}
		resp, err := f.Peers.Exchange(attemptCtx, route, &rpc.Request{Status: true})
		cancel()

		switch {
		case err != nil:
			failures = append(failures, err)
		case resp.Status == nil || resp.Status.Joined:
			failures = append(failures, fmt.Errorf("node %d holds the metadata of a cluster; "+
				"if that cluster is gone, empty its data directory", seed.ID))
		case !slices.Equal(resp.Status.Seeds, seeds.IDs()):
			failures = append(failures, fmt.Errorf("node %d lists nodes %v in --peers, but this node lists %v",
				seed.ID, resp.Status.Seeds, seeds.IDs()))
		case resp.Status.Adoption != f.Identity.adoption:
			failures = append(failures, errOtherAdoption(seed.ID, resp.Status.Adoption, f.Identity.adoption))
		default:
			voters = append(voters, resp.Status.Self)
		}
	}
	return voters, errors.Join(failures...)
}

// found writes the cluster's first entry. A founder that crashed before it could do so keeps the ID that it had chosen.
func (f Formation) found(voters []rpc.Server) error {
	if err := f.Identity.JoinCluster(cmp.Or(f.Identity.ExpectedClusterID(), newClusterID())); err != nil {
		return err
	}
	return f.Quorum.Bootstrap(voters)
}

// newClusterID returns an ID in Kafka's form. None starts with a dash, which a command line would misread.
func newClusterID() string {
	var id [16]byte
	rand.Read(id[:])
	id[0] &= 0x7f
	return base64.RawURLEncoding.EncodeToString(id[:])
}
