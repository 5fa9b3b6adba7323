package controller

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// This file has what an operator can do to a mirror, and mirror_follow.go what the brokers that run it can.

const (
	maxMirrors = 64
	// maxMirrorText bounds a mirror's addresses and each of its patterns.
	maxMirrorText = 32767
	// maxMirrorName leaves room for the ending of the file that is named after the mirror.
	maxMirrorName = 200
)

// alterMirror decides AlterMirror. The broker that forwards it has already asked the source whatever the action needs.
func (a admin) alterMirror(req *private.AlterMirror) kmsg.Response {
	resp := req.ResponseKind().(*private.Response[private.AlterMirrorArgs, private.MirrorOutcome])
	args := req.Args
	if args.Found == nil {
		args.Found = new(private.MirrorFindings)
	}
	resp.ErrorCode, resp.ErrorMessage = Outcome(a.decideMirror(args, &resp.Result))
	return resp
}

// decideMirror adds no record if it fails.
func (a admin) decideMirror(args private.AlterMirrorArgs, outcome *private.MirrorOutcome) error {
	if args.Action == private.MirrorCreate {
		return a.createMirror(args)
	}
	mirror, err := FindMirror(a.img, args.Mirror)
	if err != nil {
		return err
	}

	switch args.Action {
	case private.MirrorDelete:
		return a.deleteMirror(mirror)
	case private.MirrorFollow:
		outcome.Notes = a.followSource(mirror, args.Found)
		return nil
	case private.MirrorReport:
		a.takeReports(args.Found.Partitions)
		return nil
	}

	topics, err := MirrorTargets(a.img, args)
	if err != nil {
		return err
	}
	for _, t := range topics {
		outcome.Topics = append(outcome.Topics, t.Name)
	}
	if args.Action == private.MirrorResync {
		return a.resyncTopics(mirror, topics, args.Found)
	}
	if args.Action == private.MirrorPromote {
		if err := checkUnchanged(topics, args.Found); err != nil {
			return err
		}
	}
	a.changeMirrorState(mirror, topics, args)
	return nil
}

// FindMirror fails with the error for a client if there is no such mirror.
func FindMirror(img *image.Image, name string) (*image.Mirror, error) {
	if mirror := img.Mirror(name); mirror != nil {
		return mirror, nil
	}
	return nil, protocol.Errorf(kerr.ResourceNotFound, "there is no mirror %.200q", name)
}

// CheckNewMirror judges all that can be judged without asking the source. The name becomes part of a file's name, so this check
// is also what keeps a client from reaching outside mirror.sources.dir.
func CheckNewMirror(img *image.Image, args private.AlterMirrorArgs) error {
	if err := img.FormatLevel().Require(format.Mirrors, "a mirror"); err != nil {
		return protocol.Errorf(kerr.UnsupportedVersion, "%v", err)
	}
	name := args.Mirror
	switch {
	case name == "" || name[0] == '.' || len(name) > maxMirrorName || strings.ContainsFunc(name, illegalInTopicName):
		return invalidRequest("a mirror's name has 1 to %d ASCII letters, digits, '.', '_' and '-', and no '.' in front", maxMirrorName)
	case img.Mirror(name) != nil:
		return protocol.Errorf(kerr.DuplicateResource, "the mirror %q already exists", name)
	case len(img.Mirrors()) >= maxMirrors:
		return protocol.Errorf(kerr.PolicyViolation, "the cluster has %d mirrors, which is the limit", maxMirrors)
	case args.TopicPattern == "":
		return invalidRequest("a mirror needs a pattern for its topics")
	case max(len(args.Source), len(args.TopicPattern), len(args.GroupPattern)) > maxMirrorText:
		return invalidRequest("a mirror's source and patterns may have %d bytes each", maxMirrorText)
	}
	return nil
}

func (a admin) createMirror(args private.AlterMirrorArgs) error {
	if err := CheckNewMirror(a.img, args); err != nil {
		return err
	}
	a.add(&image.MirrorRecord{Mirror: image.Mirror{
		Name: args.Mirror, Source: args.Source, ClusterID: args.Found.ClusterID,
		Topics: args.TopicPattern, Groups: args.GroupPattern, ACLs: args.ACLs,
	}})
	return nil
}

// deleteMirror keeps the mirror's topics and ACLs, which are like any others from then on.
func (a admin) deleteMirror(mirror *image.Mirror) error {
	topics := a.img.MirroredTopics(mirror.Name)
	if i := slices.IndexFunc(topics, (*image.Topic).Mirrored); i >= 0 {
		return protocol.Errorf(kerr.PolicyViolation,
			"the topic %s is not promoted; promote or fail over the mirror first, or pause it and delete its topics", topics[i].Name)
	}

	records := []image.Record{&image.MirrorRecord{Mirror: image.Mirror{Name: mirror.Name}, Removed: true}}
	for _, t := range topics {
		record := &image.TopicMirrorRecord{TopicID: t.ID, TopicMirror: *t.Mirror}
		record.Mirror = ""
		records = append(records, record)
	}
	for acl := range a.img.MirroredACLs(mirror.Name) {
		records = append(records, &image.MirroredACLRecord{ACL: acl})
	}
	a.add(records...)
	return nil
}

// mirrorRule says what an action does with a topic in each state. It refuses one whose state is in neither list.
type mirrorRule struct {
	appliesTo, passesOver []image.MirrorState
}

func mirrorRuleOf(action string, named bool) (rule mirrorRule, known bool) {
	type states = []image.MirrorState
	copies := states{image.Mirroring, image.MirrorPaused, image.MirrorFailed}
	done := states{image.Promoting, image.Promoted}
	all := slices.Concat(copies, done)
	switch {
	case action == private.MirrorPromote:
		return mirrorRule{states{image.Mirroring}, done}, true
	case action == private.MirrorFailover:
		return mirrorRule{copies, done}, true
	case action == private.MirrorResync && named:
		return mirrorRule{copies, nil}, true
	case action == private.MirrorResync:
		return mirrorRule{states{image.MirrorFailed}, all}, true
	case action == private.MirrorPause && named:
		return mirrorRule{states{image.Mirroring}, states{image.MirrorPaused}}, true
	case action == private.MirrorPause:
		return mirrorRule{states{image.Mirroring}, all}, true
	case action == private.MirrorResume && named:
		return mirrorRule{states{image.MirrorPaused}, states{image.Mirroring}}, true
	case action == private.MirrorResume:
		return mirrorRule{states{image.MirrorPaused}, all}, true
	}
	return mirrorRule{}, false
}

// MirrorTargets returns the topics whose state an action would change, or why it is refused.
func MirrorTargets(img *image.Image, args private.AlterMirrorArgs) ([]*image.Topic, error) {
	rule, known := mirrorRuleOf(args.Action, len(args.Topics) > 0)
	if !known {
		return nil, invalidRequest("%.40q is not an action on a mirror", args.Action)
	}

	var candidates []*image.Topic
	if len(args.Topics) == 0 {
		candidates = img.MirroredTopics(args.Mirror)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(args.Topics))) {
		t := img.Topic(name)
		if t == nil || t.Mirror == nil || t.Mirror.Mirror != args.Mirror {
			return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "the mirror %s has no topic %.249q", args.Mirror, name)
		}
		candidates = append(candidates, t)
	}

	var targets []*image.Topic
	for _, t := range candidates {
		switch state := t.Mirror.State; {
		case slices.Contains(rule.appliesTo, state):
			targets = append(targets, t)
		case !slices.Contains(rule.passesOver, state):
			return nil, protocol.Errorf(kerr.PolicyViolation, "cannot %s the topic %s: %s", args.Action, t.Name, adviceFor(t.Mirror))
		}
	}
	return targets, nil
}

func adviceFor(m *image.TopicMirror) string {
	switch m.State {
	case image.MirrorPaused:
		return "it is paused, so resume it first"
	case image.MirrorFailed:
		return "it has failed with " + m.Failure + "; failover keeps its records, and resync copies it again"
	default:
		return "it is " + m.State.String()
	}
}

// checkUnchanged refuses to promote a topic, or a partition, that the broker has not compared with the source.
func checkUnchanged(topics []*image.Topic, found *private.MirrorFindings) error {
	compared := sourceTopicsByName(found)
	for _, t := range topics {
		source := compared[t.Name]
		if source.ID != t.Mirror.SourceID || len(source.LeaderEpochs) != len(t.Partitions) {
			return protocol.Errorf(kerr.PolicyViolation, "the topic %s changed while the promotion was being checked; try again", t.Name)
		}
	}
	return nil
}

func sourceTopicsByName(found *private.MirrorFindings) map[string]private.SourceTopic {
	byName := make(map[string]private.SourceTopic, len(found.Topics))
	for _, t := range found.Topics {
		byName[t.Name] = t
	}
	return byName
}

// changeMirrorState pauses, resumes or promotes topics. If the request named none, it does the same to the mirror itself.
func (a admin) changeMirrorState(mirror *image.Mirror, topics []*image.Topic, args private.AlterMirrorArgs) {
	next, state := *mirror, image.Promoting
	switch args.Action {
	case private.MirrorPause:
		next.Paused, state = true, image.MirrorPaused
	case private.MirrorResume:
		next.Paused, state = false, image.Mirroring
	default:
		next.Ended = true
	}
	if len(args.Topics) == 0 && next != *mirror {
		a.add(&image.MirrorRecord{Mirror: next})
	}

	for _, t := range topics {
		record := &image.TopicMirrorRecord{TopicID: t.ID, TopicMirror: *t.Mirror}
		record.State = state
		a.add(record)
		if state != image.Promoting {
			continue
		}
		// The new epoch fences a leader that is still copying, and is the first that the topic's own batches carry.
		for p := range a.partitionsOf(t) {
			a.update(p, func(c *partitionChange) { c.bumpLeaderEpoch = true })
		}
	}
}

// resyncTopics replaces topics with empty copies of what the source has now, in one change, so that no client can take a name in
// between. They keep the settings that are not copied, and their replication factor.
func (a admin) resyncTopics(mirror *image.Mirror, topics []*image.Topic, found *private.MirrorFindings) error {
	// The work is done on a decision of its own, so that nothing is deleted if a later topic cannot be created.
	trial := a
	trial.decision = newDecision(a.img)
	next := *mirror
	next.ClusterID = found.ClusterID
	trial.add(&image.MirrorRecord{Mirror: next})

	sources := sourceTopicsByName(found)
	for _, t := range topics {
		source, exists := sources[t.Name]
		if !exists {
			return protocol.Errorf(kerr.UnknownTopicOrPartition, "the source has no topic %s to copy again", t.Name)
		}
		trial.add(&image.RemoveTopicRecord{ID: t.ID})
		factor := int16(len(t.Partitions[0].Replicas) - len(t.Partitions[0].Removing))
		if t.Growing {
			factor = -1
		}
		if err := trial.createMirroredTopic(&next, source, t.Configs, factor); err != nil {
			return err
		}
	}
	a.records = append(a.records, trial.records...)
	return nil
}

// checkMirroredSettings refuses a client's change to the settings that a mirror decides. The topic may be nil.
func checkMirroredSettings(t *image.Topic, configs map[string]string) error {
	if !t.Mirrored() {
		return nil
	}
	for _, name := range config.FixedWhileMirrored() {
		before, wasSet := t.Configs[name]
		after, isSet := configs[name]
		if before != after || wasSet != isSet {
			return protocol.Errorf(kerr.PolicyViolation,
				"%s cannot be changed while the mirror %s copies %s; change it on the source, or after promotion",
				name, t.Mirror.Mirror, t.Name)
		}
	}
	return nil
}

// withMirroredSettings returns configs with the copied settings replaced by overrides.
func withMirroredSettings(configs, overrides map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, configs)
	delete(merged, config.AdoptionMark) // The source says what the retention is.
	for _, name := range config.MirroredSettings() {
		delete(merged, name)
		if value, isSet := overrides[name]; isSet {
			merged[name] = value
		}
	}
	return merged
}
