package console

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/printable"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxListDecodeBytes is the largest key or value that a list decodes. A record's own page decodes all that it holds whole.
	maxListDecodeBytes = 64 << 10
	// listDecodeTime is how long a list goes on decoding.
	listDecodeTime = 5 * time.Second
)

// framedPart is a key or value that starts like one with a schema, with the record's header for that part.
type framedPart struct {
	private.Part
	header []byte
}

// framedParts returns the key and the value of a record, or nil for one that claims no schema. It copies them, up to so many bytes.
func framedParts(m *private.Match, maxBytes int) (framed [2]*framedPart) {
	for i, part := range []private.Part{m.Key, m.Value} {
		header := schema.Part(i).HeaderIn(batch.Record{Headers: m.Headers.Bytes}.EachHeader)
		if part.Bytes == nil || !schema.ClaimsID(part.Bytes, header) {
			continue
		}
		part.Bytes = bytes.Clone(part.Bytes[:min(len(part.Bytes), maxBytes)])
		framed[i] = &framedPart{part, bytes.Clone(header[:min(len(header), maxBytes)])}
	}
	return framed
}

// schemaReader returns a reader with the user's rights, or nil if the cluster has no registry.
func (r *pageRequest) schemaReader() *schema.Reader {
	if r.user.Schemas == nil {
		return nil
	}
	return r.user.Schemas.NewReader(r.mayDescribeTopic)
}

// decodePart returns a part as JSON, with a note that says by which schema. Without JSON, the note says why.
func decodePart(ctx context.Context, reader *schema.Reader, topic string, which schema.Part, part *framedPart) (json []byte, note string) {
	var decoded schema.Decoded
	var err error
	switch {
	case !part.Whole():
		err = errors.New("it is too large to decode here")
	case ctx.Err() != nil:
		err = errors.New("the page has run out of time")
	default:
		decoded, err = reader.Decode(ctx, topic, which, part.Bytes, part.header)
	}
	if err != nil {
		return nil, "not decoded: " + printable.Escape(err.Error(), "")
	}
	names := map[schema.Format]string{schema.Avro: "Avro", schema.Protobuf: "Protobuf", schema.JSON: "JSON"}
	return decoded.JSON, fmt.Sprintf("%s schema %s", names[decoded.Format], decoded.ID)
}

func joinNotes(first, second string) string {
	return strings.Trim(strings.TrimSpace(first)+", "+strings.TrimSpace(second), ", ")
}

// decodeRows shows the keys and values that have a schema as JSON.
func (r *pageRequest) decodeRows(topic string, rows []recordRow) {
	reader := r.schemaReader()
	if reader == nil {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), listDecodeTime)
	defer cancel()
	for i := range rows {
		for which, shown := range []*field{&rows[i].Key, &rows[i].Value} {
			if rows[i].framed[which] == nil {
				continue
			}
			json, note := decodePart(ctx, reader, topic, schema.Part(which), rows[i].framed[which])
			if json != nil {
				*shown = newField(wholePart(json))
			}
			shown.Note = joinNotes(shown.Note, note)
		}
	}
}

// decodeSections does the same for a record's own page, unless its bytes were asked for.
func (r *pageRequest) decodeSections(page *recordPage, m *private.Match, way string) {
	reader := r.schemaReader()
	if reader == nil || way == asHex || way == asText || page.Part > 1 {
		return
	}
	framed := framedParts(m, partBytes)
	for which, section := range []*recordSection{&page.Key, &page.Value} {
		if framed[which] == nil {
			continue
		}
		json, note := decodePart(r.Context(), reader, page.Topic, schema.Part(which), framed[which])
		if json != nil {
			section.field, section.IsDump = showField(wholePart(json), 0, asJSON), false
		}
		section.Note = joinNotes(section.Note, note)
	}
}
