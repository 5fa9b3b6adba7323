package remotelog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/frame"
)

// maxSlicesPerObject bounds the files that an upload holds open, in a log of very many tiny segments.
const maxSlicesPerObject = 128

// Writer makes the objects and the manifest for a partition's next pointer. Nothing that it writes counts until that pointer is
// committed. After an error it is of no more use.
type Writer struct {
	// Term goes into the names of the objects. It is set before the first is written.
	Term Term

	log      Log
	reader   *Reader
	manifest Manifest
	next     image.RemotePointer
	nowMs    int64
}

// Edit begins the successor of log's pointer, for a leader in an epoch. LossyEpoch is the partition's.
func (r *Reader) Edit(ctx context.Context, log Log, leaderEpoch, lossyEpoch int32, nowMs int64) (*Writer, error) {
	w := r.Rewrite(log, log.Pointer.Start, leaderEpoch, nowMs)
	w.next.End, w.next.LastEpoch, w.next.WholeMs = log.Pointer.End, log.Pointer.LastEpoch, log.Pointer.WholeMs
	if !log.Pointer.HasRecords() {
		return w, nil
	}
	current, err := r.loadManifest(ctx, log)
	if err != nil {
		return nil, err
	}
	// The cache shares the manifest with readers.
	w.manifest = Manifest{
		Pages: slices.Clone(current.Pages), Objects: slices.Clone(current.Objects), Epochs: slices.Clone(current.Epochs),
		Aborted: slices.Clone(current.abortsUnder(log.Pointer)),
	}
	// An election that lost records may have lost the markers too. Such a transaction would seem to be open for ever, and a later
	// restore would abort all that its producer has written since.
	if !log.Pointer.Restored && lossyEpoch <= log.Pointer.Manifest.Epoch {
		w.manifest.Open = slices.Clone(current.Open)
	}
	return w, nil
}

// Rewrite begins a successor of log's pointer that shares no object with it, and starts at start.
func (r *Reader) Rewrite(log Log, start int64, leaderEpoch int32, nowMs int64) *Writer {
	next := image.RemotePointer{
		Mode: log.Pointer.Mode, Sequence: log.Pointer.Sequence + 1, Start: start, End: start, LastEpoch: -1, LeaderEpoch: leaderEpoch,
	}
	return &Writer{log: log, reader: r, next: next, nowMs: nowMs}
}

// End returns the offset after the last that the writer has.
func (w *Writer) End() int64 { return w.next.End }

func (w *Writer) newName() image.ObjectName {
	random := uint64(w.Term)<<termShift | rand.Uint64N(1<<termShift)
	return image.ObjectName{Sequence: w.next.Sequence, Epoch: w.next.LeaderEpoch, Random: random}
}

// Upload writes one object with the next batches of local that lie below limit, and reports whether there were any. Limit must be at
// most the last stable offset.
func (w *Writer) Upload(ctx context.Context, local *storage.Log, limit int64) (uploaded bool, err error) {
	from := max(w.next.End, local.Offsets().Start)
	body := &objectBody{writer: w, entry: Entry{Name: w.newName(), Base: from, End: from, MaxTimestamp: -1, OldestMs: math.MaxInt64}}
	defer body.release()
	if err := body.locate(local, limit); err != nil || from >= limit {
		return false, err
	}
	if len(body.slices) == 0 {
		return true, w.uploadGap(ctx, body.entry, limit, local.EpochAt(limit-1))
	}
	aborts, err := local.AbortsBetween(from, body.entry.End)
	if err != nil {
		return false, err
	}
	for _, txn := range aborts {
		body.footer.aborts = append(body.footer.aborts, Abort{txn.ProducerID, txn.FirstOffset, txn.MarkerOffset})
	}
	// If a power cut left the only replica shorter than the bucket, it would have to start again from there.
	if err := local.Sync(body.entry.End); err != nil {
		return false, err
	}

	body.entry.FooterBytes = int64(len(encode(body.footer.fields)))
	key := w.log.Dir.key(body.entry.Name, logSuffix)
	if err := w.log.Dir.store.Put(ctx, key, body, body.entry.Bytes+body.entry.FooterBytes); err != nil {
		return false, err
	}
	if !body.footerSent {
		return false, fmt.Errorf("the store has acknowledged %s without reading all of it", key)
	}
	w.manifest.Objects = append(w.manifest.Objects, body.entry)
	w.next.End, w.next.LastEpoch = body.entry.End, w.manifest.Epochs.Latest()
	return true, nil
}

// uploadGap writes an object for offsets that compaction has emptied, up to end. It holds a batch without records, so that a log which
// is made from the bucket still ends there, and gives no offset out again.
func (w *Writer) uploadGap(ctx context.Context, entry Entry, end int64, leaderEpoch int32) error {
	empty, err := batch.Build(batch.NoProducer(), []batch.Record{{Timestamp: w.nowMs}}).Filter(func(batch.Record) bool { return false }, -1)
	if err != nil {
		return err
	}
	empty.SetBaseOffset(end - 1)
	empty.SetLeaderEpoch(leaderEpoch)
	w.manifest.Epochs.Assign(leaderEpoch, end-1)
	entry.End, entry.Bytes, entry.OldestMs, entry.NewestMs = end, int64(len(empty)), w.nowMs, w.nowMs
	w.next.End, w.next.LastEpoch = end, leaderEpoch
	return w.addSmallObject(ctx, entry, empty, nil)
}

// addSmallObject writes an object of one block, and lists it last.
func (w *Writer) addSmallObject(ctx context.Context, entry Entry, batches []byte, aborts []Abort) error {
	row := blockRow{End: entry.End, Bytes: entry.Bytes, MaxTimestamp: entry.MaxTimestamp, Checksum: frame.Checksum(0, batches)}
	end := encode((&footer{blocks: []blockRow{row}, aborts: aborts}).fields)
	entry.Name, entry.FooterBytes = w.newName(), int64(len(end))
	w.manifest.Objects = append(w.manifest.Objects, entry)
	return put(ctx, w.log.Dir.store, w.log.Dir.key(entry.Name, logSuffix), append(batches, end...))
}

// objectBody reads an object's batches from the log while they are sent, a piece at a time, and learns on the way what the footer
// and the manifest say of them. So an upload needs little memory.
type objectBody struct {
	writer *Writer
	entry  Entry
	footer footer
	slices []*storage.Slice // There is one for each block.

	block, position int // They say which bytes are read next.
	buffer          *bufpool.Buffer
	unsent          []byte
	footerSent      bool
}

// locate finds the object's blocks, and has the log check them.
func (o *objectBody) locate(local *storage.Log, limit int64) error {
	for o.entry.Bytes < MaxObjectBytes && len(o.slices) < maxSlicesPerObject {
		room := MaxObjectBytes - o.entry.Bytes
		slice, err := local.Read(o.entry.End, limit, int(min(room, maxBlockBytes)), room >= maxBlockBytes)
		if err != nil || slice == nil {
			return err
		}
		o.slices = append(o.slices, slice)
		row := blockRow{End: slice.EndOffset(), Position: o.entry.Bytes, Bytes: int64(slice.Len()), MaxTimestamp: -1}
		o.footer.blocks = append(o.footer.blocks, row)
		o.entry.End, o.entry.Bytes = row.End, o.entry.Bytes+row.Bytes
	}
	return nil
}

func (o *objectBody) release() {
	for _, slice := range o.slices {
		slice.Release()
	}
	if o.buffer != nil {
		o.buffer.Release()
	}
}

func (o *objectBody) Read(p []byte) (int, error) {
	switch {
	case len(o.unsent) > 0:
	case o.block < len(o.slices):
		if err := o.readPiece(); err != nil {
			return 0, fmt.Errorf("read the log: %w", err)
		}
	case !o.footerSent:
		o.unsent, o.footerSent = encode(o.footer.fields), true
	default:
		return 0, io.EOF
	}
	n := copy(p, o.unsent)
	o.unsent = o.unsent[n:]
	return n, nil
}

func (o *objectBody) readPiece() error {
	if o.buffer == nil {
		o.buffer = bufpool.Get(int(min(o.entry.Bytes, pieceBytes)))
	}
	slice, row := o.slices[o.block], &o.footer.blocks[o.block]
	read := func(p []byte) error { return slice.CopyPart(p, o.position) }
	piece, err := readBatches(o.buffer, read, slice.Len()-o.position, pieceBytes)
	if err != nil {
		return err
	}
	for b := range batchesOf(piece) {
		if err := b.CheckCRC(); err != nil {
			return err
		}
		o.note(b, row)
	}
	row.Checksum = frame.Checksum(row.Checksum, piece)
	o.unsent, o.position = piece, o.position+len(piece)
	if o.position == slice.Len() {
		o.block, o.position = o.block+1, 0
	}
	return nil
}

func (o *objectBody) note(b batch.Batch, row *blockRow) {
	o.writer.manifest.Epochs.Assign(b.LeaderEpoch(), b.BaseOffset())
	o.writer.manifest.Open.Apply(b)
	ms := b.MaxTimestamp()
	if b.Count() > 0 {
		row.MaxTimestamp, o.entry.MaxTimestamp = max(row.MaxTimestamp, ms), max(o.entry.MaxTimestamp, ms)
	}
	if ms < 0 {
		ms = o.writer.nowMs
	}
	o.entry.OldestMs, o.entry.NewestMs = min(o.entry.OldestMs, ms), max(o.entry.NewestMs, ms)
}

// Finish writes the manifest, without what lies below start, and returns the pointer to commit.
func (w *Writer) Finish(ctx context.Context, start int64) (image.RemotePointer, error) {
	m, next := &w.manifest, w.next
	next.Start = max(next.Start, start)
	next.Summary = image.RemoteSummary{From: next.Start}
	if next.Start > next.End {
		return next, errors.New("the log's start is beyond its uploads")
	}
	if next.Start == next.End {
		return next, nil
	}

	m.Pages, m.Objects = above(m.Pages, next.Start), above(m.Objects, next.Start)
	m.Epochs.TruncateFromStart(next.Start)
	m.Aborted = slices.DeleteFunc(m.Aborted, func(a Abort) bool { return a.MarkerOffset <= next.Start })
	// The newest objects stay in the manifest, where they can still be merged.
	for len(m.Objects) >= PageEntries+mergeCount {
		if err := w.writePage(ctx); err != nil {
			return next, err
		}
	}
	var err error
	next.Summary, err = m.summarize(next.Start, w.reader.pageLoader(ctx, w.log.Dir))
	if err != nil {
		return next, err
	}

	next.Manifest = w.newName()
	key, data := w.log.Dir.key(next.Manifest, manifestSuffix), encode(m.fields)
	if err := put(ctx, w.log.Dir.store, key, data); err != nil {
		return next, err
	}
	m.Objects = slices.Clone(m.Objects) // The cache keeps the list, whose capacity an append may have doubled.
	w.reader.supersede(w.log.manifestKey(), key, m, len(data))
	return next, nil
}

func (w *Writer) writePage(ctx context.Context) error {
	m := &w.manifest
	moved := page(m.Objects[:PageEntries])
	entry := sumOf(moved)
	entry.Name = w.newName()
	m.Pages, m.Objects = append(m.Pages, entry), m.Objects[PageEntries:]
	return put(ctx, w.log.Dir.store, w.log.Dir.key(entry.Name, pageSuffix), encode(moved.fields))
}
