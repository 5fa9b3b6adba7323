package registry

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

const (
	maxSubjectBytes = 1024
	maxContextBytes = 255
	// everyContext begins a prefix that stands for the subjects of all contexts.
	everyContext = ":*:"
)

// route is one method on one path. In a pattern, {subject} is a subject or its alias, {scope} is a subject or a context, {item} is
// what call.item holds, and {any} is ignored.
type route struct {
	method, pattern string
	// right is what the caller needs on the subject or the scope. If it is not set, the handler checks the caller's rights.
	right  auth.Operation
	handle func(*call) (any, error)
	// change is the route's name in the audit log, if it can change anything.
	change string
}

// routes lists the API. It is not a ServeMux, which would redirect //subjects and could not keep a subject named "." or "..".
func routes() []route {
	const get, post, put, remove = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete
	return []route{
		{get, "schemas/ids/{item}", 0, (*call).getByID, ""},
		{get, "schemas/ids/{item}/schema", 0, (*call).getTextByID, ""},
		{get, "schemas/ids/{item}/subjects", 0, (*call).listSubjectsOfID, ""},
		{get, "schemas/ids/{item}/versions", 0, (*call).listVersionsOfID, ""},
		{get, "schemas/guids/{item}", 0, (*call).getByGUID, ""},
		{get, "schemas/guids/{item}/ids", 0, (*call).listIDsOfGUID, ""},
		{get, "schemas/types", 0, constant([]schema.Format{schema.JSON, schema.Protobuf, schema.Avro}), ""},
		{get, "schemas", 0, (*call).listSchemas, ""},

		{get, "subjects", 0, (*call).listSubjects, ""},
		{post, "subjects/{subject}", auth.Describe, (*call).lookUp, ""},
		{remove, "subjects/{subject}", auth.Delete, (*call).deleteSubject, "DeleteSubject"},
		{get, "subjects/{subject}/metadata", auth.Describe, (*call).getByMetadata, ""},
		{get, "subjects/{subject}/versions", auth.Describe, (*call).listVersions, ""},
		{post, "subjects/{subject}/versions", auth.Write, (*call).register, "RegisterSchema"},
		{get, "subjects/{subject}/versions/{item}", auth.Describe, (*call).getVersion, ""},
		{remove, "subjects/{subject}/versions/{item}", auth.Delete, (*call).deleteVersion, "DeleteSchemaVersion"},
		{get, "subjects/{subject}/versions/{item}/schema", auth.Describe, (*call).getVersionText, ""},
		{get, "subjects/{subject}/versions/{item}/referencedby", auth.Describe, (*call).listReferrers, ""},
		{post, "subjects/{subject}/versions/{item}/tags", auth.Write, (*call).amendVersion, "RegisterSchema"},

		{post, "compatibility/subjects/{subject}/versions", auth.Describe, (*call).checkCompatibility, ""},
		{post, "compatibility/subjects/{subject}/versions/{item}", auth.Describe, (*call).checkCompatibility, ""},

		{get, "config/{scope}", 0, (*call).getConfig, ""},
		{put, "config/{scope}", auth.AlterConfigs, (*call).setConfig, "SetSchemaConfig"},
		{remove, "config/{scope}", auth.AlterConfigs, (*call).deleteConfig, "DeleteSchemaConfig"},
		{get, "mode/{scope}", 0, (*call).getMode, ""},
		{put, "mode/{scope}", auth.AlterConfigs, (*call).setMode, "SetSchemaMode"},
		{remove, "mode/{scope}", auth.AlterConfigs, (*call).deleteMode, "DeleteSchemaMode"},

		{get, "contexts", 0, (*call).listContexts, ""},
		{remove, "contexts/{scope}", auth.Delete, (*call).deleteContext, "DeleteSchemaContext"},

		// Serializers ask for these first, and fall back on the topic's name if there are none.
		{get, "associations/resources/{any}/{any}", 0, constant([]any{}), ""},
		{get, "v1/metadata/id", 0, (*call).getClusterID, ""},
		{get, "", 0, constant(struct{}{}), ""},
		{post, "", 0, constant(struct{}{}), ""},
	}
}

func constant(reply any) func(*call) (any, error) {
	return func(*call) (any, error) { return reply, nil }
}

// needsNoStore reports whether any broker can answer a call by itself. Health checks use the root.
func needsNoStore(target []byte) bool {
	return string(target) == "/" || bytes.HasPrefix(target, []byte("/associations/"))
}

// isLookUpByID reports whether a call asks for the schema that has an ID, as a deserializer does.
func isLookUpByID(target []byte) bool {
	path, _, _ := bytes.Cut(target, []byte("?"))
	id, found := bytes.CutPrefix(path, []byte("/schemas/ids/"))
	return found && !bytes.Contains(id, []byte("/"))
}

// route finds a call's handler, and runs it if the caller has the right.
func (c *call) route(method, target string) (any, error) {
	path, context, err := c.parseTarget(target)
	if err != nil {
		return nil, err
	}
	if method == http.MethodHead {
		method = http.MethodGet
	}

	status := http.StatusNotFound
	for _, r := range routes() {
		values, matches := match(r.pattern, path)
		if matches && r.method == method {
			result, err := c.run(r, values, context)
			c.recordOutcome(r, err)
			return result, err
		}
		if matches {
			status = http.StatusMethodNotAllowed
		}
	}
	return nil, subjects.Errorf(subjects.Code(status), "HTTP %d %s", status, http.StatusText(status))
}

// parseTarget sets the query, and returns the path's segments. A client whose base URL ends in /contexts/NAME works in that context.
func (c *call) parseTarget(target string) (path []string, context string, err error) {
	escapedPath, query, _ := strings.Cut(target, "?")
	c.query, err = url.ParseQuery(query)
	for _, escaped := range strings.FieldsFunc(escapedPath, func(r rune) bool { return r == '/' }) {
		segment, segmentErr := url.PathUnescape(escaped)
		path, err = append(path, segment), cmp.Or(err, segmentErr)
	}
	if err != nil {
		return nil, "", subjects.Errorf(http.StatusBadRequest, "the URL is malformed: %v", err)
	}

	if len(path) >= 2 && path[0] == "contexts" {
		context = subjects.Join("."+strings.TrimPrefix(strings.Trim(path[1], ":"), "."), "")
		path = path[2:]
		if len(path) == 0 {
			path = []string{"contexts", ""}
		}
		for _, name := range []string{"subject", "subjectPrefix"} {
			if given := c.query.Get(name); !strings.HasPrefix(given, everyContext) {
				c.query.Set(name, subjects.Beside(context, given))
			}
		}
	}
	if len(path) == 1 && (path[0] == "config" || path[0] == "mode") {
		path = append(path, "")
	}
	return path, context, nil
}

// pathValues are the parts of a path that stand for the placeholders of a pattern.
type pathValues struct {
	name, item         string
	isSubject, isScope bool
}

func match(pattern string, path []string) (values pathValues, matches bool) {
	for _, segment := range path {
		var want string
		want, pattern, _ = strings.Cut(pattern, "/")
		switch {
		case want == "{subject}":
			values.name, values.isSubject = segment, true
		case want == "{scope}":
			values.name, values.isScope = segment, true
		case want == "{item}":
			values.item = segment
		case want == "" || want != "{any}" && want != segment:
			return values, false
		}
	}
	return values, pattern == ""
}

func (c *call) run(r route, values pathValues, context string) (_ any, err error) {
	c.subject, c.item = subjects.Beside(context, values.name), values.item
	if values.isSubject || values.isScope {
		if err := checkName(c.subject, values.isScope); err != nil {
			return nil, err
		}
	}
	if values.isSubject {
		c.subject, err = c.followAlias(c.subject)
		if err != nil {
			return nil, err
		}
	}
	if r.right != 0 {
		if err := c.require(r.right, c.subject); err != nil {
			return nil, err
		}
	}
	// A registration is answered with what the subject holds. Write implies Describe, unless an ACL denies that.
	if r.right == auth.Write {
		if err := c.require(auth.Describe, c.subject); err != nil {
			return nil, err
		}
	}
	return r.handle(c)
}

// checkName refuses what cannot be the name of a subject, or with orContext of a context.
func checkName(name string, orContext bool) error {
	context, subject := subjects.Split(name)
	var fault string
	switch {
	case len(subject) > maxSubjectBytes || len(context) > maxContextBytes:
		fault = "a subject has up to 1024 bytes, and its context up to 255"
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		fault = "it must be UTF-8 without control characters"
	case subject == "" && !orContext:
		fault = "it names only a context"
	case subject == "__GLOBAL" || subject == "__EMPTY" || strings.HasPrefix(name, everyContext) || subjects.HasContext(subject),
		subjects.Join(context, "") == globalScope && subject != "":
		fault = "the name is reserved"
	default:
		return nil
	}
	return subjects.Errorf(subjects.InvalidSubject, "%.100q is not a valid subject: %s", name, fault)
}

// followAlias returns the subject that a name stands for. A caller who may not see the name learns nothing of its alias.
func (c *call) followAlias(name string) (subject string, err error) {
	if !c.maySee(name) {
		return name, nil
	}
	err = c.read(func(s *state) error {
		subject = s.followAlias(name)
		return nil
	})
	return subject, err
}

func (c *call) getClusterID() (any, error) {
	clusters := map[string]string{"kafka-cluster": c.opts.Images.Current().ClusterID(), "schema-registry-cluster": "schema-registry"}
	return map[string]any{"scope": map[string]any{"path": []string{}, "clusters": clusters}, "id": ""}, nil
}
