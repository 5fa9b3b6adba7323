package registry

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

// checkUnreferenced refuses to delete a version that another refers to, of those that count.
func (s *state) checkUnreferenced(v *version, counts func(referrer *version) bool) error {
	for referrer := range s.referrers[v.versionKey] {
		if counts(referrer) {
			return subjects.Errorf(subjects.ReferenceExists,
				"Other schemas refer to version %d of subject '%s'; its referencedby lists them.", v.number, v.subject)
		}
	}
	return nil
}

// forgetSubject returns the tombstones that follow those of a subject's last version.
func (s *state) forgetSubject(name string) (records []record) {
	for _, kind := range []string{deleteSubjectRecord, configRecord, modeRecord} {
		records = append(records, s.tombstones(recordKey{Type: kind, Subject: name})...)
	}
	return records
}

func (c *call) deleteVersion() (any, error) {
	number, err := c.versionNumber()
	if err != nil {
		return nil, err
	}
	permanent := c.flag("permanent")
	err = c.update(func(s *state) ([]record, error) {
		v := s.version(versionKey{c.subject, number})
		switch {
		case v == nil:
			return nil, s.errNoVersion(versionKey{c.subject, number}, true)
		case v.deleted && !permanent:
			return nil, subjects.Errorf(subjects.VersionSoftDeleted,
				"Version %d of subject '%s' is soft-deleted; add permanent=true to delete it for good.", v.number, c.subject)
		case !v.deleted && permanent:
			return nil, subjects.Errorf(subjects.VersionNotSoftDeleted,
				"Version %d of subject '%s' must be soft-deleted before it is deleted for good.", v.number, c.subject)
		}
		number, c.summary = v.number, fmt.Sprintf("version %d with ID %d, permanent=%t", v.number, v.id.ID, permanent)
		if err := s.checkWritable(c.subject); err != nil {
			return nil, err
		}
		if err := s.checkUnreferenced(v, func(referrer *version) bool { return permanent || !referrer.deleted }); err != nil {
			return nil, err
		}

		if !permanent {
			return []record{softDeletion(v)}, nil
		}
		records := append(s.recordIDs(), s.tombstones(v.recordKey())...)
		if len(s.versionsOf(c.subject)) == 1 {
			records = append(records, s.forgetSubject(c.subject)...)
		}
		return records, nil
	})
	return number, err
}

// softDeletion is the version's record once more. It states the time of the registration, which compaction would otherwise take.
func softDeletion(v *version) record {
	changes := fields{"deleted": encodeJSON(true), "ts": encodeJSON(v.createdMs)}
	return newRecord(v.recordKey(), overlaidMap(mustDecode[fields](v.value), changes))
}

func (c *call) deleteSubject() (any, error) {
	permanent := c.flag("permanent")
	var numbers []int32
	err := c.update(func(s *state) (records []record, err error) {
		if err := s.checkSubjectDeletion(c.subject, permanent); err != nil {
			return nil, err
		}
		versions := s.versionsOf(c.subject)
		for _, v := range versions {
			if permanent || !v.deleted {
				numbers = append(numbers, v.number)
			}
		}
		c.summary = fmt.Sprintf("%d versions, permanent=%t", len(numbers), permanent)

		if !permanent {
			// The record replaces an earlier one of its kind, so it covers the versions that are deleted already too.
			value := subjectValue{Subject: c.subject, Version: versions[len(versions)-1].number}
			return []record{newRecord(recordKey{Type: deleteSubjectRecord, Subject: c.subject}, value)}, nil
		}
		records = s.recordIDs()
		for _, v := range slices.Backward(versions) {
			records = append(records, s.tombstones(v.recordKey())...)
		}
		return append(records, s.forgetSubject(c.subject)...), nil
	})
	return numbers, err
}

func (s *state) checkSubjectDeletion(name string, permanent bool) error {
	switch live := s.exists(name, false); {
	case !s.exists(name, true):
		return errNoSubject(name)
	case !live && !permanent:
		return subjects.Errorf(subjects.SubjectSoftDeleted, "Subject '%s' is soft-deleted; add permanent=true to delete it for good.", name)
	case live && permanent:
		return subjects.Errorf(subjects.SubjectNotSoftDeleted, "Subject '%s' must be soft-deleted before it is deleted for good.", name)
	}
	outlives := func(referrer *version) bool { return referrer.subject != name && (permanent || !referrer.deleted) }
	for _, v := range s.versionsOf(name) {
		if err := s.checkUnreferenced(v, outlives); err != nil {
			return err
		}
	}
	return s.checkWritable(name)
}

func contextKey(context string) recordKey {
	return recordKey{Type: contextRecord, Tenant: tenant, Context: context}
}

// deleteContext leaves the context's highest ID, so that a context of the same name never repeats one.
func (c *call) deleteContext() (any, error) {
	if !isContext(c.subject) { // The path was /contexts/A/contexts/B, and the right that was checked is that of a topic.
		return nil, subjects.Errorf(subjects.InvalidSubject, "%.100q is not a context", c.subject)
	}
	return nil, c.update(func(s *state) ([]record, error) {
		if len(s.subjectsIn(c.subject)) > 0 {
			return nil, subjects.Errorf(subjects.ContextNotEmpty, "Context '%s' still has subjects.", contextOf(c.subject))
		}
		return s.tombstones(contextKey(contextOf(c.subject))), nil
	})
}
