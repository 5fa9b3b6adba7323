package schema

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ID names a registered schema, by its number or by its GUID.
type ID struct {
	Number int32
	GUID   [16]byte
}

// IsGUID reports whether the GUID counts.
func (id ID) IsGUID() bool { return id.GUID != [16]byte{} }

// String returns the number, or the GUID with its dashes.
func (id ID) String() string {
	if g := id.GUID; id.IsGUID() {
		return fmt.Sprintf("%x-%x-%x-%x-%x", g[:4], g[4:6], g[6:8], g[8:10], g[10:])
	}
	return strconv.Itoa(int(id.Number))
}

// Registered is what a registry knows about an ID. The subjects are given without their context.
type Registered struct {
	Source Source
	// Err, unless nil, says why the registry's schema cannot be put together, as when it refers to one that is missing.
	Err error
	// Subjects have a version with this schema.
	Subjects []string
	// Deleted are the subjects in which every such version is soft-deleted.
	Deleted []string
	// Referred are the subjects that the schema refers to, directly or not.
	Referred []string
}

var (
	// ErrNotFound says that the registry has answered, and has no such schema.
	ErrNotFound = errors.New("the registry has no such schema")
	// ErrNoRegistry says that the cluster stores no schemas at all.
	ErrNoRegistry = errors.New("the cluster has no schema registry")
	// ErrForbidden says that the caller may see no subject that uses a schema, or not one that it refers to.
	ErrForbidden = errors.New("it needs the right Describe on the topic of a subject that uses it, and of each that it refers to")
)

// Finder looks schemas up in a registry. An error other than those above means that the registry did not answer.
type Finder interface {
	// Find takes subject as a hint for the context, as GET /schemas/ids/{id}?subject= does. One that names only a context, such
	// as ":.:" or ":.test:", confines the search to that context, for a GUID too.
	Find(ctx context.Context, id ID, subject string) (Registered, error)
}

// TopicOf returns the topic whose ACLs guard a subject: orders for orders-key and orders-value, and otherwise the subject's own name.
func TopicOf(subject string) string {
	for _, suffix := range []string{"-key", "-value"} {
		if topic, ok := strings.CutSuffix(subject, suffix); ok && topic != "" {
			return topic
		}
	}
	return subject
}
