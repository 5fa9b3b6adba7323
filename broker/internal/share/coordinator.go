package share

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Leaders reach coordinators with WriteShareGroupState, on the peer port only. Kafka's fields hold one group's
// changes, and Klamm sends snapshots of many groups, so the calls and their results are in a private tagged field.
const (
	callsTag = 10_000
	// maxCallBytes ends a request well below protocol.MaxListRequestSize.
	maxCallBytes = 1 << 20
)

var errMalformed = errors.New("malformed share state message")

// callKind is what a stateRequest asks for.
type callKind int8

const (
	writeState callKind = iota
	openState
	// resumeLetters goes the other way, from the coordinator to the leader. Only a state with dead records causes it, so every
	// broker knows it by then.
	resumeLetters
)

// stateRequest is one call about a stored state.
type stateRequest struct {
	key      group.ShareKey
	kind     callKind
	epoch    int32 // The leader epoch when opening, and the state epoch when writing.
	sequence int64 // It orders the writes of one state epoch, so that a delayed one cannot undo a later one.
	snapshot sharestate.Snapshot
}

// storedState is the answer to an opening: the snapshot, and the state epoch that the opener's writes must name.
type storedState struct {
	snapshot sharestate.Snapshot
	epoch    int32
}

// stateCall is a request on its way to another broker. exchange fills in the result.
type stateCall struct {
	stateRequest
	result storedState
}

// callCoordinator makes one attempt at a request, on this broker or another. It gives up as soon as the coordinator moves.
func (m *Manager) callCoordinator(ctx context.Context, req stateRequest) (storedState, error) {
	coordinator := CoordinatorOf(m.opts.Images.Current(), req.key.Group)
	switch coordinator {
	case image.NoLeader:
		return storedState{}, kerr.CoordinatorNotAvailable
	case m.opts.NodeID:
		return m.serveLocally(ctx, req)
	}

	call := m.linkTo(coordinator).Send(&stateCall{stateRequest: req}, 1)
	moved := func(img *image.Image) bool { return CoordinatorOf(img, req.key.Group) != coordinator }
	if err := call.Wait(ctx, m.opts.Images, moved)[0]; err != nil {
		return storedState{}, err
	}
	return call.Item.result, nil
}

// CoordinatorOf returns the broker that coordinates a group, or image.NoLeader.
func CoordinatorOf(img *image.Image, groupID string) int32 {
	t := img.Topic(systopic.Offsets)
	if t == nil {
		return image.NoLeader
	}
	return t.Partitions[coord.PartitionFor(groupID, int32(len(t.Partitions)))].Leader
}

func (m *Manager) linkTo(id int32) *link.Link[*stateCall] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[id] == nil {
		dial := func(ctx context.Context) (net.Conn, error) { return m.opts.DialBroker(ctx, id) }
		m.links[id] = link.New(m.ctx, &m.tasks, dial, exchange)
	}
	return m.links[id]
}

// serveLocally serves a request that is meant for this broker.
func (m *Manager) serveLocally(ctx context.Context, req stateRequest) (state storedState, err error) {
	switch req.kind {
	case writeState:
		err = m.opts.Groups.WriteShareState(ctx, req.key, req.epoch, req.sequence, req.snapshot)
	case openState:
		state.snapshot, state.epoch, err = m.opts.Groups.OpenShareState(ctx, req.key, req.epoch)
	case resumeLetters:
		err = m.join(req.key.Group, replica.Ref{TopicID: req.key.TopicID, Partition: req.key.Partition, ByID: true}, (*partition).resume)
	default:
		err = kerr.InvalidRequest
	}
	if err != nil {
		return storedState{}, err
	}
	return state, nil
}

// AnswerPeer serves the calls of another broker side by side, as each waits for its own commit. It returns nil if
// they are malformed.
func (m *Manager) AnswerPeer(ctx context.Context, req *kmsg.WriteShareGroupStateRequest) kmsg.Response {
	calls, err := parseRequests(callsField(&req.UnknownTags))
	if err != nil {
		return nil
	}

	results := make([][]byte, len(calls))
	var wg sync.WaitGroup
	for i, call := range calls {
		wg.Go(func() {
			state, err := m.serveLocally(ctx, call)
			results[i] = kbin.AppendInt32(kbin.AppendInt16(nil, protocol.Code(err)), state.epoch)
			results[i] = kbin.AppendCompactBytes(results[i], state.snapshot.AppendTo(nil))
		})
	}

	wg.Wait()
	var body []byte
	for _, result := range results {
		body = append(body, result...)
	}

	resp := req.ResponseKind().(*kmsg.WriteShareGroupStateResponse)
	resp.UnknownTags.Set(callsTag, body)
	return resp
}

// exchange sends calls to their coordinator, in as many requests as their size needs, and returns one error or nil for each.
func exchange(ctx context.Context, client *protocol.Client, calls []*stateCall) (errs []error, _ error) {
	for len(errs) < len(calls) {
		var body []byte
		end := len(errs)
		for ; end < len(calls) && len(body) < maxCallBytes; end++ {
			body = calls[end].appendTo(body)
		}
		req := kmsg.NewPtrWriteShareGroupStateRequest()
		req.UnknownTags.Set(callsTag, body)
		resp, err := client.Do(ctx, req)
		if err != nil {
			return nil, err
		}
		r := kbin.Reader{Src: callsField(&resp.(*kmsg.WriteShareGroupStateResponse).UnknownTags)}
		for _, call := range calls[len(errs):end] {
			errs = append(errs, kerr.ErrorForCode(r.Int16()))
			call.result.epoch = r.Int32()
			call.result.snapshot, err = sharestate.ParseSnapshot(r.CompactBytes())
			if err != nil {
				return nil, err
			}
		}
	}
	return errs, nil
}

// callsField returns the field that holds the calls or their results, or nil.
func callsField(tags *kmsg.Tags) (body []byte) {
	tags.Each(func(key uint32, value []byte) {
		if key == callsTag {
			body = value
		}
	})
	return body
}

func (c stateRequest) appendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(kbin.AppendUuid(kbin.AppendCompactString(dst, c.key.Group), c.key.TopicID), c.key.Partition)
	dst = kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt8(dst, int8(c.kind)), c.epoch), c.sequence)
	return kbin.AppendCompactBytes(dst, c.snapshot.AppendTo(nil))
}

// parseRequests decodes what stateRequest.appendTo wrote, any number of times over.
func parseRequests(src []byte) (calls []stateRequest, err error) {
	for r := (kbin.Reader{Src: src}); len(r.Src) > 0; {
		c := stateRequest{
			key:  group.ShareKey{Group: r.CompactString(), TopicID: r.Uuid(), Partition: r.Int32()},
			kind: callKind(r.Int8()), epoch: r.Int32(), sequence: r.Int64(),
		}
		c.snapshot, err = sharestate.ParseSnapshot(r.CompactBytes())
		if err != nil || len(calls) == link.MaxRequestPartitions {
			return nil, errMalformed
		}
		calls = append(calls, c)
	}
	return calls, nil
}
