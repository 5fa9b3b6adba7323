package controller

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// admin is the decision on one of Kafka's admin requests. Its methods add records and fill in the response.
type admin struct {
	*decision
	settings  *config.Broker // the controller's, with the cluster's dynamic defaults applied
	requestID [16]byte
	quota     *MutationQuota
}

// Admin decides one of Kafka's admin requests, given the controller's static settings. The caller has already authorized it.
// Refusals are in the response, and the error is only for a request that cannot be answered at all.
//
// Whoever forwards the request draws requestID at random and keeps it for retries. The reply to a request that changed
// something is committed with the change, and a retry gets that reply. Otherwise a CreateTopics whose first reply was lost
// in a change of controller would fail with TOPIC_ALREADY_EXISTS.
func Admin(img *image.Image, settings *config.Broker, requestID [16]byte, req kmsg.Request) ([]image.Record, kmsg.Response, error) {
	return AdminWithinQuota(img, settings, requestID, req, nil)
}

// AdminWithinQuota is Admin for a client that may have a quota, which it charges.
func AdminWithinQuota(
	img *image.Image, settings *config.Broker, requestID [16]byte, req kmsg.Request, quota *MutationQuota,
) ([]image.Record, kmsg.Response, error) {
	if reply, ok := img.Reply(requestID); ok {
		resp := req.ResponseKind()
		if err := resp.ReadFrom(reply); err != nil {
			return nil, nil, fmt.Errorf("decode the recorded reply: %w", err)
		}
		return nil, resp, nil
	}

	a := admin{newDecision(img), settings.WithDynamic(img.ClusterConfigs(), nil), requestID, quota}
	resp, validateOnly := a.dispatch(req)
	if resp == nil {
		return nil, nil, protocol.Errorf(kerr.InvalidRequest, "the controller does not decide %s", private.NameForKey(req.Key()))
	}

	resp.SetVersion(req.GetVersion())
	quota.setThrottle(resp)
	if validateOnly || len(a.records) == 0 {
		return nil, resp, nil
	}
	return append(a.records, &image.ReplyRecord{RequestID: requestID, Reply: resp.AppendTo(nil)}), resp, nil
}

// dispatch returns a nil response for an API that the controller does not decide. A request that is only to be validated is
// decided like any other, and Admin then drops its records.
func (a admin) dispatch(req kmsg.Request) (resp kmsg.Response, validateOnly bool) {
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return a.createTopics(req), req.ValidateOnly
	case *kmsg.DeleteTopicsRequest:
		return a.deleteTopics(req), false
	case *kmsg.CreatePartitionsRequest:
		return a.createPartitions(req), req.ValidateOnly
	case *kmsg.AlterConfigsRequest:
		return a.alterConfigs(req), req.ValidateOnly
	case *kmsg.IncrementalAlterConfigsRequest:
		return a.incrementalAlterConfigs(req), req.ValidateOnly
	case *private.RestoreTopic:
		return a.restoreTopic(req), false
	case *private.ClaimBucket:
		return a.claimBucket(req.Args), false
	case *private.AlterMirror:
		return a.alterMirror(req), req.Args.DryRun
	case *kmsg.ElectLeadersRequest:
		return a.electLeaders(req), false
	case *kmsg.AlterPartitionAssignmentsRequest:
		return a.alterReassignments(req), false
	case *kmsg.ListPartitionReassignmentsRequest:
		return a.listReassignments(req), false
	case *kmsg.UpdateFeaturesRequest:
		return a.updateFeatures(req), req.ValidateOnly
	case *kmsg.CreateACLsRequest:
		return a.createACLs(req), false
	case *kmsg.DeleteACLsRequest:
		return a.deleteACLs(req), false
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		return a.alterCredentials(req), false
	case *kmsg.AlterClientQuotasRequest:
		return a.alterQuotas(req), req.ValidateOnly
	case *kmsg.UnregisterBrokerRequest:
		resp := kmsg.NewPtrUnregisterBrokerResponse()
		resp.ErrorCode, resp.ErrorMessage = Outcome(a.unregister(req.BrokerID))
		return resp, false
	}
	return nil, false
}

// Outcome returns an error's code and message for a reply. A message may quote the request, so it is cut
// to a length that every version of every reply can carry.
func Outcome(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	return protocol.Code(err), kmsg.StringPtr(fmt.Sprintf("%.1000s", *protocol.Message(err)))
}

// duplicateKeys maps every key among the items to whether more than one item has it.
func duplicateKeys[T any, K comparable](items []T, key func(T) K) map[K]bool {
	duplicate := make(map[K]bool, len(items))
	for _, item := range items {
		_, seen := duplicate[key(item)]
		duplicate[key(item)] = seen
	}
	return duplicate
}

// firstOfEachKey returns the first item with each key, in their order.
func firstOfEachKey[T any, K comparable](items []T, key func(T) K) []T {
	var kept []T
	seen := make(map[K]bool, len(items))
	for _, item := range items {
		if !seen[key(item)] {
			seen[key(item)] = true
			kept = append(kept, item)
		}
	}
	return kept
}

func invalidRequest(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}
