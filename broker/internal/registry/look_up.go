package registry

import (
	"cmp"
	"crypto/md5"
	"slices"
	"strconv"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// shape has digests of a schema, which rule out most versions in a look-up.
type shape struct {
	// These two are zero for a text that cannot be parsed. The second is of the text with its references written out.
	normalized, resolved [16]byte
	contract             [16]byte
}

func newShape(of content, parsed *schema.Schema) shape {
	return shape{md5.Sum([]byte(parsed.Normalized())), md5.Sum([]byte(parsed.Resolved())), of.contract()}
}

// lookUp finds a schema in a subject. If the subject gives no context and lacks it, a namesake may have it.
func (c *call) lookUp() (any, error) {
	p, err := c.readProposal()
	if err != nil {
		return nil, err
	}
	var (
		names  []string
		exists bool
	)
	err = c.read(func(s *state) error {
		exists = s.exists(c.subject, c.flag("deleted"))
		names = slices.DeleteFunc(s.namesakes(c.subject), func(name string) bool { return !s.exists(name, true) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	if exists {
		names = slices.Insert(names, 0, c.subject)
	}

	for _, name := range names {
		found, err := c.lookUpIn(name, p)
		if found != nil {
			return c.present(*found)
		}
		// The references may exist in one context only.
		if err != nil && (name == c.subject || !subjects.HasCode(err, subjects.InvalidSchema)) {
			return nil, err
		}
	}
	if !exists {
		return nil, errNoSubject(c.subject)
	}
	return nil, errNoSchema("")
}

// lookUpIn tries a schema as it is given, and then with what a registration would add to it.
func (c *call) lookUpIn(subject string, p proposal) (*version, error) {
	view, err := c.viewSubject(subject)
	if err != nil || p.isEmpty() {
		return nil, err
	}
	p, err = c.pinReferences(subject, p)
	if err != nil {
		return nil, err
	}
	completed, _ := view.complete(p)
	return c.findMatch(view, view.shown(c.flag("deleted")), p.content, completed.content)
}

func (c *call) normalizes(view subjectView) bool { return c.flag("normalize") || view.config.Normalize }

// findMatch returns the highest of the versions that is the same as the first of the wanted schemas that any is, or nil.
func (c *call) findMatch(view subjectView, versions []version, wanted ...content) (*version, error) {
	for _, w := range wanted {
		// A text that is exactly the stored one needs no parsing, and so is found even if only another registry could parse it.
		guid := w.guid()
		for i, v := range slices.Backward(versions) {
			if v.guid == guid && v.decode().equal(w) {
				return &versions[i], nil
			}
		}

		parsed, err := c.parse(view.name, w)
		if err != nil {
			return nil, err
		}
		wantedShape := newShape(w, parsed)
		for i, v := range slices.Backward(versions) {
			same, err := c.isSame(v, w, parsed, wantedShape, c.normalizes(view))
			if err != nil {
				return nil, err
			}
			if same {
				return &versions[i], nil
			}
		}
	}
	return nil, nil
}

// isSame compares a stored version with a schema whose text differs.
func (c *call) isSame(v version, wanted content, parsed *schema.Schema, wantedShape shape, normalize bool) (bool, error) {
	if v.format != wanted.format() {
		return false, nil
	}
	known, err := c.shapeOf(v)
	// A serializer that knows nothing of references sends an Avro schema with their types written out.
	writtenOut := len(wanted.References) == 0 && len(v.refersTo) > 0 && known.resolved == wantedShape.resolved
	if err != nil || known.contract != wantedShape.contract || known.normalized != wantedShape.normalized && !writtenOut {
		return false, err
	}

	stored := v.decode()
	storedVersion := stored.Metadata.property(versionProperty)
	if storedVersion == "" {
		storedVersion = strconv.Itoa(int(v.number))
	}
	if asked := wanted.Metadata.property(versionProperty); asked != "" && asked != storedVersion {
		return false, nil
	}
	if len(wanted.References) > 0 && !sameReferences(v.subject, wanted.References, stored.References, normalize) {
		return false, nil
	}
	if normalize || writtenOut {
		return true, nil
	}
	storedParsed, err := c.parseToMatch(v)
	return err == nil && (parsed.Text() == storedParsed.Text() || parsed.Equivalent(storedParsed)), err
}

func (c *call) shapeOf(v version) (shape, error) {
	if known := v.shape.Load(); known != nil {
		return *known, nil
	}
	stored := v.decode().content
	known := shape{contract: stored.contract()}
	parsed, err := c.parseToMatch(v)
	switch {
	case err == nil:
		known = newShape(stored, parsed)
	case !subjects.HasCode(err, subjects.InvalidSchema, subjects.TooLarge):
		return known, err
	case len(stored.References) > 0:
		return known, nil // What it refers to may yet be imported.
	}
	v.shape.Store(&known)
	return known, nil
}

func sortedReferences(references []subjects.Reference) []subjects.Reference {
	return slices.Compact(slices.SortedFunc(slices.Values(references), func(a, b subjects.Reference) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Name, b.Name))
	}))
}

func sameReferences(subject string, a, b []subjects.Reference, inAnyOrder bool) bool {
	if inAnyOrder {
		a, b = sortedReferences(a), sortedReferences(b)
	}
	return slices.EqualFunc(a, b, func(a, b subjects.Reference) bool {
		return a.Name == b.Name && a.Version == b.Version && subjects.Beside(subject, a.Subject) == subjects.Beside(subject, b.Subject)
	})
}
