package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// sendfileSize is the smallest range that is worth system calls of its own.
	sendfileSize = 32 << 10
	// stagingSize bounds the record bytes that one connection copies at a time.
	stagingSize = 256 << 10
	// responseRoom is enough for most replies, so that encoding seldom allocates.
	responseRoom = 4 << 10
)

// Preparer is Records that can get the records after them ready for the client's next fetch.
type Preparer interface {
	// PrepareNext may be called once all replies have been written, and before Release. It may read from the disk.
	PrepareNext()
}

// Responses gathers replies so that they leave in as few writes as possible.
// The zero value is ready, and holds no buffer whenever it is empty.
type Responses struct {
	encoded *bufpool.Buffer // the frames, without the record bytes that the splices stand for
	splices []splice        // sorted by their position in encoded
	spliced int             // the total length of the splices, in bytes
	// prepares is set by PrepareAfterFlush.
	prepares bool
}

// Len returns the number of bytes waiting to be written.
func (w *Responses) Len() int {
	if w.encoded == nil {
		return 0
	}
	return len(w.encoded.B) + w.spliced
}

// Memory returns about how many bytes Flush will hold while it writes.
func (w *Responses) Memory() int {
	if w.encoded == nil {
		return 0
	}
	return len(w.encoded.B) + min(w.stagedBytes(), stagingSize)
}

// Add encodes one reply. For a Fetch, records is either empty or has one element for each partition. A nil element means that
// the partition's own RecordBatches are to be sent.
//
// Add takes over releasing the records, even if it fails. A failed Add leaves w as it was.
func (w *Responses) Add(correlationID int32, resp kmsg.Response, records []Records) error {
	if w.encoded == nil {
		w.encoded = bufpool.Get(2 * responseRoom)
		w.encoded.B = w.encoded.B[:0]
	}
	w.encoded.Grow(responseRoom)

	// The first four bytes are for the frame's size, which is known only at the end.
	start := len(w.encoded.B)
	e := fetchEncoder{buf: append(w.encoded.B, 0, 0, 0, 0), splices: w.splices}
	e.buf = kbin.AppendInt32(e.buf, correlationID)
	if hasHeaderTags(resp) {
		e.buf = append(e.buf, 0) // The header has no tagged fields.
	}
	if fetch, ok := resp.(*kmsg.FetchResponse); ok {
		e.response(fetch, records)
	} else {
		// Kmsg returns nil if a string does not fit its length field.
		e.buf = resp.AppendTo(e.buf)
		if e.buf == nil {
			e.err = errLongString
		}
	}

	spliced := 0
	for _, s := range e.splices[len(w.splices):] {
		spliced += s.records.Len()
	}
	size := len(e.buf) - start - SizeLen + spliced
	if size > math.MaxInt32 {
		e.err = errors.New("it is larger than a frame can be")
	}
	if e.err != nil {
		ReleaseAll(records)
		return fmt.Errorf("encode %s v%d response: %w", private.NameForKey(resp.Key()), resp.GetVersion(), e.err)
	}

	binary.BigEndian.PutUint32(e.buf[start:], uint32(size))
	w.encoded.B, w.splices = e.buf, e.splices
	w.spliced += spliced
	return nil
}

// hasHeaderTags reports whether the response's header ends with tagged fields. That of ApiVersions never does, because a
// client must be able to read it before it knows which versions the broker has.
func hasHeaderTags(resp kmsg.Response) bool {
	return resp.IsFlexible() && resp.Key() != int16(kmsg.ApiVersions)
}

// Flush writes everything to c and empties w, calling progress after each write.
// After an error c may have been sent part of a frame, and must be closed.
func (w *Responses) Flush(c net.Conn, progress func()) error {
	defer w.Discard()
	write := func(p []byte) error {
		if len(p) == 0 {
			return nil
		}
		_, err := c.Write(p)
		progress()
		return err
	}

	if w.encoded == nil {
		return nil
	}
	if len(w.splices) == 0 {
		return write(w.encoded.B)
	}

	// Small ranges are copied into staging, between the encoded bytes, so that many partitions leave in one write.
	staging := bufpool.Get(0)
	defer staging.Release()
	staging.Grow(min(len(w.encoded.B)+w.stagedBytes(), stagingSize))
	at := 0
	for _, s := range w.splices {
		staging.B = append(staging.B, w.encoded.B[at:s.at]...)
		at = s.at
		n := s.records.Len()
		if n >= sendfileSize || len(staging.B)+n > stagingSize {
			if err := write(staging.B); err != nil {
				return err
			}
			staging.B = staging.B[:0]
		}
		if err := sendOrStage(c, staging, s.records); err != nil {
			return fmt.Errorf("send records: %w", err)
		}
	}

	staging.B = append(staging.B, w.encoded.B[at:]...)
	err := write(staging.B)
	// If the reply ends with a range that was sent directly, nothing is staged and write reports no progress.
	progress()
	if err == nil && w.prepares {
		w.prepareNext(progress)
	}
	return err
}

// PrepareAfterFlush has the next Flush call each Preparer. That takes time, so no other request should be waiting.
func (w *Responses) PrepareAfterFlush() { w.prepares = true }

// prepareNext uses the time in which the client works on the replies.
func (w *Responses) prepareNext(progress func()) {
	for _, s := range w.splices {
		if records, prepares := s.records.(Preparer); prepares && s.records.Len() >= sendfileSize {
			records.PrepareNext()
			progress()
		}
	}
}

// stagedBytes is the number of record bytes that Flush will copy through memory.
func (w *Responses) stagedBytes() (n int) {
	for _, s := range w.splices {
		if size := s.records.Len(); size < sendfileSize {
			n += size
		}
	}
	return n
}

// sendOrStage sends a large range straight to c, and appends a small one to staging. For a large one, staging must be empty.
func sendOrStage(c net.Conn, staging *bufpool.Buffer, records Records) error {
	n, at := records.Len(), len(staging.B)
	if n >= sendfileSize {
		return records.SendTo(c)
	}
	staging.Grow(n)
	staging.B = staging.B[:at+n]
	return records.CopyTo(staging.B[at:])
}

// Discard empties w without writing.
func (w *Responses) Discard() {
	for _, s := range w.splices {
		s.records.Release()
	}
	w.encoded.Release()
	*w = Responses{}
}

// ReleaseAll releases those of records that are not nil.
func ReleaseAll(records []Records) {
	for _, r := range records {
		if r != nil {
			r.Release()
		}
	}
}
