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

// maxHeaders is how many of a record's headers are shown.
const maxHeaders = 32

func recordRoutes() []route {
	return []route{{path: "records", title: "Records", under: "topics", page: (*pageRequest).recordsPage}}
}

type recordsPage struct {
	protocol.TopicPartition
	Start, End int64 // They are the log's start and its high watermark.
	// Rows holds every record whose offset is at least from and below to. The links go on from those two, so paging skips nothing.
	from, to     int64
	Rows         []recordRow
	Older, Newer string // They are links, and empty at the log's ends.
}

type recordRow struct {
	Offset     int64
	Time       string
	Key, Value field
	Headers    [][2]field
	More       int    // It counts the headers that are not shown.
	Kind       string // It is empty for an ordinary record.
}

// recordsPage shows a part of one partition's log, as a read_uncommitted consumer gets it but with the control records.
func (r *pageRequest) recordsPage() (any, error) {
	tp, err := r.findReadablePartition()
	if err != nil {
		return nil, err
	}
	page := &recordsPage{TopicPartition: tp}
	page.Start = r.offsets([]protocol.TopicPartition{tp}, inspect.LogStart)[0]
	page.End = r.offsets([]protocol.TopicPartition{tp}, inspect.HighWatermark)[0]
	if page.Start < 0 || page.End < 0 {
		return nil, errors.New("the partition's leader cannot be reached")
	}

	if err := r.fillRecords(page); err != nil {
		return nil, err
	}
	if page.from > page.Start {
		page.Older = recordsLink(tp, "before", page.from)
	}
	if page.to < page.End {
		page.Newer = recordsLink(tp, "offset", page.to)
	}
	return page, nil
}

// findReadablePartition returns the partition that the parameters name, if the user may read it.
func (r *pageRequest) findReadablePartition() (none protocol.TopicPartition, err error) {
	topic, err := r.findTopic(r.FormValue("topic"))
	if err != nil {
		return none, err
	}
	if !r.may(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic.Name) {
		return none, statusError{http.StatusForbidden, fmt.Sprintf("Records need the right to read topic %q.", topic.Name)}
	}

	index, err := r.numberParam("partition", 0)
	if err != nil {
		return none, err
	}
	if index >= int64(len(topic.Partitions)) {
		return none, statusError{http.StatusNotFound, fmt.Sprintf("Topic %q has partitions 0 to %d.", topic.Name, len(topic.Partitions)-1)}
	}
	return protocol.TopicPartition{Topic: topic.Name, Partition: int32(index)}, nil
}

func recordsLink(tp protocol.TopicPartition, param string, offset int64) string {
	query := url.Values{"topic": {tp.Topic}, "partition": {fmt.Sprint(tp.Partition)}, param: {fmt.Sprint(offset)}}
	return "?" + query.Encode()
}

// fillRecords shows the records from the parameter "offset" on, else those below "before", else the newest.
func (r *pageRequest) fillRecords(page *recordsPage) error {
	param, fill := "before", page.fillBefore
	if r.FormValue("offset") != "" {
		param, fill = "offset", page.fillFrom
	}
	offset, err := r.numberParam(param, page.End)
	if err != nil {
		return err
	}

	withinLog := min(max(offset, page.Start), page.End)
	return fill(withinLog, func(offset int64) ([]batch.Batch, error) {
		return r.view.Batches(r.Context(), page.TopicPartition, offset, fetchBytes)
	})
}

// newRecordRow copies all that it shows, since the batch is valid only until the next fetch.
func newRecordRow(b batch.Batch, record batch.Record) recordRow {
	row := recordRow{Offset: record.Offset, Time: time.UnixMilli(record.Timestamp).UTC().Format("2006-01-02 15:04:05.000")}
	if b.Control() {
		row.Kind = controlKind(b)
		return row
	}
	if b.Transactional() {
		row.Kind = "in a transaction"
	}

	row.Key = newField(record.Key)
	row.Value = newField(record.Value)
	for key, value := range record.EachHeader {
		if len(row.Headers) == maxHeaders {
			row.More++
		} else {
			row.Headers = append(row.Headers, [2]field{newField(key), newField(value)})
		}
	}
	return row
}

func controlKind(b batch.Batch) string {
	commit, _, err := b.Marker()
	switch {
	case err != nil:
		return "control record"
	case commit:
		return "commit marker"
	default:
		return "abort marker"
	}
}
