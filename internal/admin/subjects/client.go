package subjects

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	// ContentType is the media type of the API's requests and replies.
	ContentType = "application/vnd.schemaregistry.v1+json"
	// MaxReplyBytes bounds a reply, for the registry that sends it and for the client.
	MaxReplyBytes = 32 << 20
	// Latest stands for a subject's highest version that is not deleted.
	Latest int32 = -1
)

// Client calls one registry. It is safe for concurrent use.
type Client struct {
	// URL is the registry's address, such as http://localhost:8081.
	URL string
	// HTTP carries the calls, and adds the login if there is one.
	HTTP *http.Client
}

// Reference names a version that a schema uses.
type Reference struct {
	// Name is what the schema's text calls it: an import path, a $ref or the full name of an Avro type.
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// Schema is one version of a subject, or a schema that is to become one.
type Schema struct {
	Subject    string          `json:"subject,omitzero"`
	Version    int32           `json:"version,omitzero"`
	ID         int32           `json:"id,omitzero"`
	GUID       string          `json:"guid,omitzero"`
	Format     string          `json:"schemaType,omitzero"` // Empty means Avro.
	References []Reference     `json:"references,omitempty"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	RuleSet    json.RawMessage `json:"ruleSet,omitempty"`
	Text       string          `json:"schema"`
	CreatedMs  int64           `json:"ts,omitzero"`
	Deleted    bool            `json:"deleted,omitzero"`
}

// Do makes one call. The path includes the query, and is escaped already. Either body may be nil. A refusal is an *Error.
func (c *Client) Do(ctx context.Context, method, path string, body, reply any) error {
	var encoded []byte
	var err error
	if body != nil {
		encoded, err = json.Marshal(body)
		if err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.URL, "/")+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	req.Header.Set("Accept", ContentType)
	req.Header.Set("Content-Type", ContentType)

	resp, err := c.HTTP.Do(req)
	if err != nil {
		return fmt.Errorf("reach the schema registry: %w", err)
	}
	defer resp.Body.Close()
	return readReply(resp, reply)
}

func readReply(resp *http.Response, reply any) error {
	text, err := io.ReadAll(io.LimitReader(resp.Body, MaxReplyBytes+1))
	switch {
	case err != nil:
		return fmt.Errorf("read the schema registry's reply: %w", err)
	case len(text) > MaxReplyBytes:
		return fmt.Errorf("the schema registry's reply has more than %d bytes", MaxReplyBytes)
	case resp.StatusCode >= http.StatusMultipleChoices:
		refusal := new(Error)
		if json.Unmarshal(text, refusal) != nil || refusal.Code == 0 {
			return fmt.Errorf("the answer %q is not a schema registry's: %.200q", resp.Status, bytes.TrimSpace(text))
		}
		return refusal
	case reply == nil:
		return nil
	}
	if err := json.Unmarshal(text, reply); err != nil {
		return fmt.Errorf("the answer is not a schema registry's: %w", err)
	}
	return nil
}

func get[T any](ctx context.Context, c *Client, path string) (reply T, err error) {
	err = c.Do(ctx, http.MethodGet, path, nil, &reply)
	return reply, err
}

func subjectPath(subject string) string { return "/subjects/" + url.PathEscape(subject) }

func versionPath(subject string, version int32) string {
	if version == Latest {
		return subjectPath(subject) + "/versions/latest"
	}
	return subjectPath(subject) + "/versions/" + strconv.Itoa(int(version))
}

// Subjects lists the subjects of all contexts, in order. With deleted, it includes those that are soft-deleted.
func (c *Client) Subjects(ctx context.Context, deleted bool) ([]string, error) {
	return get[[]string](ctx, c, "/subjects?deleted="+strconv.FormatBool(deleted))
}

// LatestOfEach returns the latest version of every subject, in order.
func (c *Client) LatestOfEach(ctx context.Context, deleted bool) (all []Schema, err error) {
	for limit := 1000; ; {
		page, err := get[[]Schema](ctx, c, fmt.Sprintf("/schemas?latestOnly=true&deleted=%t&offset=%d&limit=%d", deleted, len(all), limit))
		if HasCode(err, TooLarge) && limit > 1 {
			limit /= 10
			continue
		}
		all = append(all, page...)
		if err != nil || len(page) < limit {
			return all, err
		}
	}
}

// Versions lists a subject's versions, in order.
func (c *Client) Versions(ctx context.Context, subject string, deleted bool) ([]int32, error) {
	return get[[]int32](ctx, c, subjectPath(subject)+"/versions?deleted="+strconv.FormatBool(deleted))
}

// Version returns one version of a subject, even if it is soft-deleted.
func (c *Client) Version(ctx context.Context, subject string, version int32) (Schema, error) {
	return get[Schema](ctx, c, versionPath(subject, version)+"?deleted=true")
}

// ByID returns the schema with an ID. The subject, which may be empty, picks the context.
func (c *Client) ByID(ctx context.Context, id int32, subject string) (Schema, error) {
	found, err := get[Schema](ctx, c, fmt.Sprintf("/schemas/ids/%d?subject=%s", id, url.QueryEscape(subject)))
	found.ID = id
	return found, err
}

// Register adds s to its subject unless it is there, and returns it with its ID and version.
func (c *Client) Register(ctx context.Context, s Schema, normalize bool) (registered Schema, err error) {
	err = c.Do(ctx, http.MethodPost, subjectPath(s.Subject)+"/versions?normalize="+strconv.FormatBool(normalize), s, &registered)
	registered.Subject = s.Subject
	return registered, err
}

// Check returns the reasons for which Register would refuse s, or nil.
func (c *Client) Check(ctx context.Context, s Schema, normalize bool) ([]string, error) {
	var verdict struct {
		Compatible bool     `json:"is_compatible"`
		Messages   []string `json:"messages"`
	}
	path := "/compatibility" + subjectPath(s.Subject) + "/versions?verbose=true&normalize=" + strconv.FormatBool(normalize)
	if err := c.Do(ctx, http.MethodPost, path, s, &verdict); err != nil || verdict.Compatible {
		return nil, err
	}
	if len(verdict.Messages) == 0 {
		return []string{"the registry gives no reason"}, nil
	}
	return verdict.Messages, nil
}

// DeleteSubject deletes every version of a subject, and returns them.
func (c *Client) DeleteSubject(ctx context.Context, subject string, permanent bool) (versions []int32, err error) {
	err = c.Do(ctx, http.MethodDelete, subjectPath(subject)+"?permanent="+strconv.FormatBool(permanent), nil, &versions)
	return versions, err
}

// DeleteVersion deletes one version of a subject.
func (c *Client) DeleteVersion(ctx context.Context, subject string, version int32, permanent bool) error {
	return c.Do(ctx, http.MethodDelete, versionPath(subject, version)+"?permanent="+strconv.FormatBool(permanent), nil, nil)
}

// Level returns the compatibility level in force for a subject, or with "" the registry's.
func (c *Client) Level(ctx context.Context, subject string) (string, error) {
	config, err := get[struct{ CompatibilityLevel string }](ctx, c, scopePath("/config", subject)+"?defaultToGlobal=true")
	return config.CompatibilityLevel, err
}

// SetLevel sets what Level returns. With the level "", the subject inherits its level again.
func (c *Client) SetLevel(ctx context.Context, subject, level string) error {
	body := map[string]any{"compatibility": nil}
	if level != "" {
		body["compatibility"] = level
	}
	return c.Do(ctx, http.MethodPut, scopePath("/config", subject), body, nil)
}

// Mode returns the mode in force for a subject, or with "" the registry's.
func (c *Client) Mode(ctx context.Context, subject string) (string, error) {
	mode, err := get[struct{ Mode string }](ctx, c, scopePath("/mode", subject)+"?defaultToGlobal=true")
	return mode.Mode, err
}

// SetMode is like SetLevel. Force allows IMPORT where there are schemas already.
func (c *Client) SetMode(ctx context.Context, subject, mode string, force bool) error {
	body := map[string]any{"mode": nil}
	if mode != "" {
		body["mode"] = mode
	}
	return c.Do(ctx, http.MethodPut, scopePath("/mode", subject)+"?force="+strconv.FormatBool(force), body, nil)
}

func scopePath(root, subject string) string {
	if subject == "" {
		return root
	}
	return root + "/" + url.PathEscape(subject)
}
