package console

import (
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	pageRecords = 50
	fetchBytes  = 1 << 20
	// A page ends early after this many fetches. Its links go on from where it ended, so no record is passed over.
	pageFetches = 64
)

var errPageFull = errors.New("the page is full")

// fetch reads from the batch that holds an offset, or from the next one if compaction has removed that.
type fetch func(offset int64) ([]batch.Batch, error)

// rowsBetween returns the first pageRecords records in [from, to), and the offset below which none was left out.
func rowsBetween(batches []batch.Batch, from, to int64) (rows []recordRow, covered int64, err error) {
	covered = from
	for _, b := range batches {
		if b.BaseOffset() >= to {
			return rows, to, nil
		}
		err := b.Each(func(r batch.Record) error {
			if r.Offset < from || r.Offset >= to {
				return nil
			}
			if len(rows) == pageRecords {
				covered = r.Offset
				return errPageFull
			}
			rows = append(rows, newRecordRow(b, r))
			return nil
		})
		if errors.Is(err, errPageFull) {
			return rows, covered, nil
		} else if err != nil {
			return nil, from, err
		}
		covered = min(to, b.LastOffset()+1)
	}
	if len(batches) == 0 {
		covered = to
	}
	return rows, covered, nil
}

// fillFrom shows the first records at or after an offset.
func (p *recordsPage) fillFrom(offset int64, fetch fetch) error {
	p.from, p.to = offset, offset
	for i := 0; i < pageFetches && p.to < p.End && len(p.Rows) < pageRecords; i++ {
		batches, err := fetch(p.to)
		if err != nil {
			return err
		}
		rows, covered, err := rowsBetween(batches, p.to, p.End)
		if err != nil {
			return err
		}
		p.Rows, p.to = append(p.Rows, rows...), covered
	}
	if len(p.Rows) > pageRecords {
		p.Rows, p.to = p.Rows[:pageRecords], p.Rows[pageRecords].Offset
	}
	return nil
}

// fillBefore shows the last records below an offset. A log can only be read forwards, so it steps back by a width
// that grows across gaps, and shrinks until one fetch reaches the records that the page already has.
func (p *recordsPage) fillBefore(offset int64, fetch fetch) error {
	p.from, p.to = offset, offset
	width := int64(pageRecords)
	for i := 0; i < pageFetches && p.from > p.Start && len(p.Rows) < pageRecords; i++ {
		from := max(p.Start, p.from-width)
		batches, err := fetch(from)
		if err != nil {
			return err
		}
		rows, covered, err := rowsBetween(batches, from, p.from)
		if err != nil {
			return err
		}
		if covered < p.from {
			width = max(1, min(p.from-covered, (p.from-from)/2))
			continue
		}
		if len(rows) < pageRecords/2 {
			width = 2 * (p.from - from)
		}
		p.Rows, p.from = slices.Concat(rows, p.Rows), from
	}
	if extra := len(p.Rows) - pageRecords; extra > 0 {
		p.Rows, p.from = p.Rows[extra:], p.Rows[extra].Offset
	}
	return nil
}
