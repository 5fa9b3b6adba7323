package registry

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/textfile"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// call is one attempt at a request, on the broker that answers it.
type call struct {
	*Service
	ctx    context.Context
	caller auth.Caller
	body   []byte
	query  url.Values

	// The route fills these from the path. The subject has its context, and an alias has been followed.
	subject string
	item    string // It is a version, an ID or a GUID, as typed.

	// referred has the GUID that each version had when parse first read it as a reference.
	referred map[versionKey][16]byte

	// readAs is this broker in the epoch in which the call first read the state, or nil.
	readAs *leader
	// wrote is set once records may have reached the log.
	wrote bool
	// summary says what the call changes, for the audit log. It holds no schema, metadata or rule.
	summary string
}

// plainText is a reply that is sent as it is.
type plainText string

// Answer serves a call on this broker, which another may have forwarded. A refusal is a reply like any other. An error means that the
// call should go elsewhere or be tried again, and is NOT_COORDINATOR if nothing was written.
func (s *Service) Answer(ctx context.Context, args private.RegistryArgs) (none private.RegistryReply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if !needsNoStore(args.Target) {
		if err := s.confirmIfUnused(ctx); err != nil {
			return none, err
		}
	}

	c := &call{Service: s, ctx: ctx, body: args.Body}
	if !args.ByBroker {
		c.caller = auth.Caller{Principal: auth.Principal{Name: args.Principal, Host: args.Host}, Authorize: s.opts.Authorize}
	}

	result, err := c.route(args.Method, string(args.Target))
	_, isRefusal := errors.AsType[*subjects.Error](err)
	if err != nil && !isRefusal {
		return none, err
	}
	foundByID := err == nil && isLookUpByID(args.Target) // What an ID stands for is the same under every leader.
	if !foundByID && !c.confirmLeadership() {
		return none, protocol.Errorf(kerr.NotCoordinator, "broker %d cannot tell whether it still leads the topic %s",
			s.opts.NodeID, config.SchemasTopic)
	}
	if isRefusal {
		return refusal(err), nil
	}
	return success(result), nil
}

// confirmLeadership reports whether what the call has read was current. The lease does not show that, since the controller also moves
// partitions off a broker that keeps its lease, and that one may hear of it late (TestRegistryOnADeposedLeaderDeniesNoSchema).
// A write is confirmed by its commit.
func (c *call) confirmLeadership() bool {
	if c.readAs == nil || c.wrote {
		return true
	}
	return c.opts.CatchUpWhileLive(c.ctx) && leaderIn(c.opts.Images.Current()) == *c.readAs
}

func success(result any) private.RegistryReply {
	reply := private.RegistryReply{Status: http.StatusOK}
	switch result := result.(type) {
	case nil:
		reply.Status = http.StatusNoContent
	case plainText:
		reply.Body = []byte(result)
	default:
		reply.Body = encodeJSON(result)
	}
	if len(reply.Body) > subjects.MaxReplyBytes {
		return refusal(errReplyTooLarge())
	}
	return reply
}

func errReplyTooLarge() error {
	return subjects.Errorf(subjects.TooLarge, "the reply would exceed %d bytes; page it with offset and limit", subjects.MaxReplyBytes)
}

// read runs op under the shard's lock, and returns once all that op could see is committed. Only what does not change may be kept.
func (c *call) read(op func(*state) error) error {
	return c.update(func(s *state) ([]record, error) { return nil, op(s) })
}

// update is read for an op that decides on records, which are then written and applied.
func (c *call) update(op func(*state) ([]record, error)) error {
	topic := c.opts.Images.Current().Topic(config.SchemasTopic)
	if topic == nil {
		// The registry is empty, and only a call that would change that creates the topic.
		if records, err := op(newState()); err != nil || len(records) == 0 {
			return err
		}
		return c.createStore(c.ctx)
	}
	if !isStore(topic) {
		return subjects.Errorf(subjects.NotAdopted, "the topic %s is not this registry's; to take it over, stop the registry that "+
			"uses it and run `klamm schema adopt`", topic.Name)
	}

	var outcome error
	err := c.shards.Do(c.ctx, 0, func(m *machine) error {
		if err := m.shard.Log().(Log).CheckLease(); err != nil {
			return err
		}
		if c.readAs == nil {
			c.readAs = &leader{c.opts.NodeID, m.shard.Epoch()}
		}
		var records []record
		records, outcome = op(m.state)
		if outcome != nil || len(records) == 0 {
			return nil
		}
		outcome = c.admitChange()
		if outcome == nil {
			c.wrote, outcome = true, m.write(records)
		}
		return nil
	})
	switch {
	case err == nil:
		return outcome
	case c.wrote:
		return protocol.Errorf(kerr.RequestTimedOut, "the write to %s was not committed: %v", topic.Name, err)
	}
	return protocol.Errorf(kerr.NotCoordinator, "broker %d cannot serve the topic %s: %v", c.opts.NodeID, topic.Name, err)
}

// checkRoom refuses to let the registry grow past its limit.
func (c *call) checkRoom(s *state, r record) error {
	limit := c.opts.Config().SchemaRegistryMaxBytes
	if s.bytes+int64(len(r.value))+entryOverhead > limit {
		return subjects.Errorf(subjects.NotPermitted, "the registry is full: delete subjects permanently, or raise "+
			"schema.registry.max.bytes from %d", limit)
	}
	return nil
}

// onCore runs work that may take a while, once a core is free for it. Users take turns, however many calls each has under way.
func (c *call) onCore(work func()) error {
	user := fairshare.Client{Principal: c.caller.Principal.Name, Host: c.caller.Principal.Host.String()}.User()
	slot, err := c.workers.Take(user)
	if err != nil {
		return subjects.Errorf(http.StatusTooManyRequests, "the registry has too many calls of yours, or of all users; try again")
	}
	defer slot.Release()
	if err := acquire(c.ctx, slot.Turn); err != nil {
		return err
	}
	defer func() { <-slot.Turn }()
	if err := acquire(c.ctx, c.cores); err != nil {
		return err
	}
	defer func() { <-c.cores }()
	work()
	return nil
}

// decodeBody ignores fields that it does not know, since newer clients send them.
func (c *call) decodeBody(into any) error {
	body, err := textfile.Decode(c.body)
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return subjects.Errorf(http.StatusBadRequest, "the request's body is not the JSON that this call takes: %v", err)
	}
	return nil
}

// flag reads a boolean parameter.
func (c *call) flag(name string) bool { return strings.EqualFold(c.query.Get(name), "true") }

// versionNumber reads the version in the path.
func (c *call) versionNumber() (int32, error) {
	number, err := strconv.ParseInt(c.item, 10, 32)
	switch {
	case strings.EqualFold(c.item, "latest") || number == int64(subjects.Latest):
		return subjects.Latest, nil
	case err != nil || number < 1:
		return 0, subjects.Errorf(subjects.InvalidVersion, `%.100q is not a version: give a number from 1 up, or "latest"`, c.item)
	}
	return int32(number), nil
}

// page returns the part of a list that the parameters offset and limit ask for, and never nil.
func page[T any](c *call, list []T, maxLimit int) ([]T, error) {
	var bounds [2]int
	for i, name := range []string{"offset", "limit"} {
		if text := c.query.Get(name); text != "" {
			n, err := strconv.Atoi(text)
			if err != nil {
				return nil, subjects.Errorf(http.StatusBadRequest, "the parameter %s must be a number, and is %.100q", name, text)
			}
			bounds[i] = max(n, 0)
		}
	}

	offset, limit := bounds[0], bounds[1]
	if limit == 0 || limit > maxLimit {
		limit = maxLimit
	}
	list = list[min(offset, len(list)):]
	return append([]T{}, list[:min(limit, len(list))]...), nil
}
