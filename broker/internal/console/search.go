package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The values of the parameter "mode". Without one, the page has only its form.
const (
	modeSearch = "search"
	modeTail   = "tail"
)

// searchPage is the form of a search. static/search.js fills its table from the route "matches".
type searchPage struct {
	Topic   string
	Form    url.Values
	Problem string
	// Stream is the address of the matches. It is empty until the form has been sent without a problem.
	Stream string
	Tail   bool
}

func (r *pageRequest) searchPage() (any, error) {
	topic, err := r.findReadableTopic()
	if err != nil {
		return nil, err
	}
	r.title = "Search " + topic.Name
	page := &searchPage{Topic: topic.Name, Form: r.Form, Tail: r.text("mode") == modeTail}
	if !page.Tail && r.text("mode") != modeSearch {
		return page, nil
	}

	search, err := r.parseSearch(topic)
	if err != nil {
		page.Problem = explain(err)
		return page, nil
	}
	// A search that is stopped and continued must keep its range, so "15m" is replaced by the time that it means now.
	query := r.URL.Query()
	for name, ms := range map[string]*int64{"since": search.Args.Filter.SinceMs, "until": search.Args.Filter.UntilMs} {
		if ms != nil {
			query.Set(name, time.UnixMilli(*ms).UTC().Format(time.RFC3339Nano))
		}
	}
	page.Stream = "matches?" + query.Encode()
	return page, nil
}

// parseSearch returns the search that the parameters describe, with no cluster yet.
func (r *pageRequest) parseSearch(topic *image.Topic) (*find.Search, error) {
	filter, err := r.parseFilter()
	if err != nil {
		return nil, err
	}
	tail, onePartition := r.text("mode") == modeTail, r.text("partition") != ""
	s := &find.Search{Topic: topic.Name, Args: private.SearchArgs{
		TopicID: topic.ID, Filter: filter, Uncommitted: true, MaxMatches: stepMatches, FieldBytes: maxFieldBytes,
	}}

	first, end := int32(0), int32(len(topic.Partitions))
	if onePartition {
		tp, err := r.findReadablePartition()
		if err != nil {
			return nil, err
		}
		first, end = tp.Partition, tp.Partition+1
	}
	if tail && !onePartition {
		s.NewPartitionsFrom = end
	}
	for p := first; p < end; p++ {
		cursor := private.NewCursor(p, private.LogStart, private.LogEnd)
		if tail {
			cursor = private.NewCursor(p, private.LogEnd, private.NoEnd)
		}
		s.Args.Cursors = append(s.Args.Cursors, cursor)
	}

	if token := r.text("resume"); token != "" {
		err = resume(s, token, end)
	}
	for i := range s.Args.Cursors {
		s.Args.Cursors[i].SeekSince = filter.SinceMs != nil && !tail
	}
	return s, err
}

func (r *pageRequest) parseFilter() (none private.Filter, err error) {
	terms := find.Terms{Key: r.text("key"), Text: r.text("contains"), Hex: r.text("hex") != "", MatchCase: r.text("case") != ""}
	if header := r.text("header"); header != "" {
		terms.Headers = []string{header}
	}
	if field := r.text("field"); field != "" {
		terms.Fields = []string{field}
	}
	var sinceErr, untilErr error
	terms.Since, sinceErr = r.timeParam("since")
	terms.Until, untilErr = r.timeParam("until")
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return none, err
	}

	filter, err := terms.Filter()
	if err != nil {
		return none, statusError{http.StatusBadRequest, err.Error()}
	}
	return filter, nil
}

// timeParam reads a time or an age that may be absent. A time without a zone is in UTC, as are all that the console shows.
func (r *pageRequest) timeParam(name string) (time.Time, error) {
	typed := r.text(name)
	if typed == "" {
		return time.Time{}, nil
	}
	position, err := offsets.ParsePosition(typed, time.Now().UTC())
	if err != nil || position.Time.IsZero() {
		return time.Time{}, badField(name, "%q is not a time; write one like 15m, 30d or 2026-03-01 12:00", typed)
	}
	return position.Time, nil
}

const (
	cursorLayout = "%d_%d_%d_%d"
	// maxTokenBytes keeps a request that has the token within the HTTP server's limit on headers.
	maxTokenBytes = 96 << 10
)

// resumeToken says where a search is, so that another request can go on from there. It is empty if that is not possible.
func resumeToken(s *find.Search) string {
	token := fmt.Appendf(nil, "%x.%d", s.Args.TopicID, s.NewPartitionsFrom)
	for _, c := range s.Args.Cursors {
		token = fmt.Appendf(append(token, '.'), cursorLayout, c.Partition, c.From, c.To, c.LeaderEpoch)
	}
	if s.Done() || len(token) > maxTokenBytes {
		return ""
	}
	return string(token)
}

// resume replaces the cursors of a search by those of a token. The topic has that many partitions by now.
func resume(s *find.Search, token string, partitions int32) error {
	id, rest, _ := strings.Cut(token, ".")
	if id != fmt.Sprintf("%x", s.Args.TopicID) {
		return statusError{http.StatusNotFound, find.ErrTopicGone.Error()}
	}

	// The cursors do not tell which partitions are new, since one that was given up has none either.
	unreadable := badField("resume", "the place at which the search is to go on cannot be read")
	count, cursors, _ := strings.Cut(rest, ".")
	newFrom, err := strconv.ParseUint(count, 10, 31)
	if err != nil {
		return unreadable
	}
	s.Args.Cursors, s.NewPartitionsFrom = nil, int32(newFrom)
	for text := range strings.SplitSeq(cursors, ".") {
		var c private.Cursor
		_, err := fmt.Sscanf(text, cursorLayout, &c.Partition, &c.From, &c.To, &c.LeaderEpoch)
		if err != nil || c.Partition < 0 || c.Partition >= partitions {
			return unreadable
		}
		s.Args.Cursors = append(s.Args.Cursors, c)
	}
	return nil
}
