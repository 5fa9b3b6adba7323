package api

import (
	"context"
	"slices"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// changeLog writes a line for each change that one request has made. Only the broker that the client asked writes it, so that
// the cluster's logs hold it once.
type changeLog struct {
	// start begins a line with who asked.
	start func() *zerolog.Event
}

func (h *Handlers) changeLogOf(r *server.Request) changeLog {
	return changeLog{func() *zerolog.Event {
		return h.Log.Info().Str("user", r.Principal).Stringer("client", r.RemoteAddr).Str("client_id", r.ClientID)
	}}
}

// isUncertain reports whether a change that was answered with the code may take effect all the same. These are the answers when the
// wait for the controller or a coordinator is cut short, which a client can cause by hanging up at once.
func isUncertain(code int16) bool {
	return code == kerr.RequestTimedOut.Code || code == kerr.CoordinatorNotAvailable.Code
}

func isRefusal(code int16) bool { return code != 0 && !isUncertain(code) }

// entry starts the line for a change that was answered with these codes. If one of them is a refusal it returns nil, on which
// zerolog writes nothing.
func (l changeLog) entry(codes ...int16) *zerolog.Event {
	switch {
	case slices.ContainsFunc(codes, isRefusal):
		return nil
	case slices.ContainsFunc(codes, isUncertain):
		return l.start().Str("outcome", "unknown")
	}
	return l.start()
}

// changeDescriber logs the changes of one API.
type changeDescriber func(*Handlers, *server.Request, kmsg.Response)

func describer[Request kmsg.Request, Response kmsg.Response](describe func(changeLog, Request, Response)) changeDescriber {
	return func(h *Handlers, r *server.Request, resp kmsg.Response) {
		describe(h.changeLogOf(r), r.Body.(Request), resp.(Response))
	}
}

// describerOf returns nil for an API that only reads, or that applications use in their ordinary work. Metadata's auto-creation
// is logged where it happens.
func describerOf(key kmsg.Key) changeDescriber {
	switch key {
	case kmsg.CreateTopics:
		return describer(logCreateTopics)
	case kmsg.DeleteTopics:
		return describer(logDeleteTopics)
	case kmsg.CreatePartitions:
		return describer(logCreatePartitions)
	case kmsg.DeleteRecords:
		return describer(logDeleteRecords)
	case kmsg.AlterConfigs:
		return describer(logAlterConfigs)
	case kmsg.IncrementalAlterConfigs:
		return describer(logIncrementalAlterConfigs)
	case kmsg.ElectLeaders:
		return describer(logElectLeaders)
	case kmsg.AlterPartitionAssignments:
		return describer(logReassignments)
	case kmsg.UnregisterBroker:
		return describer(logUnregisterBroker)
	case kmsg.UpdateFeatures:
		return describer(logUpdateFeatures)
	case kmsg.WriteTxnMarkers:
		return describer(logTxnMarkers)
	case kmsg.CreateACLs:
		return describer(logCreateACLs)
	case kmsg.DeleteACLs:
		return describer(logDeleteACLs)
	case kmsg.AlterUserSCRAMCredentials:
		return describer(logAlterCredentials)
	case kmsg.AlterClientQuotas:
		return describer(logAlterQuotas)
	case kmsg.DeleteGroups:
		return describer(logDeleteGroups)
	case kmsg.LeaveGroup:
		return describer(logRemovedMembers)
	case kmsg.OffsetCommit:
		return (*Handlers).logOffsetReset
	case kmsg.OffsetDelete:
		return describer(logOffsetDelete)
	case kmsg.AlterShareGroupOffsets:
		return describer(logAlterShareOffsets)
	case kmsg.DeleteShareGroupOffsets:
		return describer(logDeleteShareOffsets)
	}
	return nil
}

// loggingChanges has a row that may block log what clients change through it.
func (h *Handlers) loggingChanges(r row) row {
	describe, handle := describerOf(kmsg.Key(r.Key)), r.Handle
	if describe == nil {
		return r
	}
	r.Handle = func(ctx context.Context, req *server.Request) server.Reply {
		reply := handle(ctx, req)
		if reply.Response != nil && !req.Peer {
			describe(h, req, reply.Response)
		}
		return reply
	}
	return r
}

// keyed indexes the items of a request, since a response may hold their results in another order.
func keyed[Key comparable, Item any](items []Item, key func(Item) Key) map[Key]Item {
	index := make(map[Key]Item, len(items))
	for _, item := range items {
		index[key(item)] = item
	}
	return index
}

type topicPartition struct {
	topic     string
	partition int32
}
