package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/pattern"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Alter serves a client's AlterMirror. It returns once every running broker shows the change.
func (m *Manager) Alter(ctx context.Context, args private.AlterMirrorArgs) (outcome private.MirrorOutcome, err error) {
	if args.Found != nil {
		return outcome, protocol.Errorf(kerr.InvalidRequest, "only brokers report what they have found on a source")
	}
	if ctx.Err() != nil {
		return outcome, protocol.Errorf(kerr.RequestTimedOut, "no answer from the controller: %v", ctx.Err())
	}

	// The request has a connection of its own, so that it shows how the source answers now.
	from := newSource(m, args.Mirror)
	defer from.close()
	switch args.Action {
	case private.MirrorCreate:
		outcome, err = m.create(ctx, from, args)
	case private.MirrorPromote:
		outcome, err = m.promote(ctx, from, args)
	case private.MirrorResync:
		outcome, err = m.resync(ctx, from, args)
	case private.MirrorFailover:
		outcome, err = m.failover(ctx, args)
	case private.MirrorDelete, private.MirrorPause, private.MirrorResume:
		outcome, err = m.decide(ctx, args)
	default:
		err = protocol.Errorf(kerr.InvalidRequest, "%.40q is not an action on a mirror", args.Action)
	}
	if err == nil && !args.DryRun {
		m.Controller.Announce(ctx, m.Images.Current().Index())
	}
	return outcome, err
}

// AlterForPeer serves another broker's AlterMirror, which is about the group offsets of topics that are being promoted.
func (m *Manager) AlterForPeer(ctx context.Context, args private.AlterMirrorArgs) (none private.MirrorOutcome, err error) {
	if args.Action == private.MirrorRaiseOffsets {
		return m.raiseOffsets(ctx, args)
	}
	r := m.runner(args.Mirror)
	if args.Action != private.MirrorCopyOffsets || len(args.Topics) == 0 || r == nil {
		return none, protocol.Errorf(kerr.InvalidRequest, "broker %d copies no offsets for the mirror %.200q", m.NodeID, args.Mirror)
	}
	found, coordinated := r.copyOffsets(ctx, args.Topics)
	if len(found.problems) > 0 {
		return none, refusal(errors.New(summarize(found.problems)))
	}
	return private.MirrorOutcome{Notes: found.notes, Coordinated: coordinated}, nil
}

// refusal gives a cause that lies with the source a code that clients do not retry. A code in the cause is the source's, and not ours.
func refusal(cause error) error { return protocol.Errorf(kerr.PolicyViolation, "%s", cause.Error()) }

// summarize joins the first few of some reasons.
func summarize(reasons []string) string {
	const shown = 3
	if len(reasons) > shown {
		return fmt.Sprintf("%s; and %d more", strings.Join(reasons[:shown], "; "), len(reasons)-shown)
	}
	return strings.Join(reasons, "; ")
}

// create makes sure that the source can be copied, so that a wrong address or password fails at once. It returns after the first sync.
func (m *Manager) create(ctx context.Context, from *source, args private.AlterMirrorArgs) (outcome private.MirrorOutcome, err error) {
	if err := m.checkNewMirror(from, args); err != nil {
		return outcome, err
	}
	view, err := from.look(ctx, &image.Mirror{Source: args.Source}, []string{})
	if err != nil {
		return outcome, refusal(err)
	}
	if view.clusterID == m.Images.Current().ClusterID() {
		return outcome, protocol.Errorf(kerr.InvalidRequest, "the source has this cluster's ID, and a cluster cannot mirror itself")
	}
	if args.ACLs {
		if _, err := readACLs(ctx, from, view.client); err != nil {
			return outcome, refusal(fmt.Errorf("cannot read the source's ACLs: %w", err))
		}
	}

	args.Found = &private.MirrorFindings{ClusterID: view.clusterID}
	if _, err := m.decide(ctx, args); err != nil || args.DryRun {
		return outcome, err
	}
	found := m.followSource(ctx, from, nil)
	outcome.Topics = namesOf(m.Images.Current().MirroredTopics(args.Mirror))
	outcome.Notes = slices.Concat(found.problems, found.notes)
	return outcome, nil
}

func (m *Manager) checkNewMirror(from *source, args private.AlterMirrorArgs) error {
	if err := controller.CheckNewMirror(m.Images.Current(), args); err != nil {
		return err
	}
	for _, text := range []string{args.TopicPattern, args.GroupPattern} {
		if _, err := pattern.Compile(text); err != nil {
			return err
		}
	}
	if args.ACLs && !m.EnforcesACLs {
		return protocol.Errorf(kerr.SecurityDisabled, "this cluster has no authorizer, so copied ACLs would protect nothing")
	}

	_, hasFile, err := from.readFile()
	switch {
	case err != nil:
		return refusal(err)
	case hasFile && args.Source != "":
		return protocol.Errorf(kerr.InvalidRequest, "%s names the source of this mirror, so the request must not", from.path())
	}
	return nil
}

func namesOf(topics []*image.Topic) []string {
	names := make([]string, len(topics))
	for i, t := range topics {
		names[i] = t.Name
	}
	return names
}

// targets returns the mirror that a request names, and the topics that it would change, sorted by name.
func (m *Manager) targets(args private.AlterMirrorArgs) (*image.Mirror, []*image.Topic, error) {
	img := m.Images.Current()
	mirror, err := controller.FindMirror(img, args.Mirror)
	if err != nil {
		return nil, nil, err
	}
	topics, err := controller.MirrorTargets(img, args)
	return mirror, topics, err
}

// resync reads from the source all that the new copies need, so that nothing is deleted that cannot be copied again.
func (m *Manager) resync(ctx context.Context, from *source, args private.AlterMirrorArgs) (none private.MirrorOutcome, err error) {
	mirror, topics, err := m.targets(args)
	if err != nil {
		return none, err
	}
	s := topicSync{m: m, source: from, img: image.Empty(), mirror: mirror}
	names := namesOf(topics)
	s.view, err = from.look(ctx, mirror, names)
	if err != nil {
		return none, refusal(err)
	}
	if s.view.clusterID == m.Images.Current().ClusterID() {
		return none, protocol.Errorf(kerr.InvalidRequest, "the source has this cluster's ID, and a cluster cannot mirror itself")
	}
	isMissing := func(name string) bool { return s.view.topics[name] == nil || s.view.topics[name].ErrorCode != 0 }
	if i := slices.IndexFunc(names, isMissing); i >= 0 {
		return none, refusal(fmt.Errorf("the source has no topic %s that the mirror may read; failover keeps the copy here", names[i]))
	}
	overrides, err := s.readSettings(ctx, names)
	if err != nil {
		return none, refusal(err)
	}

	args.Found = &private.MirrorFindings{ClusterID: s.view.clusterID}
	for _, name := range names {
		if overrides[name] == nil {
			return none, refusal(fmt.Errorf("cannot copy %s again: %s", name, summarize(append(s.problems, s.notes...))))
		}
		args.Found.Topics = append(args.Found.Topics, sourceTopic(s.view.topics[name], overrides[name]))
	}
	return m.decide(ctx, args)
}
