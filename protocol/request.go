package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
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

// Prefix is the start of a request: enough to refuse it unread.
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

// DecodeRequest decodes a whole frame, size included, of at least PrefixLen
// bytes. The client ID and the request's byte slices alias the frame.
// A client's frame must have passed CountItems, unless it is tiny.
func DecodeRequest(frame []byte) (clientID []byte, req kmsg.Request, err error) {
	p := ParsePrefix(frame)
	r := kbin.Reader{Src: frame[PrefixLen:]}
	if n := r.Int16(); n > 0 {
		clientID = r.Span(int(n))
	}
	if p.Key == int16(kmsg.Produce) {
		req, err = decodeProduce(&r, p.Version)
	} else {
		req, err = decodeBody(&r, p)
	}
	if err != nil {
		return nil, nil, malformed(p, err)
	}
	return clientID, req, nil
}

func decodeBody(r *kbin.Reader, p Prefix) (kmsg.Request, error) {
	req := kmsg.RequestForKey(p.Key)
	if req == nil || p.Version < 0 || p.Version > req.MaxVersion() {
		return nil, errNoSuchVersion
	}
	req.SetVersion(p.Version)
	if req.IsFlexible() {
		skipTags(r)
	}
	if err := r.Complete(); err != nil {
		return nil, err
	}
	return req, req.ReadFrom(r.Src)
}

func malformed(p Prefix, cause error) error {
	return fmt.Errorf("malformed %s v%d request: %w", kmsg.NameForKey(p.Key), p.Version, cause)
}

func skipTags(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}
