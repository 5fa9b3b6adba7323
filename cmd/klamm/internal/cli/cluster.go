package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (a *app) clusterCommand() *cobra.Command {
	return commandGroup("cluster", "Inspect the cluster, move replicas, remove brokers, upgrade and recover from losses",
		a.clusterStatus(), a.clusterRebalance(), a.clusterDrain(), a.clusterUncordon(), a.clusterPlan(), a.clusterRemove(),
		a.clusterDrained(), a.clusterUpgrade(), a.clusterRecover(), a.clusterRejoin(), a.clusterRestore(), a.clusterClaim())
}

// clusterInfo is every registered broker, running or not, and every topic.
type clusterInfo struct {
	id      string
	brokers []kmsg.DescribeClusterResponseBroker // They are sorted by ID.
	topics  kadm.TopicDetails
}

// describeCluster uses DescribeCluster for the brokers, because Metadata leaves out those that are fenced.
func (s *session) describeCluster(ctx context.Context) (cluster clusterInfo, err error) {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeFencedBrokers = true
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return cluster, err
	}
	if err := responseError(resp.ErrorCode, resp.ErrorMessage); err != nil {
		return cluster, err
	}

	cluster.id, cluster.brokers = resp.ClusterID, resp.Brokers
	slices.SortFunc(cluster.brokers, func(a, b kmsg.DescribeClusterResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	cluster.topics, err = s.admin.ListTopicsWithInternal(ctx)
	return cluster, err
}

// broker returns nil if no such broker is registered.
func (c clusterInfo) broker(id int32) *kmsg.DescribeClusterResponseBroker {
	if i := slices.IndexFunc(c.brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == id }); i >= 0 {
		return &c.brokers[i]
	}
	return nil
}

func (c clusterInfo) replicasOn(id int32) (n int) {
	c.topics.EachPartition(func(p kadm.PartitionDetail) {
		if slices.Contains(p.Replicas, id) {
			n++
		}
	})
	return n
}

func noSuchBroker(id int32) error {
	return fmt.Errorf("there is no broker %d; klamm cluster status shows those that exist", id)
}

func brokerIDs(ctx context.Context, s *session) (ids []string, err error) {
	cluster, err := s.describeCluster(ctx)
	for _, b := range cluster.brokers {
		ids = append(ids, formatCell(b.NodeID))
	}
	return ids, err
}

// parseIDs takes "4 5" and "4,5" alike.
func parseIDs(args ...string) (ids []int32, err error) {
	joined := strings.Join(args, " ")
	for _, typed := range unique(strings.Fields(strings.ReplaceAll(joined, ",", " "))) {
		id, err := strconv.ParseUint(typed, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%q is not a node's ID, which is a number such as 4", typed)
		}
		ids = append(ids, int32(id))
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("%q names no node; give an ID, such as 4", joined)
	}
	return ids, nil
}

func (a *app) clusterRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "remove BROKER...",
		Short:             "Take drained and stopped brokers out of the cluster",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(brokerIDs),
		Long:              "Take brokers out of the cluster and its quorum. Each must have been drained, and then stopped.",
		Example:           "  klamm cluster remove 4",
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		ids, err := parseIDs(args...)
		if err != nil {
			return err
		}
		cluster, err := s.describeCluster(ctx)
		if err != nil {
			return err
		}

		var results outcomes
		for _, id := range ids {
			if err := s.removeBroker(ctx, cluster, id); err != nil {
				results.failed(formatCell(id), err)
			} else {
				results.done(formatCell(id), "removed", "Removed broker %d.", id)
			}
		}
		return s.report(ctx, &results)
	})
}

func (s *session) removeBroker(ctx context.Context, cluster clusterInfo, id int32) error {
	// The controller refuses this too, unless it runs an earlier release. A voter that never registered has no records to move.
	if n := cluster.replicasOn(id); n > 0 && cluster.broker(id) != nil {
		return fmt.Errorf("broker %d still holds %s; move them with klamm cluster drain %d", id, plural(n, "replica"), id)
	}
	resp, err := (&kmsg.UnregisterBrokerRequest{BrokerID: id}).RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	if resp.ErrorCode == kerr.BrokerIDNotRegistered.Code {
		return noSuchBroker(id)
	}
	return responseError(resp.ErrorCode, resp.ErrorMessage)
}
