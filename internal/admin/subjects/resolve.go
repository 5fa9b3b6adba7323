package subjects

import (
	"fmt"

	"github.com/klamm-mq/klamm/internal/schema"
)

// Resolve returns a schema with all that it refers to, for schema.Parse. It fetches each version once, and stops at the limits of
// package schema and at a cycle, which only imported schemas can have. The subject of root gives the context of its references.
func Resolve(root Schema, fetch func(subject string, version int32) (Schema, error)) (schema.Source, error) {
	r := resolver{fetch: fetch, seen: map[Reference]*schema.Source{}}
	return r.resolve(root)
}

type resolver struct {
	fetch func(subject string, version int32) (Schema, error)
	// seen is keyed by references without their names. A value is nil while that version's own references are being resolved.
	seen  map[Reference]*schema.Source
	bytes int
}

func (r *resolver) resolve(s Schema) (source schema.Source, err error) {
	source.Text = s.Text
	source.Format, err = schema.ParseFormat(s.Format)
	if err != nil {
		return source, Errorf(InvalidSchema, "%v", err)
	}
	r.bytes += len(s.Text)
	if r.bytes > schema.MaxTotalBytes {
		return source, Errorf(TooLarge, "the schema and its references have more than %d bytes", schema.MaxTotalBytes)
	}

	for _, ref := range s.References {
		target, err := r.resolveOnce(Reference{Subject: Beside(s.Subject, ref.Subject), Version: ref.Version})
		if err != nil {
			return source, err
		}
		target.Name = ref.Name
		source.References = append(source.References, target)
	}
	return source, nil
}

func (r *resolver) resolveOnce(ref Reference) (none schema.Source, err error) {
	known, seen := r.seen[ref]
	switch {
	case known != nil:
		return *known, nil
	case seen:
		return none, Errorf(InvalidSchema, "version %d of subject %q refers to itself", ref.Version, ref.Subject)
	case len(r.seen) == schema.MaxReferences:
		return none, Errorf(TooLarge, "the schema refers to more than %d others", schema.MaxReferences)
	}

	r.seen[ref] = nil
	target, err := r.fetch(ref.Subject, ref.Version)
	if HasCode(err, SubjectNotFound, VersionNotFound) {
		return none, Errorf(InvalidSchema, "the schema refers to version %d of subject %q, which does not exist", ref.Version, ref.Subject)
	}
	if err != nil {
		return none, fmt.Errorf("read the reference to %q: %w", ref.Subject, err)
	}
	source, err := r.resolve(target)
	r.seen[ref] = &source
	return source, err
}
