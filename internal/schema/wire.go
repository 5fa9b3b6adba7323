package schema

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/klamm-mq/klamm/internal/schema/internal/protobuf"
)

// Part is a record's key or its value.
type Part uint8

// The parts.
const (
	Key Part = iota
	Value
)

func (p Part) String() string { return [...]string{"key", "value"}[p] }

// Header returns the name of the header in which a serializer may put the part's schema ID.
func (p Part) Header() string { return [...]string{"__key_schema_id", "__value_schema_id"}[p] }

// Subject returns the subject that the default name strategy gives this part of a topic's records.
func (p Part) Subject(topic string) string { return topic + "-" + p.String() }

const (
	magicNumber = 0
	magicGUID   = 1
)

// ErrNoID says that data does not start as serializers start theirs.
var ErrNoID = errors.New("it does not start with a schema ID")

// Split returns the schema ID of a key or value, and its payload. If the record has the part's header, the ID is in that, and otherwise
// before the data. Protobuf's message indexes follow the ID in either place, and are returned as the start of the payload.
func Split(data, header []byte) (id ID, payload []byte, err error) {
	framed := data
	if header != nil {
		framed = header
	}
	switch {
	case len(framed) >= 5 && framed[0] == magicNumber:
		id.Number, payload = int32(binary.BigEndian.Uint32(framed[1:])), framed[5:]
	case len(framed) >= 17 && framed[0] == magicGUID:
		id.GUID, payload = [16]byte(framed[1:]), framed[17:]
	case header != nil:
		return id, nil, errors.New("its schema header holds no ID")
	default:
		return id, nil, ErrNoID
	}
	switch {
	case header == nil:
		return id, payload, nil
	case len(payload) == 0:
		return id, data, nil
	}
	return id, append(payload[:len(payload):len(payload)], data...), nil
}

// CheckHeader refuses a header that holds more or less than serializers put there for this format. Split takes all that follows the ID
// for the start of the payload, so other bytes could make data pass that no deserializer can read. A nil header passes.
func (s *Schema) CheckHeader(header []byte) error {
	if header == nil {
		return nil
	}
	_, rest, err := Split(nil, header)
	switch {
	case err != nil:
		return err
	case s.format == Protobuf && !protobuf.AreIndexes(rest):
		return errors.New("its schema header must have the message indexes after the ID, and nothing else")
	case s.format != Protobuf && len(rest) > 0:
		return errors.New("its schema header has bytes after the ID")
	}
	return nil
}

// AppendID appends the prefix that serializers put before a payload by default.
func AppendID(dst []byte, id int32) []byte {
	return binary.BigEndian.AppendUint32(append(dst, magicNumber), uint32(id))
}

// HeaderIn returns the value of the last of a record's headers that is named Header, or nil.
func (p Part) HeaderIn(headers iter.Seq2[[]byte, []byte]) (value []byte) {
	for name, each := range headers {
		if string(name) == p.Header() {
			value = each
		}
	}
	return value
}
