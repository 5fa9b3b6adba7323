package scan

import (
	"bytes"

	"github.com/tidwall/gjson"

	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// matcher judges records by a filter. It is for one goroutine.
type matcher struct {
	private.Filter
	text *textFinder // It is nil if the filter has no text.
	decoder
}

func newMatcher(filter private.Filter) *matcher {
	m := &matcher{Filter: filter}
	if len(filter.Text) > 0 {
		m.text = newTextFinder(filter.Text, filter.MatchCase)
	}
	return m
}

func (m *matcher) tooEarly(timestamp int64) bool { return m.SinceMs != nil && timestamp < *m.SinceMs }

// matches tries the cheap conditions first, so that a value is looked into only if the rest fits.
func (m *matcher) matches(r *batch.Record) bool {
	tooLate := m.UntilMs != nil && r.Timestamp >= *m.UntilMs
	m.nextRecord()
	if m.tooEarly(r.Timestamp) || tooLate || !m.hasKey(r) {
		return false
	}
	for _, wanted := range m.Headers {
		if !hasHeader(r, wanted) {
			return false
		}
	}
	if m.text != nil && !m.hasText(r) {
		return false
	}
	if len(m.Fields) == 0 {
		return true
	}
	if decoded := m.decoded(r, schema.Value); decoded != nil {
		return hasFields(decoded, m.Fields)
	}
	return hasFields(r.Value, m.Fields)
}

// hasKey takes a key with a schema by its bytes, by its JSON, or by its content if that is a string.
func (m *matcher) hasKey(r *batch.Record) bool {
	if isWanted(r.Key, m.Key) {
		return true
	}
	decoded := m.decoded(r, schema.Key)
	if len(decoded) > 0 && decoded[0] == '"' && gjson.ParseBytes(decoded).Str == string(m.Key) {
		return true
	}
	return isWanted(decoded, m.Key)
}

// isWanted takes a nil wanted for anything at all. A null field equals nothing, not even an empty one.
func isWanted(field, wanted []byte) bool {
	return wanted == nil || field != nil && bytes.Equal(field, wanted)
}

func hasHeader(r *batch.Record, wanted private.HeaderCondition) bool {
	for name, value := range r.EachHeader {
		if bytes.Equal(name, wanted.Name) && isWanted(value, wanted.Value) {
			return true
		}
	}
	return false
}

func (m *matcher) hasText(r *batch.Record) bool {
	for name, value := range r.EachHeader {
		if m.text.occursIn(name) || m.text.occursIn(value) {
			return true
		}
	}
	if m.text.occursIn(r.Key) || m.text.occursIn(r.Value) {
		return true
	}
	return m.text.occursIn(m.decoded(r, schema.Key)) || m.text.occursIn(m.decoded(r, schema.Value))
}
