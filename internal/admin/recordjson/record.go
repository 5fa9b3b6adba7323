// Package recordjson is a record as one JSON object, which klamm consume and the console write, and klamm produce reads. Every byte
// of a key, a value or a header survives the round trip. It is not a supported API, and has no state and no locks.
package recordjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Record is what consume --json writes and produce --json reads.
type Record struct {
	Topic     string   `json:"topic,omitempty"`
	Partition *int32   `json:"partition,omitempty"`
	Offset    int64    `json:"offset"`
	Timestamp *int64   `json:"timestamp"` // It counts milliseconds since 1970.
	Key       Payload  `json:"key"`
	Value     Payload  `json:"value"`
	Headers   []Header `json:"headers"`
	// Transaction is the state of the record's transaction, where that is known.
	Transaction string `json:"transaction,omitempty"`
	Decoded
}

// Header is one header of a Record.
type Header struct {
	Key   Payload `json:"key"`
	Value Payload `json:"value"`
}

// Payload is a key or a value. In JSON it is null, a string, or {"base64": ...} for bytes that are not UTF-8. Null and empty stay
// apart, since a null value deletes its key in a compacted topic.
type Payload []byte

type binaryPayload struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (p Payload) MarshalJSON() ([]byte, error) {
	var value any
	switch {
	case p == nil:
	case utf8.Valid(p):
		value = string(p)
	default:
		value = binaryPayload{p}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return out.Bytes(), err
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Payload) UnmarshalJSON(data []byte) error {
	var s *string
	if json.Unmarshal(data, &s) == nil {
		if s != nil {
			*p = Payload(*s)
		}
		return nil
	}

	var binary binaryPayload
	if decodeStrictly(data, &binary) != nil || binary.Base64 == nil {
		return errors.New(`a key or value must be a string, null or {"base64": "..."}`)
	}
	*p = binary.Base64
	return nil
}

// decodeStrictly refuses what it would otherwise drop: unknown fields, and anything after the value.
func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("there is more than one JSON value")
	}
	return nil
}

// From shares the bytes of r.
func From(r *kgo.Record) Record {
	j := Record{
		Topic: r.Topic, Partition: &r.Partition, Offset: r.Offset, Timestamp: new(r.Timestamp.UnixMilli()),
		Key: r.Key, Value: r.Value, Headers: []Header{},
	}
	for _, h := range r.Headers {
		j.Headers = append(j.Headers, Header{Payload(h.Key), h.Value})
	}
	return j
}

// Parse takes the record's content and its partition, which is -1 if the line has none. It ignores the topic and the offset.
func Parse(line []byte) (*kgo.Record, error) {
	r, _, err := ParseWithDecoded(line)
	return r, err
}

// ParseWithDecoded is Parse for a caller that encodes the key or the value anew.
func ParseWithDecoded(line []byte) (*kgo.Record, Decoded, error) {
	var j Record
	// The decoder would replace bad UTF-8, and take null for an empty record, without an error.
	if !utf8.Valid(line) || !bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")) {
		return nil, Decoded{}, errors.New("it is not a JSON object in UTF-8")
	}
	if err := decodeStrictly(line, &j); err != nil {
		return nil, Decoded{}, err
	}

	r := &kgo.Record{Key: j.Key, Value: j.Value, Partition: -1}
	if j.Partition != nil {
		r.Partition = *j.Partition
	}
	if j.Timestamp != nil && *j.Timestamp >= 0 {
		r.Timestamp = time.UnixMilli(*j.Timestamp)
	}
	for _, h := range j.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(h.Key), Value: h.Value})
	}
	return r, j.Decoded, nil
}
