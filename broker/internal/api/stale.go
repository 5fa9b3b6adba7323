package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// maxStaleWait is how long a request waits for this broker's metadata before its client is sent to look elsewhere.
const maxStaleWait = 3 * time.Second

// heldWhileBehind keeps a client's request from being judged by metadata that lacks an acknowledged change. ApiVersions
// passes, so that a client does not take the broker for an old one, and so do other brokers, whose requests carry epochs.
func (h *Handlers) heldWhileBehind(r row) row {
	if r.Key == kmsg.ApiVersions.Int16() {
		return r
	}
	handle := r.Handle
	r.Handle = func(ctx context.Context, req *server.Request) server.Reply {
		if h.Meta.Behind() && !req.Peer {
			waiting, cancel := context.WithTimeout(ctx, maxStaleWait)
			defer cancel()
			if h.Meta.AwaitAcknowledged(waiting) != nil {
				return server.Reply{Close: true}
			}
		}
		return handle(ctx, req)
	}
	return r
}

// judgedByCurrentRights catches up before the guard of an API that changes the metadata or deletes data. Otherwise a
// broker that was cut off would carry out, once it is back, the request of a caller who had long lost the right to it.
func (h *Handlers) judgedByCurrentRights(r row) row {
	handle := r.Handle
	anyoneMay := func(req *server.Request) bool { return req.Access == nil && req.Login == nil }
	switch kmsg.Key(r.Key) {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.ElectLeaders, kmsg.AlterPartitionAssignments, kmsg.UnregisterBroker, kmsg.UpdateFeatures,
		kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials, kmsg.AlterClientQuotas:
		r.Handle = func(ctx context.Context, req *server.Request) server.Reply {
			ctx, cancel := context.WithTimeout(ctx, adminTimeout(req.Body))
			defer cancel()
			if !anyoneMay(req) && h.Meta.CatchUp(ctx) != nil {
				cancel() // the handler then forwards nothing, and reports a timeout
			}
			return handle(ctx, req)
		}
	case kmsg.DeleteRecords, kmsg.DeleteGroups, kmsg.OffsetDelete, kmsg.AlterShareGroupOffsets, kmsg.DeleteShareGroupOffsets:
		r.Handle = func(ctx context.Context, req *server.Request) server.Reply {
			if !anyoneMay(req) && !h.catchUpWhileLive(ctx) {
				return server.Reply{Close: true}
			}
			return handle(ctx, req)
		}
	}
	return r
}

// catchUpWhileLive reports whether a request may go on that needs current metadata, and yet has to work while the
// cluster has no controller. A broker that has lost its lease goes on, and its partitions judge if they were taken over.
func (h *Handlers) catchUpWhileLive(ctx context.Context) bool {
	if !h.Meta.LeaseValid() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, h.Config().BrokerSessionTimeout)
	defer cancel()
	return h.Meta.CatchUp(ctx) == nil || !h.Meta.LeaseValid()
}
