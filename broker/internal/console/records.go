package console

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	pageRecords = 50
	pageBytes   = 1 << 20
	maxHeaders  = 32
)

var errPageFull = errors.New("the page is full")

type recordsPage struct {
	protocol.TopicPartition
	Offset, Start, End int64
	Rows               []recordRow
	Older, Newer       string
}

type recordRow struct {
	Offset     int64
	Time       string
	Key, Value field
	Headers    [][2]field
	More       int // Headers that are not shown.
	Kind       string
}

func (v *visit) records() (any, error) {
	t, err := v.findTopic(v.FormValue("topic"))
	if err != nil {
		return nil, err
	}
	if !v.may(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, t.Name) {
		return nil, failure{http.StatusForbidden, fmt.Sprintf("Records need the right to read topic %q.", t.Name)}
	}
	index, err := v.number("partition", 0)
	if err != nil {
		return nil, err
	}
	if index >= int64(len(t.Partitions)) {
		return nil, failure{http.StatusNotFound, fmt.Sprintf("Topic %q has partitions 0 to %d.", t.Name, len(t.Partitions)-1)}
	}
	page := &recordsPage{TopicPartition: protocol.TopicPartition{Topic: t.Name, Partition: int32(index)}}
	one := []protocol.TopicPartition{page.TopicPartition}
	if page.Start, page.End = v.marks(one, inspect.LogStart)[0], v.marks(one, inspect.HighWatermark)[0]; min(page.Start, page.End) < 0 {
		return nil, errors.New("the partition's leader cannot be reached")
	}
	if page.Offset, err = v.number("offset", page.End-pageRecords); err != nil {
		return nil, err
	}
	page.Offset = min(max(page.Offset, page.Start), page.End)
	batches, err := v.view.Batches(v.Context(), page.TopicPartition, page.Offset, pageBytes)
	if err != nil {
		return nil, err
	}
	next, err := page.fill(batches)
	if page.Offset > page.Start {
		page.Older = v.linkWith("offset", max(page.Start, page.Offset-pageRecords))
	}
	if next < page.End {
		page.Newer = v.linkWith("offset", next)
	}
	return page, err
}

// fill returns the offset at which the next page begins.
func (p *recordsPage) fill(batches []batch.Batch) (next int64, err error) {
	next = p.Offset
	for _, b := range batches {
		err := b.Each(func(r batch.Record) error {
			if r.Offset < p.Offset {
				return nil
			}
			if next = r.Offset; len(p.Rows) == pageRecords {
				return errPageFull
			}
			p.Rows = append(p.Rows, newRecordRow(b, r))
			return nil
		})
		if errors.Is(err, errPageFull) {
			return next, nil
		} else if err != nil {
			return next, err
		}
		next = b.LastOffset() + 1
	}
	return next, nil
}

func newRecordRow(b batch.Batch, r batch.Record) recordRow {
	if b.LogAppendTime() {
		r.Timestamp = b.MaxTimestamp()
	}
	row := recordRow{Offset: r.Offset, Time: time.UnixMilli(r.Timestamp).UTC().Format("2006-01-02 15:04:05.000")}
	if b.Control() {
		row.Kind = "abort marker"
		if commit, _, _ := b.Marker(); commit {
			row.Kind = "commit marker"
		}
		return row
	}
	if b.Transactional() {
		row.Kind = "in a transaction"
	}
	row.Key, row.Value = show(r.Key), show(r.Value)
	for key, value := range r.EachHeader {
		if len(row.Headers) == maxHeaders {
			row.More++
		} else {
			row.Headers = append(row.Headers, [2]field{show(key), show(value)})
		}
	}
	return row
}
