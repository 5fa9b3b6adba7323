package lifecycle

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// ObserverReportSpacing keeps the brokers of a large cluster from each reporting every change to every voter.
const ObserverReportSpacing = time.Second

// ProgressReports tells the voters how far this node has got, and takes the other nodes' reports. A voter that has been told
// refuses the node if it ever comes back with less (TestOldCopyCannotUndoACommittedEntry).
type ProgressReports struct {
	Quorum  *quorum.Quorum
	Peers   *rpc.Peers
	Links   *liveness.Links
	Images  *image.Feed
	Changed *notify.Signal // It fires when the term, the voters or a link has changed.
	Serving func() bool    // An observer's reports are spaced out only once its start is over.
}

// SendTo keeps one peer told of this node's term and of the last entry that it has applied, whenever that peer is a voter. It
// does not report the log's end, which a new leader may rightly cut back. It returns when ctx ends.
func (r ProgressReports) SendTo(ctx context.Context, to rpc.Server) {
	var told rpc.Position
	var toldIncarnation [16]byte
	backoff := rpc.NewBackoff()
	for ctx.Err() == nil {
		changed := r.Changed.Next()
		img, replaced := r.Images.Watch()
		current := rpc.Position{Index: img.Index(), Term: r.Quorum.Term()}
		link := r.Links.To(to)
		wanted := link.Up && r.Quorum.IsVoter(to)
		if !wanted {
			replaced = nil // A voter has one of these goroutines for every broker, and most have nothing to do with an image.
		}

		isNews := current != told || link.Incarnation != toldIncarnation
		if !isNews || !wanted {
			select {
			case <-changed:
			case <-replaced:
			case <-ctx.Done():
			}
			continue
		}

		if !r.send(ctx, rpc.Route{Server: to, Addr: link.Addr}, current) {
			backoff.Wait(ctx, nil)
			continue
		}
		told, toldIncarnation = current, link.Incarnation
		backoff.Reset()
		if r.Serving() && !r.Quorum.IsVoter(r.Peers.Self()) {
			retry.Sleep(ctx, nil, ObserverReportSpacing)
		}
	}
}

// send reports whether the peer has taken the report.
func (r ProgressReports) send(ctx context.Context, to rpc.Route, current rpc.Position) bool {
	ctx, cancel := context.WithTimeout(ctx, rpc.AttemptTimeout)
	defer cancel()
	// Status makes it a request that every release answers at once, even one that knows no reports.
	resp, err := r.Peers.Exchange(ctx, to, &rpc.Request{Status: true, Progress: &current})
	return err == nil && resp.Retry == ""
}

// Receive takes a peer's report, unless another process is known to be that node. A duplicate must not make the original look
// like an old copy.
func (r ProgressReports) Receive(from peer.Identity, reported rpc.Position) (taken bool) {
	if member, ok := r.Quorum.Member(from.NodeID); ok {
		link := r.Links.To(member.Server)
		otherDisk := member.Server != rpc.ServerOf(from)
		otherProcess := link.Up && link.Incarnation != from.Incarnation
		if otherDisk || otherProcess {
			return false
		}
	}
	r.Quorum.NotePeerProgress(from.NodeID, peer.Progress{
		DirectoryID: from.DirectoryID, Incarnation: from.Incarnation, Term: reported.Term, Index: reported.Index,
	})
	return true
}
