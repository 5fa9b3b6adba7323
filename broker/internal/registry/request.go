package registry

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// maxReferenceNameBytes is far above any import path or URL.
const maxReferenceNameBytes = 1024

// proposal is a schema that a client wants to register, look up or check.
type proposal struct {
	content
	// version is 0 for any, subjects.Latest for one that must be the latest, or else the number that it must have.
	version int32
	// id is negative unless the client gives one, as it must in IMPORT mode.
	id int32
}

// number is an integer that may be given in quotes, as Confluent allows.
type number int32

func (n *number) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(bytes.Trim(data, `"`), (*int32)(n))
}

type schemaRequest struct {
	Format     string `json:"schemaType"`
	Text       string `json:"schema"`
	Version    number `json:"version"`
	ID         number `json:"id"`
	References []struct {
		Name    string `json:"name"`
		Subject string `json:"subject"`
		Version number `json:"version"`
	} `json:"references"`
	Metadata *metadata `json:"metadata"`
	RuleSet  *ruleSet  `json:"ruleSet"`

	TagsToAdd     []json.RawMessage `json:"schemaTagsToAdd"`
	TagsToRemove  []json.RawMessage `json:"schemaTagsToRemove"`
	PropagateTags bool              `json:"propagateSchemaTags"`
}

func errInlineTags() error {
	return subjects.Errorf(subjects.NotPermitted, "the registry neither edits nor searches tags within a schema's text; "+
		"write them there yourself, or use metadata.tags")
}

// readProposal reads the request's body, and checks the caller's right to each reference.
func (c *call) readProposal() (p proposal, err error) {
	req := schemaRequest{ID: -1}
	if err := c.decodeBody(&req); err != nil {
		return p, err
	}
	format, err := schema.ParseFormat(req.Format)
	switch {
	case err != nil:
		return p, subjects.Errorf(subjects.InvalidSchema, "Invalid schema: %v", err)
	case len(req.TagsToAdd) > 0 || len(req.TagsToRemove) > 0 || req.PropagateTags:
		return p, errInlineTags()
	case len(req.References) > schema.MaxReferences:
		return p, subjects.Errorf(subjects.TooLarge, "a schema may refer to up to %d others", schema.MaxReferences)
	case int32(req.Version) < subjects.Latest:
		return p, subjects.Errorf(subjects.InvalidVersion, "%d is not a version", req.Version)
	}

	p = proposal{content{Metadata: req.Metadata, RuleSet: req.RuleSet, Text: req.Text}, int32(req.Version), int32(req.ID)}
	if format != schema.Avro {
		p.Format = string(format)
	}
	for _, ref := range req.References {
		if ref.Name == "" || len(ref.Name) > maxReferenceNameBytes || checkName(ref.Subject, false) != nil || ref.Version == 0 {
			return p, subjects.Errorf(subjects.InvalidSchema, "the reference %.100q needs a name, a valid subject and a version", ref.Name)
		}
		if err := c.require(auth.Describe, ref.Subject); err != nil {
			return p, err
		}
		p.References = append(p.References, subjects.Reference{Name: ref.Name, Subject: ref.Subject, Version: int32(ref.Version)})
	}
	return p, req.RuleSet.validate()
}

func (p proposal) isEmpty() bool { return strings.TrimSpace(p.Text) == "" }

// subjectView is a subject as it was at one moment, for work outside the lock.
type subjectView struct {
	name     string
	versions []version
	config   *scopeConfig
	mode     string

	// These tell whether the view is still true.
	state                      *state
	revision, settingsRevision int64
}

func (c *call) viewSubject(name string) (view subjectView, err error) {
	err = c.read(func(s *state) error {
		view = subjectView{
			name: name, config: s.configInForce(name), mode: s.modeInForce(name),
			state: s, revision: s.revisionOf(name), settingsRevision: s.settingsRevision,
		}
		for _, v := range s.versionsOf(name) {
			view.versions = append(view.versions, *v)
		}
		return nil
	})
	return view, err
}

// isCurrent reports whether nothing that the view holds has changed. A registry without a topic has a new, empty state each time.
func (view subjectView) isCurrent(s *state) bool {
	sameState := s == view.state || view.revision == 0 && view.settingsRevision == 0
	return sameState && s.revisionOf(view.name) == view.revision && s.settingsRevision == view.settingsRevision
}

// shown returns the versions that are not soft-deleted, or with deleted all of them.
func (view subjectView) shown(deleted bool) []version {
	return slices.DeleteFunc(slices.Clone(view.versions), func(v version) bool { return v.deleted && !deleted })
}

// complete fills in what a proposal leaves out from the latest version, and applies the config's defaults and overrides. The result
// inherits no version property, and hadVersion reports whether there was one.
func (view subjectView) complete(p proposal) (_ proposal, hadVersion bool) {
	if live := view.shown(false); len(live) > 0 {
		latest := live[len(live)-1].decode()
		if p.isEmpty() {
			p.Format, p.References, p.Text = latest.Format, latest.References, latest.Text
		}
		if p.Metadata == nil {
			p.Metadata, hadVersion = latest.Metadata.withVersion(0), latest.Metadata.property(versionProperty) != ""
		}
		if p.RuleSet == nil {
			p.RuleSet = latest.RuleSet
		}
	}
	p.Metadata = view.config.DefaultMetadata.overlaid(p.Metadata).overlaid(view.config.OverrideMetadata)
	p.RuleSet = view.config.DefaultRuleSet.overlaid(p.RuleSet).overlaid(view.config.OverrideRuleSet)
	return p, hadVersion
}

// pinReferences replaces each reference to a latest version by its number.
func (c *call) pinReferences(subject string, p proposal) (proposal, error) {
	p.References = slices.Clone(p.References)
	for i, ref := range p.References {
		if ref.Version != subjects.Latest {
			continue
		}
		target, err := c.copyVersion(versionKey{subjects.Beside(subject, ref.Subject), ref.Version})
		if subjects.HasCode(err, subjects.SubjectNotFound, subjects.VersionNotFound) {
			return p, subjects.Errorf(subjects.InvalidSchema, "the schema refers to subject %q, which does not exist", ref.Subject)
		}
		if err != nil {
			return p, err
		}
		p.References[i].Version = target.number
	}
	return p, nil
}
