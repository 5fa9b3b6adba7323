package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
)

func (h *Handlers) adminAPIs() []row {
	return []row{
		serve(0, 13, h.metadata, mayMetadata),
		serve(0, 7, h.createTopics, mayCreateTopics),
		serve(0, 6, h.deleteTopics, mayDeleteTopics),
		serve(0, 3, h.createPartitions, mayCreatePartitions),
		serve(0, 0, h.describeTopicPartitions, mayDescribeTopicPartitions),
		serve(1, 4, h.describeConfigs, mayDescribeConfigs),
		serve(0, 2, h.alterConfigs, mayAlterConfigs),
		serve(0, 1, h.incrementalAlterConfigs, mayIncrementalAlterConfigs),
		serve(0, 1, h.listConfigResources, onCluster[*kmsg.ListConfigResourcesRequest](auth.DescribeConfigs)),
		serve(0, 2, h.describeCluster, mayDescribeCluster),
		serve(0, 2, h.describeQuorum, onCluster[*kmsg.DescribeQuorumRequest](auth.Describe)),
		serve(0, 2, h.electLeaders, mayElectLeaders),
		serve(0, 1, h.alterPartitionReassignments, mayAlterReassignments),
		serve(0, 0, h.listPartitionReassignments, mayListReassignments),
		serve(0, 0, h.unregisterBroker, onCluster[*kmsg.UnregisterBrokerRequest](auth.Alter)),
		serve(0, 2, h.updateFeatures, onCluster[*kmsg.UpdateFeaturesRequest](auth.Alter)),
	}
}

// defaultAdminTimeout bounds the wait for the controller when a request names no timeout.
const defaultAdminTimeout = 30 * time.Second

func adminTimeout(req kmsg.Request) time.Duration {
	if timed, ok := req.(kmsg.TimeoutRequest); ok && timed.Timeout() > 0 {
		return time.Duration(timed.Timeout()) * time.Millisecond
	}
	return defaultAdminTimeout
}

// forward has the controller decide a request, and waits until every live broker shows the result.
// After an error the outcome is unknown.
func (h *Handlers) forward(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if ctx.Err() != nil {
		return nil, controllerError(ctx.Err())
	}
	ctx, cancel := context.WithTimeout(ctx, adminTimeout(req))
	defer cancel()
	resp, err := h.admin(ctx, req)
	return resp, controllerError(err)
}

// controllerError gives a failure to reach the controller a code on which clients retry.
func controllerError(err error) error {
	if code := (*kerr.Error)(nil); err == nil || errors.As(err, &code) {
		return err
	}
	return protocol.Errorf(kerr.RequestTimedOut, "no answer from the controller: %v", err)
}
