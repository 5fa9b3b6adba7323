package api

import (
	"cmp"
	"context"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// describeBalance serves DescribeBalance, which the controller answers.
func (h *Handlers) describeBalance(ctx context.Context, _ *server.Request, args private.DescribeBalanceArgs) (private.Balance, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	resp, _, err := h.Meta.Admin(ctx, &private.DescribeBalance{Args: args})
	if err != nil {
		return private.Balance{}, controllerError(err)
	}
	return resp.(*private.Response[private.DescribeBalanceArgs, private.Balance]).Result, nil
}

// guardDescribeBalance requires Describe on the cluster, as ListPartitionReassignments and DescribeLogDirs do.
func (c caller) guardDescribeBalance(req *private.DescribeBalance) verdict {
	return refusePrivateIf(c.checkCluster(auth.Describe), req)
}

// alterBalance serves AlterBalance, which the controller decides.
func (h *Handlers) alterBalance(ctx context.Context, _ *server.Request, args private.AlterBalanceArgs) (struct{}, error) {
	_, err := h.forward(ctx, &private.AlterBalance{Args: args})
	return struct{}{}, err
}

// guardAlterBalance requires what the same would need through Kafka's APIs: Alter for the moves, and AlterConfigs for the
// throttle and the cordon.
func (c caller) guardAlterBalance(req *private.AlterBalance) verdict {
	return refusePrivateIf(cmp.Or(c.checkCluster(auth.Alter), c.checkCluster(auth.AlterConfigs)), req)
}

func logAlterBalance(changes changeLog, req *private.AlterBalance, resp *private.Response[private.AlterBalanceArgs, struct{}]) {
	switch args, line := req.Args, changes.entry(resp.ErrorCode); {
	case args.Start != "":
		line.Str("plan", args.Start).Int64("throttle", args.Throttle).Msg("started a balancing plan")
	case args.Cancel != "":
		line.Str("plan", args.Cancel).Msg("cancelled a balancing plan")
	default:
		line.Int64("throttle", args.Throttle).Msg("throttled the balancing plan")
	}
}

// checkCordon judges a new value of cordoned.log.dirs (KIP-1066). The controller cannot, since only a broker knows its directory.
func (h *Handlers) checkCordon(kind kmsg.ConfigResourceType, resource, setting string, value *string) error {
	if kind != kmsg.ConfigResourceTypeBroker || setting != image.CordonConfig || value == nil || *value == "" || *value == "*" {
		return nil
	}
	if resource != strconv.Itoa(int(h.NodeID)) {
		return protocol.Errorf(kerr.InvalidRequest, "to name a directory in %s, ask the broker that has it, or use *", setting)
	}
	if err := h.Config().CheckCordonedDirs(*value); err != nil {
		return protocol.Errorf(kerr.InvalidRequest, "%w", err)
	}
	return nil
}
