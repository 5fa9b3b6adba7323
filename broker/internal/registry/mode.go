package registry

import (
	"cmp"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

const (
	readWrite = "READWRITE"
	readOnly  = "READONLY"
	// readOnlyOverride on a context wins over the modes of its subjects.
	readOnlyOverride = "READONLY_OVERRIDE"
	importing        = "IMPORT"
)

type modeReply struct {
	Mode string `json:"mode,omitzero"`
}

func (s *state) modeInForce(scope string) (mode string) {
	for _, name := range scopesOf(scope) {
		if mode == "" || s.modes[name] == readOnlyOverride {
			mode = s.modes[name]
		}
	}
	return cmp.Or(mode, readWrite)
}

// ownMode returns "" for a scope that has no mode of its own. The two outermost scopes always have one.
func (s *state) ownMode(scope string) string {
	if scope == "" || scope == globalScope {
		return cmp.Or(s.modes[scope], s.modeInForce(scope))
	}
	return s.modes[scope]
}

// checkWritable refuses a delete or a change of config in a scope that is read-only.
func (s *state) checkWritable(scope string) error {
	if mode := s.modeInForce(scope); mode == readOnly || mode == readOnlyOverride {
		return subjects.Errorf(subjects.NotPermitted, "%s is in read-only mode", describeScope(scope))
	}
	return nil
}

func describeScope(scope string) string {
	switch {
	case scope == "":
		return "The registry"
	case isContext(scope):
		return "Context '" + contextOf(scope) + "'"
	}
	return "Subject '" + scope + "'"
}

func (c *call) getMode() (any, error) {
	if err := c.requireToReadSettings(c.subject); err != nil {
		return nil, err
	}
	var reply modeReply
	err := c.read(func(s *state) error {
		reply.Mode = s.ownMode(c.subject)
		if c.flag("defaultToGlobal") {
			reply.Mode = s.modeInForce(c.subject)
		}
		if reply.Mode == "" {
			return subjects.Errorf(subjects.ModeNotSet, "Subject '%s' has no mode of its own.", c.subject)
		}
		return nil
	})
	return reply, err
}

// setMode takes a null for the mode to mean that the scope inherits its mode again.
func (c *call) setMode() (any, error) {
	var (
		given fields
		asked modeReply
	)
	if err := cmp.Or(c.decodeBody(&given), c.decodeBody(&asked)); err != nil {
		return nil, err
	}
	key := recordKey{Type: modeRecord, Subject: c.subject}
	if string(given["mode"]) == "null" {
		c.summary = "mode=null"
		return modeReply{}, c.update(func(s *state) ([]record, error) { return s.tombstones(key), nil })
	}
	asked.Mode = strings.ToUpper(strings.TrimSpace(asked.Mode))
	if !slices.Contains([]string{readWrite, readOnly, readOnlyOverride, importing}, asked.Mode) {
		return nil, subjects.Errorf(subjects.InvalidMode, "the mode must be READWRITE, READONLY, READONLY_OVERRIDE or IMPORT")
	}

	c.summary = "mode=" + asked.Mode
	return asked, c.update(func(s *state) (records []record, err error) {
		if asked.Mode == importing && s.modeInForce(c.subject) != importing && !c.flag("force") {
			records, err = c.clearForImport(s)
		}
		r := newRecord(key, subjectValue{Subject: c.subject, Mode: asked.Mode})
		if err == nil && !s.holds(key) && c.subject != "" {
			err = c.checkRoom(s, r)
		}
		return append(records, r), err
	})
}

// clearForImport refuses a scope that has schemas, and removes those that are soft-deleted, so that their IDs can be imported.
func (c *call) clearForImport(s *state) (records []record, err error) {
	names := s.subjectsIn(c.subject)
	if slices.ContainsFunc(names, func(name string) bool { return s.exists(name, false) }) {
		return nil, subjects.Errorf(subjects.NotPermitted, "%s has schemas; to import beside them, add force=true",
			describeScope(c.subject))
	}
	for _, name := range names {
		if err := c.require(auth.Delete, name); err != nil {
			return nil, err
		}
		for _, v := range slices.Backward(s.versionsOf(name)) {
			if err := s.checkUnreferenced(v, func(*version) bool { return true }); err != nil {
				return nil, err
			}
			records = append(records, s.tombstones(v.recordKey())...)
		}
		records = append(records, s.tombstones(recordKey{Type: deleteSubjectRecord, Subject: name})...)
	}
	return append(s.recordIDs(), records...), nil
}

// deleteMode with recursive=true on a context also deletes the modes of its subjects.
func (c *call) deleteMode() (any, error) {
	var old modeReply
	err := c.update(func(s *state) ([]record, error) {
		old.Mode = s.ownMode(c.subject)
		if old.Mode == "" && !c.flag("recursive") {
			return nil, errNoSubject(c.subject)
		}
		records := s.tombstones(recordKey{Type: modeRecord, Subject: c.subject})
		if !c.flag("recursive") || !isContext(c.subject) {
			return records, nil
		}
		for scope := range s.modes {
			if scope != c.subject && contextOf(scope) == contextOf(c.subject) {
				if err := c.require(auth.AlterConfigs, scope); err != nil {
					return nil, err
				}
				records = append(records, s.tombstones(recordKey{Type: modeRecord, Subject: scope})...)
			}
		}
		return records, nil
	})
	return old, err
}
