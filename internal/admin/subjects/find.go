package subjects

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/klamm-mq/klamm/internal/schema"
)

// Source fetches what a schema refers to.
func (c *Client) Source(ctx context.Context, s Schema) (schema.Source, error) {
	return Resolve(s, func(subject string, version int32) (Schema, error) { return c.Version(ctx, subject, version) })
}

// Latest returns the ID of a subject's newest version, and that version with its references.
func (c *Client) Latest(ctx context.Context, subject string) (int32, schema.Source, error) {
	latest, err := c.Version(ctx, subject, Latest)
	if err != nil {
		return 0, schema.Source{}, err
	}
	source, err := c.Source(ctx, latest)
	return latest.ID, source, err
}

// Find implements schema.Finder. It leaves Subjects and Deleted empty.
func (c *Client) Find(ctx context.Context, id schema.ID, subject string) (found schema.Registered, err error) {
	holders, err := c.locate(ctx, id, subject)
	if err != nil {
		return found, err
	}
	return c.withSource(ctx, found, holders.schema)
}

// withSource tells a fault of one schema from a registry that does not answer, for which callers would wait in vain.
func (c *Client) withSource(ctx context.Context, found schema.Registered, s Schema) (_ schema.Registered, err error) {
	found.Source, err = Resolve(s, func(subject string, version int32) (Schema, error) {
		_, name := Split(subject)
		found.Referred = append(found.Referred, name)
		return c.Version(ctx, subject, version)
	})
	if HasCode(err, InvalidSchema, InvalidSubject, InvalidVersion, TooLarge) {
		found.Err, err = err, nil
	}
	return found, asFinderError(err)
}

// FindWithSubjects is Find with the lists of subjects, which take further calls.
func (c *Client) FindWithSubjects(ctx context.Context, id schema.ID, subject string) (found schema.Registered, err error) {
	holders, err := c.locate(ctx, id, subject)
	if err != nil {
		return found, err
	}

	live := map[string]bool{}
	for _, deleted := range []bool{false, true} {
		for _, holder := range holders.ids {
			path := fmt.Sprintf("/schemas/ids/%d/subjects?deleted=%t&subject=%s", holder.ID, deleted, url.QueryEscape(holder.scope()))
			names, err := get[[]string](ctx, c, path)
			if err != nil {
				return found, asFinderError(err)
			}
			for _, name := range names {
				_, name = Split(name)
				if !deleted {
					live[name], found.Subjects = true, append(found.Subjects, name)
				} else if !live[name] {
					found.Deleted = append(found.Deleted, name)
				}
			}
		}
	}
	return c.withSource(ctx, found, holders.schema)
}

// ContextID is an ID with the context in which it counts.
type ContextID struct {
	Context string `json:"context"`
	ID      int32  `json:"id"`
}

// scope is the name that stands for the whole context.
func (id ContextID) scope() string { return Join(id.Context, "") }

// located is a schema with its IDs. There are several only for a GUID, which is the same in every context.
type located struct {
	schema Schema
	ids    []ContextID
}

func (c *Client) locate(ctx context.Context, id schema.ID, subject string) (l located, err error) {
	if !id.IsGUID() {
		l.schema, err = c.ByID(ctx, id.Number, subject)
		if l.schema.Subject == "" {
			l.schema.Subject = subject // Older registries do not say in which subject they found it.
		}
		context, _ := Split(l.schema.Subject)
		l.ids = []ContextID{{context, id.Number}}
		return l, asFinderError(err)
	}

	l.ids, err = get[[]ContextID](ctx, c, "/schemas/guids/"+id.String()+"/ids")
	if err != nil {
		return l, asFinderError(err)
	}
	if only, name := Split(subject); HasContext(subject) && name == "" {
		l.ids = slices.DeleteFunc(l.ids, func(id ContextID) bool { return id.Context != only })
	}
	if len(l.ids) == 0 {
		return l, schema.ErrNotFound
	}
	l.schema, err = c.ByID(ctx, l.ids[0].ID, l.ids[0].scope())
	l.schema.Subject = l.ids[0].scope()
	return l, asFinderError(err)
}

func asFinderError(err error) error {
	switch {
	case HasCode(err, SchemaNotFound):
		return schema.ErrNotFound
	case HasCode(err, Forbidden):
		return fmt.Errorf("%w (%w)", schema.ErrForbidden, err)
	}
	return err
}
