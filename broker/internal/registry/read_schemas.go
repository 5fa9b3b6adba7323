package registry

import (
	"cmp"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// maxSchemasListed is the most entries of a page of schemas, as at Confluent.
const maxSchemasListed = 1000

// schemaReply is a version as replies show it. It has only Confluent's fields, since strict clients refuse others.
type schemaReply struct {
	Subject string `json:"subject,omitzero"`
	Version int32  `json:"version,omitzero"`
	ID      *int32 `json:"id,omitzero"` // An imported ID may be 0.
	GUID    string `json:"guid"`
	content
	MaxID     int32    `json:"maxId,omitzero"`
	CreatedMs int64    `json:"ts,omitzero"`
	Deleted   bool     `json:"deleted"`
	Aliases   []string `json:"aliases,omitempty"`
}

func replyOf(v version) schemaReply {
	reply := schemaReply{
		Subject: v.subject, Version: v.number, ID: new(v.id.ID), GUID: schema.ID{GUID: v.guid}.String(), content: v.decode().content,
		CreatedMs: v.createdMs, Deleted: v.deleted,
	}
	reply.Format = v.format
	return reply
}

// present is replyOf with the parameters format and referenceFormat.
func (c *call) present(v version) (schemaReply, error) {
	reply := replyOf(v)
	if c.query.Has("findTags") {
		return reply, errInlineTags()
	}
	asDescriptor := c.query.Get("format") == "serialized" && v.format == string(schema.Protobuf)
	writtenOut := c.query.Get("format") == "resolved" && v.format == string(schema.Avro)
	if asDescriptor || writtenOut {
		parsed, err := c.parseVersion(v)
		if err != nil {
			return reply, err
		}
		reply.Text = parsed.Resolved()
		if asDescriptor {
			reply.Text = parsed.Serialized()
		}
	}
	if c.query.Get("referenceFormat") == "qualified" {
		for i, target := range v.refersTo {
			reply.References[i].Subject = target.subject
		}
	}
	return reply, nil
}

// useIn returns the version with which a subject uses an ID, or nil. One that is not deleted comes first, and then the highest.
func (s *state) useIn(subject string, id int32) (found *version) {
	d := s.byID[subjects.ContextID{Context: contextOf(subject), ID: id}]
	if d == nil {
		return nil
	}
	// A schema may have many subjects, and a subject many versions, so the shorter list is searched.
	candidates := s.versionsOf(subject)
	if len(d.uses) < len(candidates) {
		candidates = d.uses
	}
	for _, v := range candidates {
		better := found == nil || found.deleted && !v.deleted || found.deleted == v.deleted && v.number > found.number
		if v.subject == subject && v.definition == d && better {
			found = v
		}
	}
	return found
}

// locateID returns a version that uses the ID in the path, and that the caller may see. The parameter subject picks the context. If it
// gives none, the subject is sought in every context, and at last the ID alone in the default one.
func (c *call) locateID(s *state) (*version, error) {
	id, err := strconv.ParseInt(c.item, 10, 32)
	if err != nil {
		return nil, errNoSchema("")
	}
	hint := subjects.Join(subjects.Split(c.query.Get("subject")))
	if c.maySee(hint) && !isContext(hint) {
		hint = s.followAlias(hint)
	}
	if !isContext(hint) && c.maySee(hint) {
		if v := s.useIn(hint, int32(id)); v != nil {
			return v, nil
		}
		for _, name := range s.namesakes(hint) {
			if v := s.useIn(name, int32(id)); v != nil {
				return v, nil
			}
		}
	}

	d := s.byID[subjects.ContextID{Context: contextOf(hint), ID: int32(id)}]
	if d == nil {
		return nil, errNoSchema(c.item)
	}
	return c.visibleUse(d)
}

func (c *call) visibleUse(d *definition) (*version, error) {
	i := slices.IndexFunc(d.uses, func(v *version) bool { return c.maySee(v.subject) })
	if i < 0 {
		return nil, c.refuseID()
	}
	return d.uses[i], nil
}

func (c *call) presentByID() (reply schemaReply, err error) {
	var (
		found     version
		highestID int32
	)
	err = c.read(func(s *state) error {
		v, err := c.locateID(s)
		if err == nil {
			found, highestID = *v, s.highestIDs[v.id.Context]
		}
		return err
	})
	if err != nil {
		return reply, err
	}

	reply, err = c.present(found)
	reply.ID = nil
	if c.query.Get("subject") == "" {
		reply.Subject, reply.Version = "", 0
	}
	if c.flag("fetchMaxId") {
		reply.MaxID = highestID
	}
	return reply, err
}

func (c *call) getByID() (any, error) { return c.presentByID() }

func (c *call) getTextByID() (any, error) {
	reply, err := c.presentByID()
	return plainText(reply.Text), err
}

type subjectVersion struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// usesOfID lists, in order, the versions that have the ID in the path.
func (c *call) usesOfID() (uses []subjectVersion, err error) {
	showsDeleted := c.flag("deleted")
	err = c.read(func(s *state) error {
		found, err := c.locateID(s)
		if err != nil {
			return err
		}
		for _, v := range found.uses {
			if !v.deleted || showsDeleted {
				uses = append(uses, subjectVersion{v.subject, v.number})
			}
		}
		return nil
	})
	uses = slices.DeleteFunc(uses, func(use subjectVersion) bool { return !c.maySee(use.Subject) })
	slices.SortFunc(uses, func(a, b subjectVersion) int {
		return cmp.Or(strings.Compare(a.Subject, b.Subject), cmp.Compare(a.Version, b.Version))
	})
	return uses, err
}

func (c *call) listVersionsOfID() (any, error) {
	uses, err := c.usesOfID()
	if err != nil {
		return nil, err
	}
	return page(c, uses, math.MaxInt)
}

func (c *call) listSubjectsOfID() (any, error) {
	uses, err := c.usesOfID()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, use := range uses {
		names = append(names, use.Subject)
	}
	return page(c, slices.Compact(names), math.MaxInt)
}

// definitionsOfGUID lists, by context and ID, the schemas that have the GUID in the path.
func (c *call) definitionsOfGUID(s *state) []*definition {
	guid, err := hex.DecodeString(strings.ReplaceAll(c.item, "-", ""))
	if err != nil || len(guid) != 16 {
		return nil
	}
	return slices.SortedFunc(slices.Values(s.byGUID[[16]byte(guid)]), func(a, b *definition) int {
		return cmp.Or(strings.Compare(a.id.Context, b.id.Context), cmp.Compare(a.id.ID, b.id.ID))
	})
}

func (c *call) getByGUID() (any, error) {
	var found version
	err := c.read(func(s *state) error {
		all := c.definitionsOfGUID(s)
		if len(all) == 0 {
			return errNoSchema(c.item)
		}
		v, err := c.visibleUse(all[max(0, slices.IndexFunc(all, c.maySeeID))])
		if err == nil {
			found = *v
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	reply, err := c.present(found)
	reply.Subject, reply.Version, reply.ID = "", 0, nil
	return reply, err
}

func (c *call) listIDsOfGUID() (any, error) {
	ids := []subjects.ContextID{}
	err := c.read(func(s *state) error {
		for _, d := range c.definitionsOfGUID(s) {
			if c.maySeeID(d) {
				ids = append(ids, d.id)
			}
		}
		return nil
	})
	return ids, err
}
