package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

const (
	// maxContexts keeps the NOOP record, which has a number for each context that ever had a schema, within one batch.
	maxContexts = 1000
	// maxFreelyImportedID is the highest ID that rights on one subject can import. New IDs start above it, so a higher one could
	// leave none for the other subjects.
	maxFreelyImportedID = 1 << 30
)

// errChanged means that another call came between a registration's view and its commit.
var errChanged = errors.New("the subject has changed")

func (c *call) register() (any, error) {
	p, err := c.readProposal()
	if err != nil {
		return nil, err
	}
	return c.registerProposal(p)
}

// registerProposal ends, since each new attempt follows another call's success, and the context bounds them all.
func (c *call) registerProposal(p proposal) (any, error) {
	for {
		registered, err := c.tryToRegister(p)
		if errors.Is(err, errChanged) {
			continue
		}
		if err != nil {
			return nil, err
		}
		reply, err := c.present(*registered)
		reply.Subject = ""
		return reply, err
	}
}

// tryToRegister returns a copy of the version that the subject has for the proposal, new or not.
func (c *call) tryToRegister(given proposal) (*version, error) {
	clear(c.referred)
	view, err := c.viewSubject(c.subject)
	if err != nil {
		return nil, err
	}
	given, err = c.pinReferences(c.subject, given)
	if err != nil {
		return nil, err
	}
	if given.id == 0 && view.mode != importing {
		given.id = -1 // Some clients send 0 for none.
	}

	p, hadVersion := given, false
	if view.mode != importing {
		p, hadVersion = view.complete(given)
	}
	if p.isEmpty() {
		return nil, subjects.Errorf(subjects.InvalidSchema, "Invalid schema: the field schema is empty")
	}
	if existing, err := c.findRegistered(view, given, p); existing != nil || err != nil {
		return existing, err
	}

	value, err := c.newValue(view, p, hadVersion)
	if err != nil {
		return nil, err
	}
	return c.commit(view, value)
}

// findRegistered returns the version that makes a registration unnecessary, or nil. So a repeated call changes nothing.
func (c *call) findRegistered(view subjectView, given, completed proposal) (*version, error) {
	versions := view.shown(false)
	if given.version == subjects.Latest {
		versions = versions[max(0, len(versions)-1):]
	}
	versions = slices.DeleteFunc(versions, func(v version) bool {
		return given.version > 0 && v.number != given.version || given.id >= 0 && v.id.ID != given.id
	})

	config := view.config
	hasDefaults := cmp.Or(config.DefaultMetadata, config.OverrideMetadata) != nil ||
		cmp.Or(config.DefaultRuleSet, config.OverrideRuleSet) != nil
	if hasDefaults || given.isEmpty() || given.contract() == completed.contract() {
		return c.findMatch(view, versions, completed.content)
	}
	return c.findMatch(view, versions, given.content, completed.content)
}

// newValue checks a proposal against the mode and the earlier versions. The value's ID is negative unless it is imported.
func (c *call) newValue(view subjectView, p proposal, hadVersion bool) (value schemaValue, err error) {
	if err := c.checkModeAllows(view, p); err != nil {
		return value, err
	}
	value = schemaValue{Subject: view.name, Version: 1, ID: p.id, content: p.content, CreatedMs: c.opts.Clock.NowMs()}
	if n := len(view.versions); n > 0 {
		value.Version = view.versions[n-1].number + 1
	}
	parsed, err := c.parse(view.name, p.content)
	if err != nil {
		return value, err
	}

	if view.mode == importing {
		if p.version > 0 {
			value.Version = p.version
		}
		// An imported text stays as it is, so that its GUID does. Only a descriptor, which has no spaces, is printed.
		if parsed.Format() == schema.Protobuf && !strings.ContainsAny(strings.TrimSpace(p.Text), " ;{") {
			value.Text = parsed.Text()
		}
		return value, nil
	}

	if p.version > 0 && p.version != value.Version {
		return value, subjects.Errorf(subjects.InvalidSchema, "the next version of subject '%s' is %d, not %d",
			view.name, value.Version, p.version)
	}
	if p.version != 0 || hadVersion || p.Metadata.property(versionProperty) != "" {
		value.Metadata = p.Metadata.withVersion(value.Version)
	}
	value.Text, err = c.storedText(view.name, p.content, parsed)
	if err != nil {
		return value, err
	}
	if c.normalizes(view) {
		value.Text, value.References = parsed.Normalized(), sortedReferences(p.References)
	}
	return value, c.checkCompatible(view, p.content)
}

func (c *call) checkModeAllows(view subjectView, p proposal) error {
	var fault string
	switch {
	case view.mode == importing && p.id > maxFreelyImportedID:
		return c.require(auth.AlterConfigs, "")
	case view.mode == importing && p.id < 0:
		fault = "is in IMPORT mode, in which a schema needs its id"
	case view.mode == readWrite && p.id >= 0:
		fault = "is not in IMPORT mode, so a schema cannot be given an id"
	case view.mode != readWrite && view.mode != importing:
		fault = "is in read-only mode"
	default:
		return nil
	}
	return subjects.Errorf(subjects.NotPermitted, "%s %s", describeScope(view.name), fault)
}

func (c *call) checkCompatible(view subjectView, next content) error {
	reasons, err := c.incompatibilities(view, view.shown(false), next)
	if len(reasons) > 0 {
		return subjects.Errorf(subjects.Incompatible, "The schema is incompatible with subject '%s' at the level %s: %s",
			view.name, view.config.Level, strings.Join(reasons, "; "))
	}
	return err
}

// commit gives the value its ID and writes it, if what it was judged by still holds.
func (c *call) commit(view subjectView, value schemaValue) (*version, error) {
	key := versionKey{value.Subject, value.Version}
	added := newVersion(key.recordKey(), value)
	err := c.update(func(s *state) (records []record, err error) {
		if !view.isCurrent(s) || !c.referencesAreCurrent(s) {
			return nil, errChanged
		}
		if err := cmp.Or(c.requireOpenContext(s, added.id.Context), s.checkPlace(added), s.assignID(added, &value)); err != nil {
			return nil, err
		}
		r := newRecord(key.recordKey(), value)
		added.value, added.createdMs = r.value, value.CreatedMs
		c.summary = fmt.Sprintf("version %d with ID %d", value.Version, value.ID)

		if context := added.id.Context; context != subjects.DefaultContext && !s.contexts[context] {
			records = append(records, newRecord(contextKey(context), map[string]string{"tenant": tenant, "context": context}))
		}
		records = append(records, r)
		// As at Confluent, a schema that is registered anew leaves no soft-deleted version of itself in the subject.
		for _, v := range s.versionsOf(key.subject) {
			if v.deleted && v.id == added.id && v.number < key.number && len(s.referrers[v.versionKey]) == 0 {
				records = append(records, s.tombstones(v.recordKey())...)
			}
		}
		return records, c.checkRoom(s, r)
	})
	return added, err
}

// checkPlace refuses a version whose number is taken, whose references have gone, or whose context is one too many.
func (s *state) checkPlace(v *version) error {
	_, knownContext := s.highestIDs[v.id.Context]
	old := s.version(v.versionKey)
	switch {
	case v.number < 1:
		return subjects.Errorf(subjects.NotPermitted, "subject '%s' has used the highest version number", v.subject)
	case old != nil && (!old.deleted || old.id != v.id):
		return subjects.Errorf(subjects.NotPermitted, "version %d of subject '%s' holds another schema", v.number, v.subject)
	case !knownContext && len(s.highestIDs) >= maxContexts && v.id.Context != subjects.DefaultContext:
		return subjects.Errorf(subjects.NotPermitted, "a registry has up to %d contexts, deleted ones included", maxContexts)
	}
	for _, key := range v.refersTo {
		if target := s.version(key); target == nil || target.deleted {
			return subjects.Errorf(subjects.InvalidSchema, "the schema refers to version %d of subject %q, which is deleted",
				key.number, key.subject)
		}
	}
	return nil
}

// assignID gives a new version the ID that its schema has in the context, or else the next one. It checks an imported ID.
func (s *state) assignID(v *version, value *schemaValue) error {
	if value.ID >= 0 {
		known := s.byID[v.id]
		if known == nil {
			return nil
		}
		stored := known.uses[0].decode()
		if !stored.equal(value.content) {
			return subjects.Errorf(subjects.NotPermitted, "ID %d belongs to another schema in context '%s'", value.ID, v.id.Context)
		}
		v.guid, value.MD5 = known.guid, stored.MD5
		return nil
	}

	// The same GUID is not yet the same schema.
	for _, known := range s.byGUID[v.guid] {
		if known.id.Context == v.id.Context && known.uses[0].decode().equal(value.content) {
			v.id.ID, value.ID = known.id.ID, known.id.ID
			return nil
		}
	}
	highest := s.highestIDs[v.id.Context]
	if highest == math.MaxInt32 {
		return subjects.Errorf(subjects.NotPermitted, "context '%s' has used the highest ID", v.id.Context)
	}
	v.id.ID, value.ID = highest+1, highest+1
	return nil
}

// amendVersion registers a version's schema anew, with other metadata or rules.
func (c *call) amendVersion() (any, error) {
	var req struct {
		NewVersion    number            `json:"newVersion"`
		Metadata      *metadata         `json:"metadata"`
		RuleSet       *ruleSet          `json:"ruleSet"`
		RulesToMerge  *ruleSet          `json:"rulesToMerge"`
		RulesToRemove []string          `json:"rulesToRemove"`
		TagsToAdd     []json.RawMessage `json:"tagsToAdd"`
		TagsToRemove  []json.RawMessage `json:"tagsToRemove"`
	}
	if err := c.decodeBody(&req); err != nil {
		return nil, err
	}
	if len(req.TagsToAdd) > 0 || len(req.TagsToRemove) > 0 {
		return nil, errInlineTags()
	}
	v, err := c.findVersion(false)
	if err != nil {
		return nil, err
	}

	p := proposal{content: v.decode().content, version: max(int32(req.NewVersion), 0), id: -1}
	p.Metadata = cmp.Or(req.Metadata, p.Metadata.withVersion(0))
	p.RuleSet = cmp.Or(req.RuleSet, p.RuleSet).overlaid(req.RulesToMerge).without(req.RulesToRemove)
	if err := p.RuleSet.validate(); err != nil {
		return nil, err
	}
	c.subject = v.subject
	return c.registerProposal(p)
}
