package remotelog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/epoch"
	"github.com/klamm-mq/klamm/storage/frame"
)

// PageEntries is how many objects move from a manifest to a page at a time.
const PageEntries = 1000

// Entry describes an object, or all the objects of a page.
type Entry struct {
	Name image.ObjectName
	// It stands for the offsets from Base up to End. Its first batch may begin below Base.
	Base, End int64
	// Bytes is the size of the batches, after which an object has its footer.
	Bytes, FooterBytes int64
	// MaxTimestamp is the highest of any record, or -1.
	MaxTimestamp int64
	// OldestMs and NewestMs are the lowest and highest of the batches' times, with the time of the upload for batches that have none.
	OldestMs, NewestMs int64
}

func entryFields(c *codec.Codec, e *Entry) {
	e.Name.Fields(c)
	c.Int64s(&e.Base, &e.End, &e.Bytes, &e.FooterBytes, &e.MaxTimestamp, &e.OldestMs, &e.NewestMs)
	c.Require(0 <= e.Base && e.Base < e.End && e.Bytes > 0 && e.FooterBytes >= 0, "an entry is empty")
}

// sumOf returns an entry without a name that stands for all the given ones.
func sumOf(entries []Entry) Entry {
	sum := Entry{Base: entries[0].Base, MaxTimestamp: -1, OldestMs: entries[0].OldestMs, NewestMs: entries[0].NewestMs}
	for _, e := range entries {
		sum.End, sum.Bytes, sum.MaxTimestamp = e.End, sum.Bytes+e.Bytes, max(sum.MaxTimestamp, e.MaxTimestamp)
		sum.OldestMs, sum.NewestMs = min(sum.OldestMs, e.OldestMs), max(sum.NewestMs, e.NewestMs)
	}
	return sum
}

// above returns those of the entries, which are in order, that end above offset.
func above(entries []Entry, offset int64) []Entry {
	return entries[sort.Search(len(entries), func(i int) bool { return entries[i].End > offset }):]
}

// Abort is an aborted transaction. It has no batch from MarkerOffset on.
type Abort struct{ ProducerID, FirstOffset, MarkerOffset int64 }

func abortFields(c *codec.Codec, a *Abort) { c.Int64s(&a.ProducerID, &a.FirstOffset, &a.MarkerOffset) }

// OpenTransaction is one that has batches in the bucket, and no marker there.
type OpenTransaction struct {
	ProducerID, FirstOffset int64
	ProducerEpoch           int16
}

// OpenTransactions follows a log's batches.
type OpenTransactions []OpenTransaction

// Apply takes in the next batch.
func (open *OpenTransactions) Apply(b batch.Batch) {
	if !b.Transactional() {
		return
	}
	i := slices.IndexFunc(*open, func(txn OpenTransaction) bool { return txn.ProducerID == b.ProducerID() })
	switch {
	case b.Control() && i >= 0:
		*open = slices.Delete(*open, i, i+1)
	case !b.Control() && i < 0:
		*open = append(*open, OpenTransaction{b.ProducerID(), b.BaseOffset(), b.ProducerEpoch()})
	}
}

// Manifest lists a partition's objects. It may begin with some that lie below the pointer's start, which no longer count.
type Manifest struct {
	// Pages stand for the older objects. Both lists are in the order of the offsets.
	Pages, Objects []Entry
	Epochs         epoch.History
	Open           OpenTransactions
	// Aborted lists the transactions that a restore has cut short. The footers of their objects were written too early to know.
	Aborted []Abort
}

func (m *Manifest) fields(c *codec.Codec) {
	codec.List(c, &m.Pages, entryFields)
	codec.List(c, &m.Objects, entryFields)
	codec.List(c, &m.Epochs, func(c *codec.Codec, start *epoch.Start) {
		codec.Number(c, &start.Epoch)
		codec.Number(c, &start.Offset)
	})
	codec.List(c, &m.Open, func(c *codec.Codec, txn *OpenTransaction) {
		c.Int64s(&txn.ProducerID, &txn.FirstOffset)
		codec.Number(c, &txn.ProducerEpoch)
	})
	codec.List(c, &m.Aborted, abortFields)
}

// abortsUnder returns the aborted transactions that no footer lists, for the pointer that names the manifest.
func (m *Manifest) abortsUnder(pointer *image.RemotePointer) []Abort {
	aborts := slices.Clip(m.Aborted)
	if pointer.Restored {
		for _, txn := range m.Open {
			aborts = append(aborts, Abort{txn.ProducerID, txn.FirstOffset, pointer.End})
		}
	}
	return aborts
}

// page is the objects that one entry of Manifest.Pages stands for.
type page []Entry

func (p *page) fields(c *codec.Codec) { codec.List(c, p, entryFields) }

// pageLoader returns the page that an entry names.
type pageLoader func(Entry) (page, error)

// objects yields the objects that end above offset, or an error in the place of those of a page. If wanted is not nil, it leaves
// out the objects and whole pages that fail it.
func (m *Manifest) objects(offset int64, loadPage pageLoader, wanted func(Entry) bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		yieldAll := func(entries []Entry) bool {
			for _, e := range above(entries, offset) {
				if (wanted == nil || wanted(e)) && !yield(e, nil) {
					return false
				}
			}
			return true
		}
		for _, entry := range above(m.Pages, offset) {
			if wanted != nil && !wanted(entry) {
				continue
			}
			entries, err := loadPage(entry)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			if !yieldAll(entries) {
				return
			}
		}
		yieldAll(m.Objects)
	}
}

// summarize describes the objects that end above start. It loads at most the first page.
func (m *Manifest) summarize(start int64, loadPage pageLoader) (image.RemoteSummary, error) {
	entries := slices.Concat(above(m.Pages, start), above(m.Objects, start))
	if len(above(m.Pages, start)) > 0 {
		first, err := loadPage(entries[0])
		if err != nil {
			return image.RemoteSummary{}, err
		}
		entries = slices.Concat(above(first, start), entries[1:])
	}
	if len(entries) == 0 {
		return image.RemoteSummary{From: start}, nil
	}
	sum, first := sumOf(entries), entries[0]
	return image.RemoteSummary{
		From: start, Bytes: sum.Bytes, NewestMs: sum.NewestMs, FirstBytes: first.Bytes, FirstMs: first.NewestMs,
		FirstEpoch: m.Epochs.At(start),
	}, nil
}

// ErrUnknownFormat means that a later release has written an object.
var ErrUnknownFormat = errors.New("a later release wrote it")

// encode returns a frame that holds the format level and then the fields.
func encode(fields func(*codec.Codec)) []byte {
	return frame.Encode(codec.Encode(func(c *codec.Codec) {
		codec.Number(c, new(format.Level(format.TieredStorage)))
		fields(c)
	}))
}

// decode reverses encode.
func decode(data []byte, fields func(*codec.Codec)) error {
	payload, rest, err := frame.Decode(data)
	if err != nil || len(rest) > 0 {
		return fmt.Errorf("%w: it fails its checksum", ErrDamaged)
	}
	return codec.Decode(payload, ErrDamaged, func(c *codec.Codec) {
		var level format.Level
		codec.Number(c, &level)
		if !level.Known() {
			c.Fail(ErrUnknownFormat)
		}
		fields(c)
	})
}

// load reads and decodes an object or a range of one, and returns its size.
func load(ctx context.Context, store objectstore.Store, key string, offset, length int64, fields func(*codec.Codec)) (int, error) {
	data, err := objectstore.ReadAll(ctx, store, key, offset, length)
	if err != nil {
		return 0, err
	}
	if err := decode(data, fields); err != nil {
		return 0, fmt.Errorf("%s: %w", key, err)
	}
	return len(data), nil
}
