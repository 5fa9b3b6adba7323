package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// changeLog writes a line for each change that one request has made. Only the broker that the client asked writes it, so that
// the cluster's logs hold it once. Requests that only read, or that applications send in their ordinary work, are not logged.
type changeLog struct {
	// start begins a line with who asked.
	start func() *zerolog.Event
	// forAudit is set if the lines become events of the audit log, which also wants the changes that have failed.
	forAudit bool
}

func (h *Handlers) changeLogOf(r *server.Request) changeLog { return changeLogTo(&h.Log, r) }

func changeLogTo(log *zerolog.Logger, r *server.Request) changeLog {
	return changeLog{start: func() *zerolog.Event {
		return log.Info().Str("user", r.Principal).Stringer("client", r.RemoteAddr).Str("client_id", r.ClientID)
	}}
}

// withChangeLog logs what a client has changed through a handler. It runs inside the guard, and so sees neither the items
// that were denied nor their results.
func (h *Handlers) withChangeLog(log func(changeLog, kmsg.Request, kmsg.Response), handle server.Handler) server.Handler {
	return func(ctx context.Context, r *server.Request) server.Reply {
		reply := handle(ctx, r)
		if reply.Response != nil && !r.Peer {
			log(h.changeLogOf(r), r.Body, reply.Response)
		}
		return reply
	}
}

// isUncertain reports whether a change that was answered with the code may take effect all the same. These are the answers when the
// wait for the controller or a coordinator is cut short, which a client can cause by disconnecting at once.
func isUncertain(code int16) bool {
	return code == kerr.RequestTimedOut.Code || code == kerr.CoordinatorNotAvailable.Code
}

func isRefusal(code int16) bool { return code != 0 && !isUncertain(code) }

// entry starts the line for a change that was answered with these codes. If one of them is a refusal it returns nil, on which
// zerolog writes nothing.
func (l changeLog) entry(codes ...int16) *zerolog.Event {
	switch {
	case l.forAudit:
		return l.start().Int16(codeField, worstCode(codes))
	case slices.ContainsFunc(codes, isRefusal):
		return nil
	case slices.ContainsFunc(codes, isUncertain):
		return l.start().Str("outcome", "unknown")
	}
	return l.start()
}

// worstCode returns a refusal if there is one, and else any code that is not 0.
func worstCode(codes []int16) int16 {
	if i := slices.IndexFunc(codes, isRefusal); i >= 0 {
		return codes[i]
	}
	return cmp.Or(codes...)
}

// settingsEntry starts the line for a change of one resource's settings, each of which formatSetting has written.
func (l changeLog) settingsEntry(code int16, resource configResource, settings []string) *zerolog.Event {
	return l.entry(code).Stringer("resource_type", resource.resourceType).Str("resource", resource.name).Strs("settings", settings)
}

// aclEntry starts the line for a change of one ACL.
func (l changeLog) aclEntry(code int16, acl image.ACL) *zerolog.Event {
	return l.entry(code).Str("principal", acl.Principal).Str("host", acl.Host).Stringer("permission", acl.Permission).
		Stringer("operation", acl.Operation).Stringer("resource_type", acl.ResourceType).Str("resource", acl.ResourceName).
		Stringer("pattern", acl.PatternType)
}

// formatSetting returns "name=value", with the value hidden unless it is known to be no secret.
func formatSetting(resourceType kmsg.ConfigResourceType, name, operator string, value *string) string {
	switch {
	case value == nil:
		return name + " unset"
	case !config.MayShow(resourceType, name) && resourceType != kmsg.ConfigResourceTypeBrokerLogger:
		return name + operator + "[hidden]"
	}
	return name + operator + *value
}

// These two are the keys by which the items of a request are matched with their results.
type (
	configResource struct {
		resourceType kmsg.ConfigResourceType
		name         string
	}
	topicPartition struct {
		topic     string
		partition int32
	}
)
