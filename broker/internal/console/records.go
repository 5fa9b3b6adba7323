package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// markTimeout is how long a page of records waits to learn the states of their transactions.
const markTimeout = 3 * time.Second

func recordRoutes() []route {
	styles := []string{"records.css"}
	return []route{
		{path: "records", title: "Records", under: "topics", assets: styles, page: (*pageRequest).recordsPage},
		{path: "record", title: "Record", under: "topics", assets: styles, page: (*pageRequest).recordPage},
		{path: "download", stream: atMost(maxDownloads, "downloads", (*pageRequest).download)},
		{path: "search", title: "Search", under: "topics", assets: append(styles, "search.js"), page: (*pageRequest).searchPage},
		{path: "matches", stream: atMost(maxSearches, "searches and tails", (*pageRequest).streamMatches)},
	}
}

type recordsPage struct {
	protocol.TopicPartition
	Start, End int64 // They are the log's start and its high watermark.
	// Rows holds every record whose offset is at least from and below to. The links go on from those two, so paging skips nothing.
	from, to     int64
	Rows         []recordRow
	Older, Newer string // They are links, and empty at the log's ends.
	Delayed      bool
}

// recordsPage shows a part of one partition's log, as a read_uncommitted consumer gets it but with the control records.
func (r *pageRequest) recordsPage() (any, error) {
	tp, err := r.findReadablePartition()
	if err != nil {
		return nil, err
	}
	r.title = "Records of " + tp.Topic
	page := &recordsPage{TopicPartition: tp}
	page.Start = r.offsets([]protocol.TopicPartition{tp}, inspect.LogStart)[0]
	page.End = r.offsets([]protocol.TopicPartition{tp}, inspect.HighWatermark)[0]
	if page.Start < 0 || page.End < 0 {
		return nil, errors.New("the partition's leader cannot be reached")
	}

	if err := r.fillRecords(page); err != nil {
		return nil, err
	}
	for i := range page.Rows {
		page.Rows[i].TopicPartition = tp
	}
	r.decodeRows(tp.Topic, page.Rows)
	r.markTransactions(page)
	r.markTimers(tp, page.Rows)
	page.Delayed = isDelayed(r.view.Topic(tp.Topic))

	if page.from > page.Start {
		page.Older = recordsLink(tp, "before", page.from)
	}
	if page.to < page.End {
		page.Newer = recordsLink(tp, "offset", page.to)
	}
	return page, nil
}

// findReadableTopic returns the topic that the parameters name, if the user may read it.
func (r *pageRequest) findReadableTopic() (*image.Topic, error) {
	topic, err := r.findTopic(r.FormValue("topic"))
	if err != nil {
		return nil, err
	}
	if !r.may(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic.Name) {
		return nil, statusError{http.StatusForbidden, fmt.Sprintf("Records need the right to read topic %q.", topic.Name)}
	}
	return topic, nil
}

// findReadablePartition is findReadableTopic for one partition.
func (r *pageRequest) findReadablePartition() (none protocol.TopicPartition, err error) {
	topic, err := r.findReadableTopic()
	if err != nil {
		return none, err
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

// markTransactions asks the leader what became of the rows' transactions, which a fetch does not tell. If the leader does not answer,
// the rows say only that they are in one.
func (r *pageRequest) markTransactions(page *recordsPage) {
	unknown := map[int64]*recordRow{}
	for i := range page.Rows {
		if page.Rows[i].Txn == txnUnknown {
			unknown[page.Rows[i].Offset] = &page.Rows[i]
		}
	}
	if len(unknown) == 0 {
		return
	}

	ctx, cancel := context.WithTimeout(r.Context(), markTimeout)
	defer cancel()
	search := find.Search{Cluster: find.ThroughClient(r.client()), Topic: page.Topic, Args: private.SearchArgs{
		TopicID: r.view.Topic(page.Topic).ID, Cursors: []private.Cursor{private.NewCursor(page.Partition, page.from, page.to)},
		Uncommitted: true,
	}}
	for !search.Done() {
		step, err := search.Step(ctx)
		for _, m := range step.Matches {
			if row := unknown[m.Offset]; row != nil {
				row.Txn = m.Txn
			}
		}
		if err != nil || step.Pause > 0 {
			return
		}
	}
}
