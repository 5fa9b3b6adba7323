// Package balancing has what the CLI and the console share in asking the controller to move replicas. It is not a supported API.
//
// It has no state and no locks.
package balancing

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/private"
)

// DefaultThrottle is the rate of a plan whose operator names none.
const DefaultThrottle = "50MiB"

// ParseRate returns bytes a second, or 0 for no limit. It refuses a rate below 1kB, which is more likely a forgotten unit.
func ParseRate(typed string) (int64, error) {
	normalized := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(typed)), "/s")
	if normalized == "off" {
		return 0, nil
	}
	number := strings.TrimRight(normalized, "kmgib")
	units := map[string]float64{
		"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9,
		"ki": 1 << 10, "kib": 1 << 10, "mi": 1 << 20, "mib": 1 << 20, "gi": 1 << 30, "gib": 1 << 30,
	}
	unit := units[normalized[len(number):]] // An unknown unit gives 0, which is refused below.

	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	rate := n * unit
	if err == nil && rate >= 1000 && rate < math.MaxInt64 {
		return int64(rate), nil
	}
	return 0, fmt.Errorf("%q: want a rate of at least 1kB, such as 50MiB, or off", typed)
}

// Name gives "drain of broker 4" or "automatic rebalance".
func Name(plan *private.Plan) string {
	name := plan.Goal
	if plan.Goal == private.GoalFinish {
		name = "wait for reassignments"
	}
	if plan.Automatic {
		name = "automatic " + name
	}
	switch ids := strings.ReplaceAll(strings.Trim(fmt.Sprint(plan.Brokers), "[]"), " ", ", "); len(plan.Brokers) {
	case 0:
		return name
	case 1:
		return name + " of broker " + ids
	default:
		return name + " of brokers " + ids
	}
}

// Uncordon lets a broker take new replicas again. It sets an empty value, since that also overrides one given at the start.
func Uncordon(ctx context.Context, client *kgo.Client, broker int32) error {
	// kgo would send the request to the broker that it names, which may be down. The controller is not.
	cluster, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, client)
	if err != nil {
		return err
	}

	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(broker)),
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "cordoned.log.dirs", Value: new("")}},
	}}
	resp, err := req.RequestWith(ctx, client.Broker(int(cluster.ControllerID)))
	if err != nil {
		return err
	}
	for _, result := range resp.Resources {
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			return fmt.Errorf("%s: %w", *cmp.Or(result.ErrorMessage, new("refused")), err)
		}
	}
	return nil
}
