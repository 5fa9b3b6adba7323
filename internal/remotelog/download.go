package remotelog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"time"

	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/storage/frame"
)

// download is one request for blocks that follow each other in an object. One worker loads them in turn, and each can be read as
// soon as it has arrived.
type download struct {
	reader *Reader
	object string
	end    int64 // It is the position after the last block.

	body   io.ReadCloser // It is nil until the first block has its room.
	failed bool
}

// loader returns the item.load of one of the blocks. Those after a block that fails are left out, and so are asked for afresh.
func (d *download) loader(row blockRow) func(context.Context, *item) (any, error) {
	return func(ctx context.Context, it *item) (any, error) {
		b := &block{key: it.key, row: row, buffer: it.buffer}
		var err error
		switch {
		case d.failed:
			err = errLeftOut
		case b.buffer != nil:
			err = d.intoBuffer(ctx, b)
		default:
			err = d.intoFile(ctx, it, b)
		}

		d.failed = err != nil
		if d.body != nil && (d.failed || row.Position+row.Bytes == d.end) {
			_ = d.body.Close() // What was read of it has been checked.
			d.body = nil
		}
		if err == nil {
			return b, nil
		}
		if b.buffer != nil {
			b.buffer.release()
		}
		return nil, err
	}
}

func (d *download) intoBuffer(ctx context.Context, b *block) error {
	data, err := b.buffer.space(b.row.Bytes)
	if err != nil {
		return err
	}
	return d.receive(ctx, b, func(position, size int64) ([]byte, error) {
		piece := data[position:][:size]
		_, err := io.ReadFull(d.body, piece)
		return piece, err
	})
}

func (d *download) intoFile(ctx context.Context, it *item, b *block) error {
	r := d.reader
	if err := r.fs.MkdirAll(r.dir); err != nil {
		return err
	}
	// To wait in the middle of a response would look like a store that has stalled.
	if err := r.makeRoom(ctx, it, max(b.row.Bytes, minBlockCost), d.body == nil); err != nil {
		return err
	}
	b.path, b.opening = filepath.Join(r.dir, strconv.FormatInt(r.lastFile.Add(1), 10)), make(chan struct{}, 1)
	file, err := r.fs.Create(b.path)
	if err == nil {
		buffer := bufpool.Get(int(min(b.row.Bytes, pieceBytes)))
		defer buffer.Release()
		err = d.receive(ctx, b, func(position, size int64) ([]byte, error) {
			piece := buffer.B[:size]
			if _, err := io.ReadFull(d.body, piece); err != nil {
				return nil, err
			}
			_, err := file.WriteAt(piece, position)
			return piece, err
		})
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		r.returnRoom(it)
		return errors.Join(err, r.fs.RemoveAll(b.path))
	}
	return nil
}

// receive checks a block, while keep moves each piece of it from the body to its place. An object that is too short has no footer,
// so a body that ends early is the network's doing and no damage.
func (d *download) receive(ctx context.Context, b *block, keep func(position, size int64) ([]byte, error)) error {
	row, isFirst, began := b.row, d.body == nil, time.Now()
	if isFirst {
		body, err := d.reader.Bucket.Store.Get(ctx, d.object, row.Position, d.end-row.Position)
		if err != nil {
			return err
		}
		d.body = body
	}
	var checksum uint32
	for position := int64(0); position < row.Bytes; position += pieceBytes {
		piece, err := keep(position, min(pieceBytes, row.Bytes-position))
		if err != nil {
			return err
		}
		checksum = frame.Checksum(checksum, piece)
	}
	if checksum != row.Checksum {
		return fmt.Errorf("%s %w: the block at byte %d fails its checksum", d.object, ErrDamaged, row.Position)
	}
	b.cameQuickly = isFirst && row.Bytes > maxBlockBytes*3/4 && time.Since(began) <= quickBlock
	return nil
}
