package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const maxHeaders = 32

type recordsPage struct {
	protocol.TopicPartition
	Start, End   int64
	from, to     int64 // Rows holds every record in this range of offsets.
	Rows         []recordRow
	Older, Newer string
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
	if err := v.fill(page); err != nil {
		return nil, err
	}
	link := func(name string, offset int64) string {
		return "?" + url.Values{"topic": {t.Name}, "partition": {fmt.Sprint(index)}, name: {fmt.Sprint(offset)}}.Encode()
	}
	if page.from > page.Start {
		page.Older = link("before", page.from)
	}
	if page.to < page.End {
		page.Newer = link("offset", page.to)
	}
	return page, nil
}

// fill shows the records from the parameter "offset" on, else those below "before", else the newest.
func (v *visit) fill(page *recordsPage) error {
	name, fill := "before", page.fillBefore
	if v.FormValue("offset") != "" {
		name, fill = "offset", page.fillFrom
	}
	offset, err := v.number(name, page.End)
	if err != nil {
		return err
	}
	return fill(min(max(offset, page.Start), page.End), func(offset int64) ([]batch.Batch, error) {
		return v.view.Batches(v.Context(), page.TopicPartition, offset, fetchBytes)
	})
}

func newRecordRow(b batch.Batch, r batch.Record) recordRow {
	row := recordRow{Offset: r.Offset, Time: time.UnixMilli(r.Timestamp).UTC().Format("2006-01-02 15:04:05.000")}
	if b.Control() {
		switch commit, _, err := b.Marker(); {
		case err != nil:
			row.Kind = "control record"
		case commit:
			row.Kind = "commit marker"
		default:
			row.Kind = "abort marker"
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
