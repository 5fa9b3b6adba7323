package remotelog

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strconv"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/epoch"
)

// The methods of Reader that take no context never wait for the store. They begin the downloads that they need, and fail with a
// *Pending until those have ended.

// Log is a partition's records in the bucket, as one pointer has them.
type Log struct {
	Dir     Dir
	Pointer *image.RemotePointer
	// Wake, unless it is nil, is called when a call that was pending is worth repeating.
	Wake func()
}

func (l Log) manifestKey() string { return l.Dir.key(l.Pointer.Manifest, manifestSuffix) }

// stored is a pointer to something that is kept in memory once it has been decoded.
type stored[T any] interface {
	*T
	fields(*codec.Codec)
}

// getStored is Reader.get for a manifest, a page or a footer.
func getStored[T any, P stored[T]](r *Reader, log Log, key string, offset, length int64, ahead bool) (P, error) {
	value, err := r.get(key, log.Wake, ahead, func(ctx context.Context, it *item) (any, error) {
		value := P(new(T))
		size, err := load(ctx, log.Dir.store, key, offset, length, value.fields)
		it.cost = int64(size)
		return value, err
	})
	if err != nil {
		return nil, err
	}
	return value.(P), nil
}

// loadStored is getStored for a leader's own work, which waits for the store but not behind consumers' downloads.
func loadStored[T any, P stored[T]](ctx context.Context, r *Reader, key string) (P, error) {
	if value := r.cached(key); value != nil {
		return value.(P), nil
	}
	value := P(new(T))
	size, err := load(ctx, r.Bucket.Store, key, 0, objectstore.Whole, value.fields)
	if err == nil {
		r.supersede("", key, value, size)
	}
	return value, err
}

func (r *Reader) loadManifest(ctx context.Context, log Log) (*Manifest, error) {
	return loadStored[Manifest](ctx, r, log.manifestKey())
}

func (r *Reader) pageLoader(ctx context.Context, dir Dir) pageLoader {
	return func(entry Entry) (page, error) {
		p, err := loadStored[page](ctx, r, dir.key(entry.Name, pageSuffix))
		return *p, err
	}
}

// Objects yields the objects that count, or else an error. The pointer must have records.
func (r *Reader) Objects(ctx context.Context, log Log) iter.Seq2[Entry, error] {
	m, err := r.loadManifest(ctx, log)
	if err != nil {
		return func(yield func(Entry, error) bool) { yield(Entry{}, err) }
	}
	return m.objects(log.Pointer.Start, r.pageLoader(ctx, log.Dir), nil)
}

// Summarize describes the objects as they are once the log starts at start.
func (r *Reader) Summarize(ctx context.Context, log Log, start int64) (image.RemoteSummary, error) {
	if start >= log.Pointer.End {
		return image.RemoteSummary{From: start}, nil
	}
	m, err := r.loadManifest(ctx, log)
	if err != nil {
		return image.RemoteSummary{}, err
	}
	return m.summarize(start, r.pageLoader(ctx, log.Dir))
}

func (r *Reader) manifest(log Log) (*Manifest, error) {
	if !log.Pointer.HasRecords() {
		return &Manifest{}, nil
	}
	return getStored[Manifest](r, log, log.manifestKey(), 0, objectstore.Whole, false)
}

// Epochs returns where each leader epoch began. The caller must not change the result.
func (r *Reader) Epochs(log Log) (epoch.History, error) {
	m, err := r.manifest(log)
	if err != nil {
		return nil, err
	}
	return m.Epochs, nil
}

// place is a block and where it lies.
type place struct {
	object      string
	objectBytes int64
	footer      *footer
	row         blockRow
	base        int64 // The block stands for the offsets from here up to row.End.
}

// key names the block in the cache.
func (p place) key() string { return p.object + "@" + strconv.FormatInt(p.row.Position, 10) }

func (p place) endsObject() bool { return p.row.Position+p.row.Bytes == p.objectBytes }

func (p place) follows(before place) bool {
	return p.object == before.object && p.row.Position == before.row.Position+before.row.Bytes
}

// places yields the blocks that end above offset, begin below limit and have a timestamp of at least minMs. It
// yields an error in the place of those that are not known yet.
func (r *Reader) places(log Log, m *Manifest, offset, limit, minMs int64, ahead bool) iter.Seq2[place, error] {
	loadPage := func(entry Entry) (page, error) {
		p, err := getStored[page](r, log, log.Dir.key(entry.Name, pageSuffix), 0, objectstore.Whole, ahead)
		if err != nil {
			return nil, err
		}
		return *p, nil
	}
	wanted := func(e Entry) bool { return e.Base < limit && e.MaxTimestamp >= minMs }
	return func(yield func(place, error) bool) {
		for entry, err := range m.objects(offset, loadPage, wanted) {
			at := place{object: log.Dir.key(entry.Name, logSuffix), objectBytes: entry.Bytes}
			if err == nil {
				at.footer, err = getStored[footer](r, log, at.object, entry.Bytes, entry.FooterBytes, ahead)
			}
			if err != nil {
				if !yield(at, err) {
					return
				}
				continue
			}
			at.base = entry.Base
			for _, at.row = range at.footer.blocks {
				isWanted := at.row.End > offset && at.base < limit && at.row.MaxTimestamp >= minMs
				if isWanted && !yield(at, nil) {
					return
				}
				at.base = at.row.End
			}
		}
	}
}

const anyTime = -1

func (r *Reader) getBlock(log Log, at place) (*block, error) {
	d := &download{reader: r, object: at.object, end: at.row.Position + at.row.Bytes}
	value, err := r.get(at.key(), log.Wake, false, d.loader(at.row))
	if err != nil {
		return nil, err
	}
	return value.(*block), nil
}

// useBlock calls use with the block open. If use succeeds, it has taken over the duty to close it. A block that has been evicted
// meanwhile, or is damaged, is downloaded again.
func (r *Reader) useBlock(log Log, at place, use func(*block) error) error {
	for {
		b, err := r.getBlock(log, at)
		if err != nil {
			return err
		}
		err = b.open(r.fs)
		if err == nil {
			err = use(b)
			if err == nil {
				return nil
			}
			b.close()
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errBadFile) {
			return err
		}
		r.forget(b)
	}
}

// Read is storage.Log.Read for the bucket. The batches come from one block. If the bucket has none from offset on, the slice is nil
// and exhausted is true.
func (r *Reader) Read(log Log, offset, limit int64, maxBytes int, atLeastOne bool) (slice *Slice, exhausted bool, err error) {
	m, err := r.manifest(log)
	if err != nil {
		return nil, false, err
	}
	for at, err := range r.places(log, m, offset, log.Pointer.End, anyTime, false) {
		if err != nil {
			return nil, false, err
		}
		err = r.useBlock(log, at, func(b *block) (err error) {
			slice, err = b.slice(offset, limit, maxBytes, atLeastOne)
			return err
		})
		if maxBytes >= aheadFromBytes && (err == nil || IsPending(err)) {
			r.readAhead(log, m, at, limit)
		}
		if err != nil {
			return nil, false, err
		}
		if slice.Len() == 0 {
			slice.Release()
			return nil, false, nil
		}
		if slice.to == at.row.Bytes {
			r.pass(at)
		}
		for _, abort := range slices.Concat(at.footer.aborts, m.abortsUnder(log.Pointer)) {
			if abort.FirstOffset < slice.endOffset && abort.MarkerOffset > offset {
				slice.aborts = append(slice.aborts, abort)
			}
		}
		return slice, false, nil
	}
	return nil, true, nil
}

// slice returns the open block's batches from the one that holds offset, as far as they lie below limit and fit maxBytes.
func (b *block) slice(offset, limit int64, maxBytes int, atLeastOne bool) (*Slice, error) {
	s := &Slice{block: b, more: true}
	err := b.each(offset, maxBytes, func(next batch.Batch, position int64) bool {
		isFirst := s.Len() == 0
		if isFirst {
			s.from, s.to = position, position
		}
		s.more = next.LastOffset() < limit
		fits := s.Len()+len(next) <= maxBytes || isFirst && atLeastOne
		if !s.more || !fits {
			return false
		}
		s.to, s.endOffset = s.to+int64(len(next)), next.LastOffset()+1
		return true
	})
	s.more = s.more && s.endOffset < limit
	return s, err
}
