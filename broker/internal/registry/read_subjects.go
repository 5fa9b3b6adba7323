package registry

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

// The three messages for what is not found are Confluent's, since some clients match them.
func errNoSubject(name string) error {
	return subjects.Errorf(subjects.SubjectNotFound, "Subject '%s' not found.", name)
}

func (s *state) errNoVersion(key versionKey, deleted bool) error {
	if !s.exists(key.subject, deleted) {
		return errNoSubject(key.subject)
	}
	return subjects.Errorf(subjects.VersionNotFound, "Version %d not found.", key.number)
}

func errNoSchema(id string) error {
	return subjects.Errorf(subjects.SchemaNotFound, "%s not found", strings.TrimSpace("Schema "+id))
}

// shows reports whether the parameters deleted and deletedOnly ask for something that is, or is not, soft-deleted.
func (c *call) shows(deleted bool) bool {
	if c.flag("deletedOnly") {
		return deleted
	}
	return !deleted || c.flag("deleted")
}

// prefixFilter reads the parameter subjectPrefix. A prefix without a context matches only in the default context.
func (c *call) prefixFilter(fallback string) func(subject string) bool {
	prefix := fallback
	if c.query.Has("subjectPrefix") {
		prefix = c.query.Get("subjectPrefix")
	}
	prefix, inAny := strings.CutPrefix(prefix, everyContext)
	wantedContext, wantedStart := subjects.Split(prefix)
	return func(subject string) bool {
		context, name := subjects.Split(subject)
		// A prefix may end within the name of a context, and so an empty one takes in all of them.
		return strings.HasPrefix(subject, prefix) || (inAny || context == wantedContext) && strings.HasPrefix(name, wantedStart)
	}
}

// visibleSubjects lists, in order, the subjects that are wanted and that the caller may see.
func (c *call) visibleSubjects(wanted func(s *state, name string) bool) (names []string, err error) {
	// The core is taken first, so that only a few calls at a time hold a list of every subject.
	var readErr error
	err = c.onCore(func() {
		readErr = c.read(func(s *state) error {
			for name := range s.subjects {
				if wanted(s, name) {
					names = append(names, name)
				}
			}
			return nil
		})
		names = slices.DeleteFunc(names, func(name string) bool { return !c.maySee(name) })
		slices.Sort(names)
	})
	return names, cmp.Or(err, readErr)
}

func (c *call) listSubjects() (any, error) {
	hasPrefix, showsLive, showsDeleted := c.prefixFilter(everyContext), c.shows(false), c.shows(true)
	names, err := c.visibleSubjects(func(s *state, name string) bool {
		live := s.exists(name, false)
		return hasPrefix(name) && (live && showsLive || !live && showsDeleted)
	})
	if err != nil {
		return nil, err
	}
	return page(c, names, math.MaxInt)
}

// listContexts shows all contexts to whoever may describe the cluster, and to others those in which they may see a subject.
func (c *call) listContexts() (any, error) {
	listed := map[string]bool{subjects.DefaultContext: true}
	var (
		names []string
		err   error
	)
	if c.maySee("") {
		err = c.read(func(s *state) error {
			maps.Copy(listed, s.contexts)
			return nil
		})
	} else {
		names, err = c.visibleSubjects(func(_ *state, name string) bool { return subjects.HasContext(name) })
	}
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		listed[contextOf(name)] = true
	}
	maps.DeleteFunc(listed, func(context string, _ bool) bool { return !strings.HasPrefix(context, c.query.Get("contextPrefix")) })
	return page(c, slices.Sorted(maps.Keys(listed)), math.MaxInt)
}

func (c *call) listVersions() (any, error) {
	var numbers []int32
	asNegative := c.flag("deletedAsNegative")
	err := c.read(func(s *state) error {
		if !s.exists(c.subject, c.shows(true)) {
			return errNoSubject(c.subject)
		}
		for _, v := range s.versionsOf(c.subject) {
			if asNegative && v.deleted {
				numbers = append(numbers, -v.number)
			} else if asNegative || c.shows(v.deleted) {
				numbers = append(numbers, v.number)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return page(c, numbers, math.MaxInt)
}

// findVersion returns a copy of the version in the path. If the subject gives no context and lacks it, a namesake may have it.
func (c *call) findVersion(deleted bool) (found version, err error) {
	number, err := c.versionNumber()
	if err != nil {
		return found, err
	}
	err = c.read(func(s *state) error {
		has := func(name string) bool {
			v := s.version(versionKey{name, number})
			if v == nil || v.deleted && !deleted {
				return false
			}
			found = *v
			return true
		}
		if has(c.subject) || slices.ContainsFunc(s.namesakes(c.subject), has) {
			return nil
		}
		return s.errNoVersion(versionKey{c.subject, number}, deleted)
	})
	return found, err
}

func (c *call) getVersion() (any, error) {
	v, err := c.findVersion(c.flag("deleted"))
	if err != nil {
		return nil, err
	}
	return c.present(v)
}

func (c *call) getVersionText() (any, error) {
	v, err := c.findVersion(c.flag("deleted"))
	if err != nil {
		return nil, err
	}
	reply, err := c.present(v)
	return plainText(reply.Text), err
}

func (c *call) listReferrers() (any, error) {
	v, err := c.findVersion(true)
	if err != nil {
		return nil, err
	}
	var ids []int32
	err = c.read(func(s *state) error {
		for referrer := range s.referrers[v.versionKey] {
			if c.shows(referrer.deleted) && c.maySee(referrer.subject) {
				ids = append(ids, referrer.id.ID)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(ids)
	return page(c, slices.Compact(ids), maxSchemasListed)
}

// getByMetadata returns the latest version that has all the properties in the parameters key and value.
func (c *call) getByMetadata() (any, error) {
	view, err := c.viewSubject(c.subject)
	if err != nil {
		return nil, err
	}
	keys, values := c.query["key"], c.query["value"]
	hasProperties := func(m *metadata) bool {
		for i := range min(len(keys), len(values)) {
			if m.property(keys[i]) != values[i] {
				return false
			}
		}
		return m != nil
	}

	versions := view.shown(c.flag("deleted"))
	for _, v := range slices.Backward(versions) {
		var matches bool
		if err := c.onCore(func() { matches = hasProperties(v.decode().Metadata) }); err != nil {
			return nil, err
		}
		if matches {
			return c.present(v)
		}
	}
	if len(versions) == 0 {
		return nil, errNoSubject(c.subject)
	}
	return nil, errNoSchema("")
}
