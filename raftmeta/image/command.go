package image

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/format"
)

var (
	// ErrStale refuses a command that was decided on another image or in another term. Nothing changed.
	ErrStale = errors.New("stale metadata command")
	// ErrUnknownFormat means that a newer release wrote the data. The node must stop.
	ErrUnknownFormat = errors.New("metadata is in a format that this release does not know")
	// ErrCorrupt means that the data is damaged. The node must stop.
	ErrCorrupt = errors.New("corrupt metadata")
)

// A command or a snapshot is a CRC-32C of all that follows, a letter that tells which of the two it is, the
// format level as an int16, and the body. Every later format must keep this envelope.
const (
	EnvelopeSize = 7
	commandTag   = 'C'
	snapshotTag  = 'S'
)

// checksum covers all of an envelope and its body but the checksum's own four bytes.
func checksum(data []byte) uint32 { return crc32.Checksum(data[4:], crc32.MakeTable(crc32.Castagnoli)) }

// seal encodes a body inside the envelope.
func seal(tag byte, level format.Level, body func(*codec.Codec)) []byte {
	envelope := binary.BigEndian.AppendUint16([]byte{0, 0, 0, 0, tag}, uint16(level))
	c := codec.NewWriter(envelope)
	body(c)

	data := c.Bytes()
	binary.BigEndian.PutUint32(data, checksum(data))
	return data
}

// unseal checks the envelope and decodes the body. The checksum comes first, so that damage to the level is not mistaken
// for the work of a newer release.
func unseal(tag byte, data []byte, body func(*codec.Codec)) error {
	if len(data) < EnvelopeSize || binary.BigEndian.Uint32(data) != checksum(data) || data[4] != tag {
		return fmt.Errorf("%w: bad checksum or header", ErrCorrupt)
	}
	if got := EncodedLevel(data); !got.Known() {
		return fmt.Errorf("%w: found level %d, know %d to %d", ErrUnknownFormat, got, format.Oldest, format.Newest)
	}
	return codec.Decode(data[EnvelopeSize:], ErrCorrupt, body)
}

// Command is one entry of the Raft log: records that take effect together or not at all.
//
// Records are right only for the image that they were decided on. Base and Term let Apply refuse a command that reached the
// log late, after another command or another controller had come in between.
type Command struct {
	Base    uint64 // Index of the image that the records were decided on
	Term    uint64 // the Raft term in which they were decided
	Records []Record
}

func (cmd *Command) fields(c *codec.Codec) {
	codec.Number(c, &cmd.Base)
	codec.Number(c, &cmd.Term)
	codec.List(c, &cmd.Records, codeRecord)
}

// Encode returns the bytes to put in the log.
func (cmd Command) Encode() []byte { return seal(commandTag, levelOf(cmd.Records), cmd.fields) }

// DecodeCommand reverses Encode. The result shares no memory with data.
func DecodeCommand(data []byte) (Command, error) {
	var cmd Command
	if err := unseal(commandTag, data, cmd.fields); err != nil {
		return Command{}, err
	}
	return cmd, nil
}

// Apply returns the image that results from the encoded command in the log entry at index and term.
// On an error it returns m itself. ErrStale is an ordinary refusal, the same on every node; after any other
// error the node must stop, since skipping a command would make its metadata differ from the others'.
func (m *Image) Apply(index, term uint64, command []byte) (*Image, error) {
	cmd, err := DecodeCommand(command)
	if err != nil {
		return m, fmt.Errorf("log entry %d: %w", index, err)
	}
	if cmd.Base != m.index || cmd.Term != term || index <= m.index {
		return m, ErrStale
	}

	next, err := m.advance(index, cmd.Records)
	if err != nil {
		return m, fmt.Errorf("log entry %d: %w", index, err)
	}
	return next, nil
}
