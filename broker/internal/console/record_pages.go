package console

import (
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// A page of records is no range of offsets of a fixed size. Compaction leaves gaps of any width, and a fetch may hold a single large
// record. So a page is filled fetch by fetch, and knows which range it has covered.

const (
	pageRecords = 50
	fetchBytes  = 1 << 20
	// A page ends early after pageFetches fetches. Its links go on from where it ended, so no record is passed over.
	pageFetches = 64
)

// errPageFull only ends the loop over a batch's records.
var errPageFull = errors.New("the page is full")

// fetchFunc reads from the batch that holds an offset, or from the next one if compaction has removed that.
type fetchFunc func(offset int64) ([]batch.Batch, error)

// fillFrom shows the first records at or after an offset.
func (p *recordsPage) fillFrom(offset int64, fetch fetchFunc) error {
	p.from, p.to = offset, offset
	for i := 0; i < pageFetches && p.to < p.End && len(p.Rows) < pageRecords; i++ {
		rows, coveredTo, err := fetchRows(fetch, p.to, p.End)
		if err != nil {
			return err
		}
		p.Rows = append(p.Rows, rows...)
		p.to = coveredTo
	}

	if len(p.Rows) > pageRecords {
		p.to = p.Rows[pageRecords].Offset
		p.Rows = p.Rows[:pageRecords]
	}
	return nil
}

// fillBefore shows the last records below an offset. A log can only be read forwards, so it steps back by a guessed width, and keeps
// what it finds only if that joins up with the records that the page already has.
func (p *recordsPage) fillBefore(offset int64, fetch fetchFunc) error {
	p.from, p.to = offset, offset
	width := int64(pageRecords)
	for i := 0; i < pageFetches && p.from > p.Start && len(p.Rows) < pageRecords; i++ {
		from := max(p.Start, p.from-width)
		rows, coveredTo, err := fetchRows(fetch, from, p.from)
		if err != nil {
			return err
		}

		stepped := p.from - from
		if coveredTo < p.from {
			// The step held more than one fetch or one page, so a shorter one is tried.
			width = max(1, min(p.from-coveredTo, stepped/2))
			continue
		}
		if len(rows) < pageRecords/2 {
			// The log is sparse here. Doubling crosses any gap in few fetches.
			width = 2 * stepped
		}
		p.Rows = slices.Concat(rows, p.Rows)
		p.from = from
	}

	if extra := len(p.Rows) - pageRecords; extra > 0 {
		p.Rows = p.Rows[extra:]
		p.from = p.Rows[0].Offset
	}
	return nil
}

// fetchRows returns the first records from an offset on and below to, as many as one fetch gives and one page holds. Below coveredTo,
// none was left out.
func fetchRows(fetch fetchFunc, from, to int64) (rows []recordRow, coveredTo int64, err error) {
	batches, err := fetch(from)
	if err != nil {
		return nil, from, err
	}
	if len(batches) == 0 {
		return nil, to, nil // Compaction has removed all the rest.
	}

	for _, b := range batches {
		if b.BaseOffset() >= to {
			return rows, to, nil
		}
		err := b.Each(func(record batch.Record) error {
			if record.Offset < from || record.Offset >= to {
				return nil
			}
			if len(rows) == pageRecords {
				coveredTo = record.Offset
				return errPageFull
			}
			rows = append(rows, newRecordRow(b, record))
			return nil
		})
		if errors.Is(err, errPageFull) {
			return rows, coveredTo, nil
		}
		if err != nil {
			return nil, from, err
		}
		coveredTo = min(to, b.LastOffset()+1)
	}
	return rows, coveredTo, nil
}
