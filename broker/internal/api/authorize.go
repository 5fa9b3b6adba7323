package api

import (
	"context"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// A guard says what an API requires of its caller. Every row of the table has one. It runs before the handler, and
// only for a caller whose rights are limited. It may take what is denied out of the request.
type guard[R kmsg.Request] func(caller, R) verdict

// caller is a principal with limited rights, and the metadata by which its request is judged.
type caller struct {
	*auth.Access
	h   *Handlers
	img *image.Image
}

// verdict is a guard's answer. The zero verdict lets the request pass.
type verdict struct {
	// refusal is sent instead of running the handler.
	refusal kmsg.Response
	// amend edits the handler's response.
	amend func(kmsg.Response)
}

// anyone is the guard of an API that requires nothing.
func anyone[R kmsg.Request](caller, R) verdict { return verdict{} }

// onCluster is the guard of an API that requires an operation on the cluster.
func onCluster[R kmsg.Request](op kmsg.ACLOperation) guard[R] {
	return func(c caller, req R) verdict { return refuseIf(req, c.cluster(op)) }
}

func (c caller) need(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string, denial error) error {
	if c.Allows(op, kind, name) {
		return nil
	}
	return denial
}

// These return nil if the operation is allowed, and otherwise Kafka's error for the kind of resource.

func (c caller) cluster(op kmsg.ACLOperation) error {
	return c.need(op, auth.Cluster, auth.ClusterName, kerr.ClusterAuthorizationFailed)
}

func (c caller) topic(op kmsg.ACLOperation, name string) error {
	return c.need(op, auth.Topic, name, kerr.TopicAuthorizationFailed)
}

func (c caller) group(op kmsg.ACLOperation, name string) error {
	return c.need(op, auth.Group, name, kerr.GroupAuthorizationFailed)
}

func (c caller) transaction(op kmsg.ACLOperation, id string) error {
	return c.need(op, auth.TransactionalID, id, kerr.TransactionalIDAuthorizationFailed)
}

// topicID refuses an unknown ID itself, since the handler may see newer metadata in which it is known.
func (c caller) topicID(op kmsg.ACLOperation, id [16]byte) error {
	if t := c.img.TopicByID(id); t != nil {
		return c.topic(op, t.Name)
	}
	return kerr.UnknownTopicID
}

func (c caller) topicOrID(op kmsg.ACLOperation, byID bool, name string, id [16]byte) error {
	if byID {
		return c.topicID(op, id)
	}
	return c.topic(op, name)
}

// refuseIf refuses the whole request if err is not nil. The error goes in the response's own error code, or in each
// of its items if it has none.
func refuseIf(req kmsg.Request, err error) verdict {
	if err == nil {
		return verdict{}
	}
	resp := req.ResponseKind()
	if v := reflect.ValueOf(resp).Elem(); !setError(v, err) {
		mirror(v, reflect.ValueOf(req).Elem(), err)
	}
	return verdict{refusal: resp}
}

// refuseThroughout is refuseIf with the error both in the response's own code and in each item.
func refuseThroughout(req kmsg.Request, err error) verdict {
	v := refuseIf(req, err)
	if err != nil {
		mirror(reflect.ValueOf(v.refusal).Elem(), reflect.ValueOf(req).Elem(), err)
	}
	return v
}

// refuseEach takes the items that fail the check out of the request, and adds a Result for each to the response's
// list of that type.
func refuseEach[Result, Item any](items *[]Item, check func(*Item) error) verdict {
	refused := sift[Result](items, check)
	if len(refused) == 0 {
		return verdict{}
	}
	return verdict{amend: func(resp kmsg.Response) {
		for _, field := range reflect.ValueOf(resp).Elem().Fields() {
			if results, ok := field.Addr().Interface().(*[]Result); ok {
				*results = append(*results, refused...)
			}
		}
	}}
}

// sift removes the items that fail the check, and returns their results. A list that was not null stays so.
func sift[Result, Item any](items *[]Item, check func(*Item) error) (refused []Result) {
	kept := (*items)[:0]
	for i := range *items {
		item := &(*items)[i]
		if err := check(item); err != nil {
			refused = append(refused, failure[Result](item, err))
		} else {
			kept = append(kept, *item)
		}
	}
	*items = kept
	return refused
}

// amending returns v with a further edit, which comes before v's own.
func amending[Response kmsg.Response](v verdict, edit func(Response)) verdict {
	then := v.amend
	v.amend = func(resp kmsg.Response) {
		if edit(resp.(Response)); then != nil {
			then(resp)
		}
	}
	return v
}

// failure returns the result with which an item of a request, given by its address, fails.
func failure[Result any](item any, err error) (result Result) {
	mirror(reflect.ValueOf(&result).Elem(), reflect.ValueOf(item).Elem(), err)
	return result
}

// mirror relies on the way in which Kafka's responses repeat the names and the nesting of their requests.
func mirror(result, item reflect.Value, err error) {
	if r, ok := result.Addr().Interface().(interface{ Default() }); ok {
		r.Default()
	}
	setError(result, err)
	for field, to := range result.Fields() {
		from := item // a bare name or partition number
		if item.Kind() == reflect.Struct {
			from = item.FieldByName(field.Name)
		}
		switch field.Name {
		case "BaseOffset", "Offset", "EndOffset", "LowWatermark", "HighWatermark":
			to.SetInt(-1)
		case "Topic", "TopicID", "Partition", "Group", "GroupID", "TransactionalID", "ProducerID", "ResourceType", "ResourceName":
			if from.IsValid() && from.Type() == to.Type() {
				to.Set(from)
			} else if from.Kind() == reflect.String && to.Type() == reflect.TypeFor[*string]() {
				to.Set(reflect.ValueOf(new(from.String())))
			}
		case "Topics", "Partitions", "Markers":
			if from.Kind() == reflect.Slice {
				to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
				for i := range from.Len() {
					mirror(to.Index(i), from.Index(i), err)
				}
			}
		case "Configs":
			to.Set(reflect.MakeSlice(to.Type(), 0, 0)) // not null, as in Kafka
		case "Metadata":
			to.Set(reflect.ValueOf(new(""))) // some clients cannot decode null here
		}
	}
}

func setError(result reflect.Value, err error) (ok bool) {
	code := result.FieldByName("ErrorCode")
	if code.IsValid() {
		code.SetInt(int64(protocol.Code(err)))
	}
	if message := result.FieldByName("ErrorMessage"); message.IsValid() {
		message.Set(reflect.ValueOf(protocol.Message(err)))
	}
	return code.IsValid()
}

// visible keeps the items that the caller may describe.
func visible[Item any](c caller, kind kmsg.ACLResourceType, items []Item, name func(Item) string) []Item {
	return slices.DeleteFunc(items, func(item Item) bool { return !c.Allows(auth.Describe, kind, name(item)) })
}

// guarded puts a row's guard in front of its handler.
func (h *Handlers) guarded(row row) func(context.Context, *server.Request) server.Reply {
	return func(ctx context.Context, r *server.Request) server.Reply {
		if r.Access == nil {
			return row.Handle(ctx, r)
		}
		v := row.guard(caller{r.Access, h, h.Images.Current()}, r.Body)
		produce, _ := r.Body.(*kmsg.ProduceRequest)
		silent := produce != nil && produce.Acks == 0 // hanging up is the only way to tell such a client
		switch {
		case v.refusal != nil && silent:
			return server.Reply{Close: true}
		case v.refusal != nil:
			return server.Reply{Response: v.refusal}
		case v.amend == nil:
			return row.Handle(ctx, r)
		}
		reply := amended(row.Handle(ctx, r), v.amend)
		reply.Close = reply.Close || silent
		return reply
	}
}

func amended(reply server.Reply, amend func(kmsg.Response)) server.Reply {
	if reply.Pending != nil {
		reply.Pending = amendedPending{reply.Pending, amend}
	} else if reply.Response != nil {
		amend(reply.Response)
	}
	return reply
}

type amendedPending struct {
	server.Pending
	amend func(kmsg.Response)
}

func (p amendedPending) Wait(ctx context.Context) server.Reply {
	return amended(p.Pending.Wait(ctx), p.amend)
}
