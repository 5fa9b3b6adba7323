package recordjson

import (
	"context"
	"encoding/json"

	"github.com/klamm-mq/klamm/internal/schema"
)

// Decoded holds a record's key and value as JSON, or why one that claims a schema is not. It stands beside their bytes, so a record
// that was read with a registry is still copied exactly.
type Decoded struct {
	KeyJSON    json.RawMessage `json:"key_json,omitempty"`
	ValueJSON  json.RawMessage `json:"value_json,omitempty"`
	KeyError   string          `json:"key_error,omitempty"`
	ValueError string          `json:"value_error,omitempty"`
}

// Decode fills in the record's Decoded.
func (r *Record) Decode(ctx context.Context, reader *schema.Reader) {
	r.KeyJSON, r.KeyError = r.decode(ctx, reader, schema.Key, r.Key)
	r.ValueJSON, r.ValueError = r.decode(ctx, reader, schema.Value, r.Value)
}

func (r *Record) decode(ctx context.Context, reader *schema.Reader, part schema.Part, data []byte) (text []byte, reason string) {
	decoded, err := reader.Decode(ctx, r.Topic, part, data, part.HeaderIn(r.eachHeader))
	if err != nil && !schema.IsPlain(err) {
		return nil, err.Error()
	}
	return decoded.JSON, ""
}

func (r *Record) eachHeader(yield func(key, value []byte) bool) {
	for _, h := range r.Headers {
		if !yield(h.Key, h.Value) {
			return
		}
	}
}
