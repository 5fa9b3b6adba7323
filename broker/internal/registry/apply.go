package registry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

// apply changes the state by one record, and keeps none of its bytes. After an error, only the spellings have changed.
func (s *state) apply(r record, timestampMs int64) error {
	var key recordKey
	if err := json.Unmarshal(r.key, &key); err != nil {
		return fmt.Errorf("key: %w", err)
	}

	var err error
	switch key.Type {
	case schemaRecord:
		s.noteSpelling(key, r)
		err = s.applySchema(key, r.value, timestampMs)
	case configRecord:
		s.noteSpelling(key, r)
		err = s.applyConfig(key.Subject, r.value)
	case modeRecord:
		s.noteSpelling(key, r)
		err = s.applyMode(key.Subject, r.value)
	case contextRecord:
		s.noteSpelling(key, r)
		setMember(s.contexts, key.Context, r.value != nil && key.Context != subjects.DefaultContext)
	case deleteSubjectRecord:
		err = s.applyDeleteSubject(key.Subject, r.value)
	case clearSubjectRecord:
		s.applyClearSubject(key.Subject, r.value)
	case noopRecord:
		err = s.applyNoop(r.value)
	default:
		err = errors.New("no such type")
	}
	if err != nil {
		return fmt.Errorf("%.40q record: %w", key.Type, err)
	}
	return nil
}

func setMember(set map[string]bool, name string, member bool) {
	if member {
		set[name] = true
	} else {
		delete(set, name)
	}
}

// noteSpelling keeps track of the spellings of a key under which the log may hold a value. It is called before the record is applied.
func (s *state) noteSpelling(key recordKey, r record) {
	usual := key.spelling()
	isUsual := bytes.Equal(r.key, usual)
	switch {
	case r.value != nil && !isUsual:
		s.addSpelling(key, r.key)
	case r.value == nil:
		s.spellings[key] = slices.DeleteFunc(s.spellings[key], func(known string) bool { return known == string(r.key) })
		if len(s.spellings[key]) == 0 {
			delete(s.spellings, key)
		}
		if !isUsual && s.holds(key) {
			s.addSpelling(key, usual)
		}
	}
}

func (s *state) addSpelling(key recordKey, spelling []byte) {
	if !slices.Contains(s.spellings[key], string(spelling)) {
		s.spellings[key] = append(s.spellings[key], string(spelling))
	}
}

// holds reports whether a key has a value.
func (s *state) holds(key recordKey) bool {
	switch key.Type {
	case schemaRecord:
		return key.Version > 0 && s.version(versionKey{key.Subject, key.Version}) != nil
	case configRecord:
		return s.configs[key.Subject] != nil
	case modeRecord:
		return s.modes[key.Subject] != ""
	case deleteSubjectRecord:
		return s.deletedSubjects[key.Subject]
	}
	return s.contexts[key.Context]
}

func (s *state) applySchema(key recordKey, value []byte, timestampMs int64) error {
	if key.Version < 1 {
		return errors.New("the key has no version")
	}
	old := s.version(versionKey{key.Subject, key.Version})
	if value == nil {
		if old != nil { // Compaction may have taken the registration, and left its tombstone.
			s.removeVersion(old)
		}
		return nil
	}

	decoded, err := decodeSchemaValue(value)
	if err != nil {
		return err
	}
	v := newVersion(key, decoded)
	v.value, v.createdMs = slices.Clone(value), cmp.Or(decoded.CreatedMs, timestampMs)
	if known := s.byID[v.id]; known != nil && known.guid != v.guid && known.uses[0].decode().Text != decoded.Text {
		// Two leaders of another registry gave the same ID. It served the first, and the second must not win after a compaction.
		s.addSpelling(key, key.spelling())
		return fmt.Errorf("ID %d belongs to another schema", decoded.ID)
	}

	if old != nil {
		v.createdMs = old.createdMs
		s.removeVersion(old)
	}
	s.addVersion(v)
	s.highestIDs[v.id.Context] = max(s.highestIDs[v.id.Context], v.id.ID)
	return nil
}

func newVersion(key recordKey, value schemaValue) *version {
	v := &version{
		versionKey: versionKey{key.Subject, key.Version}, deleted: value.Deleted,
		definition: &definition{id: subjects.ContextID{Context: contextOf(key.Subject), ID: value.ID}, format: value.format()},
	}
	if len(value.MD5) == len(v.guid) {
		v.guid = [16]byte(value.MD5)
	} else {
		v.guid = value.guid()
	}
	for _, ref := range value.References {
		v.refersTo = append(v.refersTo, versionKey{subjects.Beside(key.Subject, ref.Subject), ref.Version})
	}
	return v
}

func (s *state) applyConfig(scope string, value []byte) (err error) {
	var next *scopeConfig
	if value != nil {
		next, err = decodeConfig(value)
		if err != nil {
			return err
		}
	}

	if old := s.configs[scope]; old != nil {
		s.bytes -= old.size
		delete(s.configs, scope)
	}
	if next != nil {
		s.bytes += next.size
		s.configs[scope] = next
	}
	s.settingsRevision++
	return nil
}

func (s *state) applyMode(scope string, value []byte) error {
	var decoded subjectValue
	if value != nil {
		if err := json.Unmarshal(value, &decoded); err != nil {
			return err
		}
	}

	size := int64(len(scope)) + entryOverhead
	if s.modes[scope] != "" {
		s.bytes -= size
		delete(s.modes, scope)
	}
	if decoded.Mode != "" {
		s.bytes += size
		s.modes[scope] = decoded.Mode
	}
	s.settingsRevision++
	return nil
}

func (s *state) applyDeleteSubject(name string, value []byte) error {
	var decoded subjectValue
	if value != nil {
		if err := json.Unmarshal(value, &decoded); err != nil {
			return err
		}
	}

	setMember(s.deletedSubjects, name, value != nil)
	for _, v := range s.versionsOf(name) {
		if v.number <= decoded.Version {
			v.deleted = true
			s.touch(s.subjects[name])
		}
	}
	return nil
}

// applyClearSubject removes the soft-deleted versions of a scope. Only other registries write such a record, and older ones leave the
// versions' own records in the log.
func (s *state) applyClearSubject(scope string, value []byte) {
	if value == nil {
		return
	}
	for _, name := range s.subjectsIn(scope) {
		for _, v := range slices.Backward(slices.Clone(s.versionsOf(name))) {
			if v.deleted {
				s.removeVersion(v)
				s.addSpelling(v.recordKey(), v.recordKey().spelling())
			}
		}
	}
}

func (s *state) applyNoop(value []byte) error {
	var decoded noopValue
	if value != nil {
		if err := json.Unmarshal(value, &decoded); err != nil {
			return err
		}
	}

	s.recordedIDs = decoded.HighestIDs
	for context, id := range decoded.HighestIDs {
		s.highestIDs[context] = max(s.highestIDs[context], id)
	}
	return nil
}

// tombstones returns the records that remove a key under every spelling, or none if the log has no value for it.
func (s *state) tombstones(key recordKey) (records []record) {
	if !s.holds(key) && s.spellings[key] == nil {
		return nil
	}
	usual := key.spelling()
	for _, spelling := range s.spellings[key] {
		if spelling != string(usual) {
			records = append(records, record{key: []byte(spelling)})
		}
	}
	return append(records, record{key: usual})
}

// recordIDs returns the NOOP record, unless the log has it already.
func (s *state) recordIDs() []record {
	if maps.Equal(s.highestIDs, s.recordedIDs) {
		return nil
	}
	return []record{newRecord(recordKey{Type: noopRecord}, noopValue{s.highestIDs})}
}

// repairs returns the records without which compaction would change what a log of another registry means.
func (s *state) repairs() (records []record) {
	for context, id := range s.highestIDs {
		if s.byID[subjects.ContextID{Context: context, ID: id}] == nil && id > s.recordedIDs[context] {
			records = s.recordIDs()
			break
		}
	}
	for key := range s.spellings {
		if !s.holds(key) {
			records = append(records, s.tombstones(key)...)
		}
	}
	return records
}
