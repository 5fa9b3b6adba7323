package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// SizeLen is the length of the size that comes before every frame.
	SizeLen = 4
	// PrefixLen is how much of a request ParsePrefix needs.
	PrefixLen = SizeLen + 8
	// MinRequestSize is a request header with no client ID, and no body.
	MinRequestSize = 10
)

var errNoSuchVersion = errors.New("no such version")

// Prefix is the start of a request, which is enough to refuse it without reading the rest.
type Prefix struct {
	// Size counts the bytes after the size itself.
	Size          int
	Key, Version  int16
	CorrelationID int32
}

// FrameSize reads the size at the start of a frame. It may be negative.
func FrameSize(frame []byte) int { return int(int32(binary.BigEndian.Uint32(frame))) }

// ParsePrefix reads the first PrefixLen bytes of a request.
func ParsePrefix(frame []byte) Prefix {
	return Prefix{
		Size:          FrameSize(frame),
		Key:           int16(binary.BigEndian.Uint16(frame[4:])),
		Version:       int16(binary.BigEndian.Uint16(frame[6:])),
		CorrelationID: int32(binary.BigEndian.Uint32(frame[8:])),
	}
}

// DecodeRequest decodes a whole frame of at least PrefixLen bytes, its size included. The client ID and the request's byte
// slices point into the frame.
//
// Decoding allocates for every list item, so a client's frame must have passed CountItems, unless it is too small to matter.
func DecodeRequest(frame []byte) (clientID []byte, req kmsg.Request, err error) {
	prefix := ParsePrefix(frame)
	if prefix.Key == int16(kmsg.Produce) {
		return new(ProduceDecoder).Decode(frame)
	}

	r := kbin.Reader{Src: frame[PrefixLen:]}
	clientID = readClientID(&r)
	req, err = decodeBody(&r, prefix)
	if err != nil {
		return nil, nil, malformed(prefix, err)
	}
	return clientID, req, nil
}

func readClientID(r *kbin.Reader) []byte {
	if n := r.Int16(); n > 0 {
		return r.Span(int(n))
	}
	return nil
}

// decodeBody decodes any request but Produce, from the header's tagged fields on.
func decodeBody(r *kbin.Reader, prefix Prefix) (kmsg.Request, error) {
	req := private.RequestForKey(prefix.Key)
	if req == nil || prefix.Version < 0 || prefix.Version > req.MaxVersion() {
		return nil, errNoSuchVersion
	}

	req.SetVersion(prefix.Version)
	if req.IsFlexible() {
		skipTags(r)
	}
	if err := r.Complete(); err != nil {
		return nil, err
	}
	return req, req.ReadFrom(r.Src)
}

func malformed(prefix Prefix, cause error) error {
	return fmt.Errorf("malformed %s v%d request: %w", private.NameForKey(prefix.Key), prefix.Version, cause)
}

// skipTags steps over a set of tagged fields: a count, and then a tag, a size and a value for each.
func skipTags(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}
