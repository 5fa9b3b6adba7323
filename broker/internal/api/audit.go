package api

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// Every API is audited without code of its own. An API counts as a change unless this file knows it to be something else, so that
// a new one cannot be forgotten. Refusals are recorded by the guard's checks (caller.go). What the guard lets through is recorded
// from the API's lines in the change log (audit_changes.go), or else from the names and codes in its messages (audit_messages.go).

// auditedAs is for an API that changes nothing, and whose name does not say so.
func auditedAs(eventType audit.Type) option { return func(api *row) { api.auditType = eventType } }

// auditTypeByKey returns "" for the APIs that only set up a connection. The server records the logins among those.
func auditTypeByKey(key int16) audit.Type {
	switch kmsg.Key(key) {
	case kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return ""
	case kmsg.Produce, kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn:
		return audit.Produce
	case kmsg.Fetch, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat, kmsg.OffsetCommit,
		kmsg.ShareGroupHeartbeat, kmsg.ShareFetch, kmsg.ShareAcknowledge:
		return audit.Consume
	case kmsg.Metadata, kmsg.FindCoordinator, kmsg.OffsetFetch, kmsg.OffsetForLeaderEpoch, kmsg.ConsumerGroupDescribe,
		kmsg.ShareGroupDescribe:
		return audit.Describe
	}
	if name := private.NameForKey(key); strings.HasPrefix(name, "Describe") || strings.HasPrefix(name, "List") {
		return audit.Describe
	}
	return audit.Management
}

// auditTypeOf knows the requests that are not of their API's type.
func (api *row) auditTypeOf(r *server.Request) audit.Type {
	switch req := r.Body.(type) {
	case *kmsg.OffsetCommitRequest:
		if mayBeReset(r, req) {
			return audit.Management
		}
	case *kmsg.LeaveGroupRequest:
		if slices.ContainsFunc(req.Members, isRemovedByOperator) {
			return audit.Management
		}
	case *private.AlterMirror:
		if req.Args.DryRun {
			return audit.Describe
		}
	}
	if api.auditType == audit.Management && onlyValidates(r.Body) {
		return audit.Describe
	}
	return api.auditType
}

func onlyValidates(req kmsg.Request) bool {
	flag := reflect.ValueOf(req).Elem().FieldByName("ValidateOnly")
	return flag.Kind() == reflect.Bool && flag.Bool()
}

// isAudited reports whether any request of the API may be recorded. The others take no step at all, so that auditing only changes
// costs Produce and Fetch nothing.
func (h *Handlers) isAudited(api row) bool {
	mayBeChange := api.Key == kmsg.OffsetCommit.Int16() || api.Key == kmsg.LeaveGroup.Int16()
	mayOnlyValidate := api.auditType == audit.Management
	return h.Audit.Covers(api.auditType) || mayBeChange && h.Audit.Covers(audit.Management) ||
		mayOnlyValidate && h.Audit.Covers(audit.Describe)
}

// withAuditAdmission refuses a request that could not be recorded. A change is refused in its API's own form, by running the guard
// for a caller whom every check fails with that error. Other clients are made to try again, by closing their connections.
func (h *Handlers) withAuditAdmission(api row, handle server.Handler) server.Handler {
	return func(ctx context.Context, r *server.Request) server.Reply {
		if r.Peer {
			return handle(ctx, r)
		}
		eventType := api.auditTypeOf(r)
		if api.Key == kmsg.OffsetCommit.Int16() {
			// What looks like a reset may be a consumer's first commit, and to refuse that would stop the consumer.
			eventType = audit.Consume
		}
		refusal := h.Audit.Admit(eventType, r.Principal)
		if refusal == nil {
			return handle(ctx, r)
		}

		if eventType == audit.Management {
			refused := h.callerOf(r.Session)
			refused.Authorize, refused.refusal = func(auth.Principal, auth.Operation, auth.Resource) bool { return false }, refusal
			if outcome := api.guard(refused, r.Body); outcome.refusal != nil || outcome.edit != nil {
				return outcome.apply(ctx, r, api.Handle)
			}
		}
		return server.Reply{Close: true, Cause: refusal}
	}
}

// withAudit records the outcome of what the guard has let through.
func (h *Handlers) withAudit(api row, handle server.Handler) server.Handler {
	if api.Key == kmsg.Produce.Int16() {
		return h.withProduceAudit(handle)
	}
	name := api.Name()
	return func(ctx context.Context, r *server.Request) server.Reply {
		eventType := api.auditTypeOf(r)
		if r.Peer || !h.Audit.Records(eventType, r.Principal) {
			return handle(ctx, r)
		}

		// The request is read first, since the handler may change it.
		base := audit.Event{Type: eventType, Actor: r.Actor(r.ClientID), Operation: name}
		img := h.Images.Current()
		asked := scanMessage(img, r.Body)
		logChanges := api.logChanges
		if api.Key == kmsg.OffsetCommit.Int16() && eventType == audit.Management {
			base.Routine, logChanges = true, h.logOffsetReset
		}

		record := func(resp kmsg.Response) {
			if resp != nil && logChanges != nil && eventType == audit.Management {
				lines := h.auditChanges(base, func(changes changeLog) { logChanges(changes, r.Body, resp) })
				// A request that has failed as a whole may have no results to write lines for.
				if lines > 0 || scanMessage(img, resp).firstError == 0 {
					return
				}
			}
			h.auditMessages(base, img, asked, resp)
		}
		reply := handle(ctx, r)
		if reply.Response == nil && reply.Pending == nil {
			record(nil)
		}
		return editReply(reply, record)
	}
}

// deny records that the caller has been refused for lack of a right on the resource, and returns denial.
func (c caller) deny(op auth.Operation, resource auth.Resource, denial error) error {
	// An unknown ID is that of a topic that is gone, or that this broker has yet to hear of.
	if c.handlers.Audit != nil && protocol.Code(denial) != kerr.UnknownTopicID.Code {
		c.recordDenial(resource, protocol.Code(denial), "needs "+op.String())
	}
	return denial
}

// denyIndirect is deny for the outcome of a check of the further topics that a resource reaches. It returns err, which may be nil.
func (c caller) denyIndirect(resource auth.Resource, err error) error {
	if err != nil && protocol.Code(err) == kerr.TopicAuthorizationFailed.Code {
		c.recordDenial(resource, kerr.TopicAuthorizationFailed.Code, "needs a right on a topic that its settings reach")
	}
	return err
}

func (c caller) recordDenial(resource auth.Resource, code int16, reason string) {
	if c.request == nil {
		return
	}
	e := audit.Event{
		Type: audit.Denied, Actor: c.session.Actor(c.request.ClientID), Operation: private.NameForKey(c.request.Body.Key()),
		Resources: [2]audit.Resource{AuditResource(resource)}, Reason: reason,
	}
	e.SetCode(code)
	c.handlers.Audit.Record(e)
}

// AuditResource names a resource as the audit log does.
func AuditResource(resource auth.Resource) audit.Resource {
	return typedResource(resource.Type.String(), resource.Name)
}

// typedResource takes the name of one of Kafka's types of resource, for ACLs or for settings.
func typedResource(kafkaType, name string) audit.Resource {
	return audit.Resource{Type: strings.TrimSuffix(strings.ToLower(kafkaType), "_config"), Name: name}
}

// AppendAudit is the audit log's audit.AppendFunc.
func (h *Handlers) AppendAudit(ctx context.Context, b batch.Batch) error {
	topic, err := h.ensureTopic(ctx, systopic.AuditLog)
	if err != nil {
		return err
	}
	return h.Produce.Append(ctx, topic.ID, 0, b)
}
