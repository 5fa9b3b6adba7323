package replica

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/storage"
)

// A Leader's readers are inside the broker and look at each batch, so they get copies in memory, where a fetch gets a
// stretch of a file.

// Batches is a run of whole batches.
type Batches struct {
	Bytes []byte
	// Aborted lists, for ReadCommitted, the transactions whose records the reader has to drop.
	Aborted []storage.AbortedTransaction
}

// Read returns whole batches from offset on, committed or not, and nil at the log's end.
func (l *Leader) Read(offset int64, maxBytes int) ([]byte, error) {
	read, err := l.ReadBatches(offset, math.MaxInt64, maxBytes, true, ReadToEnd)
	return read.Bytes, err
}

// ReadInto is Read for a caller that reads a lot. It uses the memory of buffer if that is large enough, and reads the file only once.
func (l *Leader) ReadInto(buffer []byte, offset int64, maxBytes int) ([]byte, error) {
	log, err := l.log()
	if err != nil {
		return buffer[:0], err
	}
	slice, err := log.ReadToCopy(offset, math.MaxInt64, maxBytes, true)
	if err != nil || slice == nil {
		return buffer[:0], l.p.ClientError(err)
	}
	defer slice.Release()

	buffer = slices.Grow(buffer[:0], slice.Len())[:slice.Len()]
	if err := slice.CopyTo(buffer); err != nil {
		return buffer[:0], l.p.ClientError(err)
	}
	return buffer, nil
}

// ReadBatches is storage.Log.Read into memory, from either tier. It does not wait for the bucket: see IsDownloading.
func (l *Leader) ReadBatches(offset, limit int64, maxBytes int, atLeastOne bool, isolation Isolation) (Batches, error) {
	read, err := l.readLocalBatches(offset, limit, maxBytes, atLeastOne, isolation)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		read, err = l.ReadRemote(offset, limit, maxBytes, atLeastOne)
	}
	if isolation != ReadCommitted {
		read.Aborted = nil
	}
	return read, err
}

func (l *Leader) readLocalBatches(offset, limit int64, maxBytes int, atLeastOne bool, isolation Isolation) (Batches, error) {
	log, err := l.log()
	if err != nil {
		return Batches{}, err
	}
	slice, err := log.Read(offset, limit, maxBytes, atLeastOne)
	if err != nil || slice == nil {
		return Batches{}, l.p.ClientError(err)
	}
	defer slice.Release()

	read := Batches{Bytes: make([]byte, slice.Len())}
	err = slice.CopyTo(read.Bytes)
	if err == nil && isolation == ReadCommitted {
		read.Aborted, err = log.AbortedTransactions(offset, slice.EndOffset())
	}
	if err != nil {
		return Batches{}, l.p.ClientError(err)
	}
	return read, nil
}

// ReadPart fills part with the bytes at a position of the batch that holds offset. The batch's CRC cannot vouch for a part, so
// the caller checks the bytes, and calls Suspect if they are wrong.
func (l *Leader) ReadPart(offset int64, position int, part []byte) error {
	log, err := l.log()
	if err != nil {
		return err
	}
	slice, err := log.ReadUnchecked(offset, math.MaxInt64, 0, true)
	if err != nil {
		return l.p.ClientError(err)
	}
	defer slice.Release()
	return l.p.ClientError(slice.CopyPart(part, position))
}

// Suspect reports that what was read at offset failed its checksum.
func (l *Leader) Suspect(offset int64) { l.p.Log().Suspect(offset) }

// Readable returns the offsets that a consumer may read, from start up to limit. Watch tells when limit moves.
func (l *Leader) Readable(isolation Isolation) (start, limit int64, err error) {
	offsets, err := l.p.Visible()
	if err == nil {
		err = l.CheckLease()
	}
	return offsets.Start, isolation.limit(offsets), err
}

// OffsetAt answers as ListOffsets answers a read_uncommitted consumer.
func (l *Leader) OffsetAt(timestamp int64) (int64, error) {
	var found storage.TimeOffset
	err := l.p.AwaitDownload(func() (err error) {
		found, err = l.p.ListOffset(OffsetQuery{Timestamp: timestamp, LeaderEpoch: l.epoch})
		return err
	})
	return found.Offset, err
}

// BytesBetween returns the size of the batches from offset up to limit, for a reader that waits until there are enough bytes.
// It returns enough if more waiting is pointless: after an error, or when one read would not take them all.
func (l *Leader) BytesBetween(offset, limit int64, enough int) int {
	slice, err := l.p.Log().ReadUnchecked(offset, limit, enough, true)
	defer slice.Release()
	switch {
	case err != nil:
		return enough
	case slice == nil:
		return 0
	case slice.More():
		return enough
	}
	return slice.Len()
}
