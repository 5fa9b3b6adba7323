package registry

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

const (
	// entryOverhead is what a version or a setting counts against schema.registry.max.bytes, besides its record's value.
	entryOverhead = 512
	// globalScope has the settings that all contexts inherit. The scope "" has those of the default context.
	globalScope = ":.__GLOBAL:"
)

// state is the content of the topic. It is guarded by the shard's lock.
type state struct {
	subjects  map[string]*subject
	byID      map[subjects.ContextID]*definition
	byGUID    map[[16]byte][]*definition
	referrers map[versionKey]map[*version]bool
	configs   map[string]*scopeConfig // by scope, which is a subject or a context
	modes     map[string]string
	contexts  map[string]bool // It leaves out the default context.

	highestIDs map[string]int32 // It has, for each context, the highest ID that was ever given there.
	// recordedIDs is highestIDs as the NOOP record has it. An ID above it must be recorded before its last version goes.
	recordedIDs map[string]int32
	// deletedSubjects has the subjects for which the log holds a DELETE_SUBJECT record.
	deletedSubjects map[string]bool
	// spellings has the keys' bytes that need a tombstone besides the usual ones, or compaction would bring an old value back.
	spellings map[recordKey][]string

	versions         int
	bytes            int64
	revision         int64 // It rises with each change to a subject.
	settingsRevision int64 // It rises with each change to a config or a mode.
}

func newState() *state {
	return &state{
		subjects: map[string]*subject{}, byID: map[subjects.ContextID]*definition{}, byGUID: map[[16]byte][]*definition{},
		referrers: map[versionKey]map[*version]bool{}, configs: map[string]*scopeConfig{}, modes: map[string]string{},
		contexts: map[string]bool{}, highestIDs: map[string]int32{}, deletedSubjects: map[string]bool{},
		spellings: map[recordKey][]string{},
	}
}

// subject exists for as long as it has a version, even a soft-deleted one.
type subject struct {
	versions []*version // They are in ascending order.
	revision int64
}

type versionKey struct {
	subject string
	number  int32
}

func (k versionKey) recordKey() recordKey {
	return recordKey{Type: schemaRecord, Subject: k.subject, Version: k.number}
}

// version is one version of a subject. A copy may be used outside the lock, except for its definition's list of uses.
type version struct {
	versionKey
	*definition
	value     []byte // It is the record's value, which is decoded when it is needed. So a load keeps each text once.
	createdMs int64
	refersTo  []versionKey
	deleted   bool
	useIndex  int // It is the version's place in definition.uses.
}

func (v *version) decode() schemaValue { return mustDecode[schemaValue](v.value) }

func (v *version) size() int64 { return int64(len(v.value)) + entryOverhead }

// definition is a schema with its ID in one context. Only uses changes, and shape is set once.
type definition struct {
	id     subjects.ContextID
	guid   [16]byte
	format string
	uses   []*version
	// shape spares a look-up the parsing of every version that cannot match.
	shape atomic.Pointer[shape]
}

func contextOf(subject string) string {
	context, _ := subjects.Split(subject)
	return context
}

// isContext reports whether a scope is a whole context, and not one subject.
func isContext(scope string) bool {
	_, subject := subjects.Split(scope)
	return subject == ""
}

func (s *state) versionsOf(name string) []*version {
	if subject := s.subjects[name]; subject != nil {
		return subject.versions
	}
	return nil
}

func (s *state) revisionOf(name string) int64 {
	if subject := s.subjects[name]; subject != nil {
		return subject.revision
	}
	return 0
}

func findNumber(versions []*version, number int32) (int, bool) {
	return slices.BinarySearchFunc(versions, number, func(v *version, number int32) int { return cmp.Compare(v.number, number) })
}

// version returns nil if there is none. The number may be subjects.Latest.
func (s *state) version(key versionKey) *version {
	versions := s.versionsOf(key.subject)
	if key.number == subjects.Latest {
		for _, v := range slices.Backward(versions) {
			if !v.deleted {
				return v
			}
		}
	} else if i, found := findNumber(versions, key.number); found {
		return versions[i]
	}
	return nil
}

// exists reports whether a subject has a version. Soft-deleted ones count only with deleted.
func (s *state) exists(name string, deleted bool) bool {
	return s.subjects[name] != nil && (deleted || s.version(versionKey{name, subjects.Latest}) != nil)
}

// subjectsIn lists the subjects of a scope, in order. As at Confluent, the scope "" here takes in every context.
func (s *state) subjectsIn(scope string) (names []string) {
	if !isContext(scope) {
		if s.subjects[scope] != nil {
			names = append(names, scope)
		}
		return names
	}
	for name := range s.subjects {
		if scope == "" || scope == globalScope || contextOf(name) == contextOf(scope) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// namesakes returns where else to look for a subject whose name gives no context: under that name in each context.
func (s *state) namesakes(name string) (names []string) {
	if contextOf(name) != subjects.DefaultContext {
		return nil
	}
	for _, context := range slices.Sorted(maps.Keys(s.contexts)) {
		names = append(names, subjects.Join(context, name))
	}
	return names
}

// addVersion indexes v, whose key must be free. Its definition is used only if the ID is new.
func (s *state) addVersion(v *version) {
	if known := s.byID[v.id]; known != nil {
		v.definition = known
	} else {
		s.byID[v.id] = v.definition
		s.byGUID[v.guid] = append(s.byGUID[v.guid], v.definition)
	}
	v.useIndex, v.uses = len(v.uses), append(v.uses, v)

	for _, target := range v.refersTo {
		if s.referrers[target] == nil {
			s.referrers[target] = map[*version]bool{}
		}
		s.referrers[target][v] = true
	}

	owner := s.subjects[v.subject]
	if owner == nil {
		owner = new(subject)
		s.subjects[v.subject] = owner
	}
	i, _ := findNumber(owner.versions, v.number)
	owner.versions = slices.Insert(owner.versions, i, v)
	s.touch(owner)
	s.versions++
	s.bytes += v.size()
}

func (s *state) removeVersion(v *version) {
	last := len(v.uses) - 1
	v.uses[v.useIndex], v.uses[last].useIndex = v.uses[last], v.useIndex
	v.uses = slices.Delete(v.uses, last, last+1)
	if len(v.uses) == 0 {
		delete(s.byID, v.id)
		s.byGUID[v.guid] = slices.DeleteFunc(s.byGUID[v.guid], func(d *definition) bool { return d == v.definition })
		if len(s.byGUID[v.guid]) == 0 {
			delete(s.byGUID, v.guid)
		}
	}

	for _, target := range v.refersTo {
		delete(s.referrers[target], v)
		if len(s.referrers[target]) == 0 {
			delete(s.referrers, target)
		}
	}

	owner := s.subjects[v.subject]
	i, _ := findNumber(owner.versions, v.number)
	owner.versions = slices.Delete(owner.versions, i, i+1)
	if len(owner.versions) == 0 {
		delete(s.subjects, v.subject)
	}
	s.touch(owner)
	s.versions--
	s.bytes -= v.size()
}

func (s *state) touch(changed *subject) {
	s.revision++
	changed.revision = s.revision
}
