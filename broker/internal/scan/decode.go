package scan

import (
	"context"
	"errors"

	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// Schemas lets a search look into the records that have a schema. With the zero value they stay bytes.
type Schemas struct {
	// Reader has the rights of the search's caller.
	Reader *schema.Reader
	Topic  string
}

// decoder gives a matcher the JSON of the current record's key and value. It decodes each at most once, and only when asked.
type decoder struct {
	Schemas
	ctx context.Context

	json  [2][]byte
	tried [2]bool

	// used is set once a record has been decoded or a schema looked for, either of which can take long.
	used bool
	// unreachable is set if the current record cannot be judged, because the registry does not answer.
	unreachable error
	// unreadable is why some record with a known schema was judged by its bytes.
	unreadable error
}

func (d *decoder) nextRecord() { d.tried, d.unreachable = [2]bool{}, nil }

// decoded returns nil for a key or value that has no schema, or cannot be read by it.
func (d *decoder) decoded(r *batch.Record, part schema.Part) []byte {
	if d.Reader == nil {
		return nil
	}
	if d.tried[part] {
		return d.json[part]
	}
	data := r.Key
	if part == schema.Value {
		data = r.Value
	}
	var header []byte
	if r.Headers != nil {
		header = part.HeaderIn(r.EachHeader)
	}

	result, err := d.Reader.Decode(d.ctx, d.Topic, part, data, header)
	d.json[part], d.tried[part] = result.JSON, true
	if schema.IsPlain(err) {
		return nil
	}
	d.used = true
	switch {
	case errors.Is(err, schema.ErrUnreachable):
		d.unreachable = err
	case d.unreadable == nil && !errors.Is(err, schema.ErrNotFound):
		d.unreadable = err
	}
	return result.JSON
}
