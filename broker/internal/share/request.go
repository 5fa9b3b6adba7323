package share

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Request is a ShareFetch or a ShareAcknowledge.
type Request struct {
	Group, Member string
	Epoch         int32 // The share session's. 0 opens a session and -1 closes it.
	Renews        bool  // The request may renew locks, and fetches nothing (KIP-1222).
	Partitions    []Acks
	// Fetch is nil for ShareAcknowledge, which leaves the session's partitions as they are.
	Fetch *Fetch
	// MayRead, if set, is asked before a partition is used.
	MayRead func(replica.Ref) error
}

// Acks names a partition, with acknowledgements or none.
type Acks struct {
	Ref  replica.Ref
	Acks []sharestate.Ack
}

// Fetch is what only ShareFetch has.
type Fetch struct {
	Forget                []replica.Ref
	MaxWait               time.Duration
	MinBytes, MaxBytes    int
	MaxRecords, BatchSize int64
	RecordLimit           bool // MaxRecords holds even within a batch (KIP-1206).
}

// Result is the outcome on one partition.
type Result struct {
	Ref         replica.Ref
	Err, AckErr error  // Of the fetch and of the acknowledgements, which fail apart.
	Records     []byte // Batches, or excerpts of them. Only the offsets in Acquired are the member's.
	Acquired    []sharestate.Range

	// The acknowledgements have succeeded once this partition has stored this version.
	acked   *partition
	version int64
}

// Response has one Result for each partition that is new to the session, or has acknowledgements, records or an error.
type Response struct {
	Results      []*Result
	LockDuration time.Duration

	byRef map[replica.Ref]*Result
}

// result returns the partition's Result, which it adds on first use.
func (r *Response) result(ref replica.Ref) *Result {
	if r.byRef[ref] == nil {
		r.byRef[ref] = &Result{Ref: ref}
		r.Results = append(r.Results, r.byRef[ref])
	}
	return r.byRef[ref]
}

// request is a Request under way.
type request struct {
	*Request
	Response
	manager  *Manager
	session  *session
	settings *config.Group
	// holdsWindow is set once the member is found to have locks in a full window.
	holdsWindow bool
}

// Do serves a request. ctx must last as long as its connection, since a session that it opens ends with ctx.
func (m *Manager) Do(ctx context.Context, req *Request) (Response, error) {
	if m.opts.Images.Current().Feature(image.ShareVersion) < 1 {
		return Response{}, kerr.UnsupportedVersion
	}
	if err := req.validate(); err != nil {
		return Response{}, err
	}

	waiting, interrupt := context.WithCancel(ctx)
	defer interrupt()
	session, err := m.lockSession(ctx, sessionKey{req.Group, req.Member}, req.Epoch, interrupt)
	if errors.Is(err, kerr.ShareSessionLimitReached) {
		retry.Sleep(ctx, nil, req.Fetch.MaxWait) // Otherwise the client would ask again at once.
	}
	if err != nil {
		return Response{}, err
	}

	r := &request{Request: req, manager: m, session: session, settings: m.settingsOf(session)}
	r.Response = Response{LockDuration: r.settings.ShareRecordLockDuration, byRef: map[replica.Ref]*Result{}}
	storing, cancel := context.WithTimeout(ctx, m.opts.Config().ShareCoordinatorWriteTimeout)
	defer cancel()
	err = r.serve(waiting)
	<-session.requestLock
	if err != nil {
		return Response{}, err
	}

	// The acknowledgements were being stored during the fetch. The wait for them does not hold up the session's next request.
	for _, result := range r.Results {
		if result.acked != nil && result.AckErr == nil {
			result.AckErr = result.acked.awaitStored(storing, result.version)
		}
	}
	return r.Response, nil
}

// validate makes the checks that need no session.
func (req *Request) validate() error {
	fetch := req.Fetch
	switch {
	case strings.TrimSpace(req.Group) == "":
		return protocol.Errorf(kerr.InvalidRequest, "the group ID is blank")
	case req.Member == "" || len(req.Member) > protocol.MaxShareMemberIDLen:
		return protocol.ErrShareMemberID
	case len(req.Partitions) > maxSessionPartitions:
		return errSessionTooLarge
	case fetch == nil && req.Epoch == openingEpoch:
		return protocol.Errorf(kerr.InvalidShareSessionEpoch, "only a ShareFetch can open a share session")
	case fetch != nil && req.Renews && fetch.asksForAnything():
		return protocol.Errorf(kerr.InvalidRequest, "a ShareFetch that renews must ask for no wait, bytes or records")
	case req.Epoch == openingEpoch && slices.ContainsFunc(req.Partitions, func(p Acks) bool { return len(p.Acks) > 0 }):
		return protocol.Errorf(kerr.InvalidRequest, "a request that opens a share session cannot acknowledge")
	}
	return nil
}

func (f *Fetch) asksForAnything() bool {
	asksForData := f.MinBytes != 0 || f.MaxBytes != 0 || f.MaxRecords != 0
	return asksForData || f.MaxWait != 0
}

// serve does all that needs the session's requestLock: it updates the session's partitions, acknowledges and then fetches.
// Acknowledging first makes room in the windows for the fetch.
func (r *request) serve(ctx context.Context) error {
	session, fetches := r.session, r.Fetch != nil && r.Epoch != closingEpoch
	if r.Epoch == openingEpoch {
		session.forgetAll()
	}
	if fetches {
		refs := make([]replica.Ref, len(r.Partitions))
		for i, p := range r.Partitions {
			refs[i] = p.Ref
			if session.entries[p.Ref] == nil {
				r.result(p.Ref)
			}
		}
		if err := session.update(refs, r.Fetch.Forget); err != nil {
			return err
		}
	}

	for _, p := range r.Partitions {
		if len(p.Acks) == 0 {
			continue
		}
		session.ackWait = 0
		if result := r.result(p.Ref); result.AckErr == nil {
			result.AckErr = r.acknowledge(p.Acks, result)
		}
	}

	if r.Epoch == closingEpoch {
		r.manager.closeSession(session)
	} else if fetches && !r.Renews {
		r.fetch(ctx)
	}
	return nil
}

func (r *request) mayRead(ref replica.Ref) error {
	if r.MayRead == nil {
		return nil
	}
	return r.MayRead(ref)
}

// acknowledge applies one partition's acknowledgements in memory, and notes in result what has to be stored.
func (r *request) acknowledge(acks []sharestate.Ack, result *Result) (err error) {
	if err := sharestate.Validate(acks); err != nil {
		return err
	}
	if !r.Renews && slices.ContainsFunc(acks, sharestate.Ack.Renews) {
		return protocol.Errorf(kerr.InvalidRequest, "a renewal needs a request of version 2 with IsRenewAck set")
	}
	if err := r.mayRead(result.Ref); err != nil {
		return err
	}
	result.acked, err = r.manager.findPartition(r.Group, result.Ref)
	if err == nil {
		result.version, err = result.acked.acknowledge(r.session.owner, acks, r.settings)
	}
	return err
}
