package find

import (
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

// Terms are the conditions of a search as a user has typed them. Those that are empty or zero do not apply.
type Terms struct {
	Key, Text string
	// Hex says that Key and Text are bytes in hex.
	Hex       bool
	MatchCase bool
	// A header is NAME or NAME=VALUE, and a field is PATH or PATH=VALUE.
	Headers, Fields []string
	Since, Until    time.Time
}

// Filter returns the conditions as a broker takes them, or says what is wrong with them.
func (t Terms) Filter() (filter private.Filter, err error) {
	filter = private.Filter{MatchCase: t.MatchCase || t.Hex, SinceMs: millisOrNil(t.Since), UntilMs: millisOrNil(t.Until)}
	filter.Key, err = t.bytesOf(t.Key)
	if err != nil {
		return filter, err
	}
	filter.Text, err = t.bytesOf(t.Text)
	if err != nil {
		return filter, err
	}

	for _, typed := range t.Headers {
		name, value := splitCondition(typed)
		if name == "" {
			return filter, fmt.Errorf("the header %q has no name; write NAME or NAME=VALUE", typed)
		}
		filter.Headers = append(filter.Headers, private.HeaderCondition{Name: []byte(name), Value: value})
	}
	for _, typed := range t.Fields {
		condition, err := parseField(typed)
		if err != nil {
			return filter, err
		}
		filter.Fields = append(filter.Fields, condition)
	}
	return filter, filter.Validate()
}

func millisOrNil(t time.Time) *int64 {
	if t.IsZero() {
		return nil
	}
	return new(t.UnixMilli())
}

func (t Terms) bytesOf(typed string) ([]byte, error) {
	switch {
	case typed == "":
		return nil, nil
	case !t.Hex:
		return []byte(typed), nil
	}
	decoded, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(strings.Join(strings.Fields(typed), "")), "0x"))
	if err != nil || len(decoded) == 0 {
		return nil, fmt.Errorf("%q is not hex; write two digits for each byte, as in 00ff", typed)
	}
	return decoded, nil
}

// splitCondition drops the spaces around both halves, and then one pair of double quotes around the value, which can keep spaces.
// The value is nil if there is no equals sign.
func splitCondition(typed string) (name string, value []byte) {
	name, text, hasValue := strings.Cut(typed, "=")
	name, text = strings.TrimSpace(name), strings.TrimSpace(text)
	if !hasValue {
		return name, nil
	}
	if len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' {
		text = text[1 : len(text)-1]
	}
	return name, append([]byte{}, text...)
}

// parseField reads a path of names between dots, in which "\." is a dot within a name. It also takes the leading dot of jq, the
// "$." of JSONPath, and their "items[0]" for "items.0".
func parseField(typed string) (private.FieldCondition, error) {
	path, value := splitCondition(typed)
	const escapedDot = "\x00"
	path = strings.NewReplacer(`\.`, escapedDot, "[*]", "", "[]", "", "[", ".", "]", "").Replace(path)
	path = strings.TrimLeft(strings.TrimPrefix(path, "$."), ".")

	condition := private.FieldCondition{Value: value}
	for name := range strings.SplitSeq(path, ".") {
		if name == "" {
			return condition, fmt.Errorf("the field %q lacks a name; write PATH or PATH=VALUE, as in customer.id=42", typed)
		}
		condition.Path = append(condition.Path, strings.ReplaceAll(name, escapedDot, "."))
	}
	return condition, nil
}
