package console

import (
	"context"
	"html/template"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// busyBroker leads every partition of a topic. By each call, which takes a millisecond, each has one more record that does not match.
type busyBroker struct {
	partitions     int
	throttleMillis int32
	calls          int64
}

func (b *busyBroker) Broker(int32) kmsg.Requestor { return b }

func (b *busyBroker) Leaders(context.Context, string) (id [16]byte, leaders []int32, err error) {
	return id, make([]int32, b.partitions), nil
}

func (b *busyBroker) Request(_ context.Context, req kmsg.Request) (kmsg.Response, error) {
	time.Sleep(time.Millisecond)
	b.calls++
	resp := &private.SearchResponse{ThrottleMillis: b.throttleMillis}
	for _, cursor := range req.(*private.SearchRequest).Args.Cursors {
		cursor.From = b.calls
		resp.Result.Partitions = append(resp.Result.Partitions, private.SearchedPartition{Next: cursor, First: b.calls - 1, End: b.calls})
	}
	return resp, nil
}

// tailOf returns a tail that was set up when the topic had that many partitions.
func tailOf(b *busyBroker, partitions int32) *find.Search {
	s := &find.Search{Cluster: b, NewPartitionsFrom: partitions}
	for p := range partitions {
		s.Args.Cursors = append(s.Args.Cursors, private.NewCursor(p, private.LogEnd, private.NoEnd))
	}
	return s
}

// runTail returns the lines of a stream that the browser leaves open for so long.
func runTail(t *testing.T, b *busyBroker, span time.Duration) string {
	ctx, cancel := context.WithTimeout(t.Context(), span)
	defer cancel()
	c := &console{
		options:   Options{Images: image.NewFeed(), User: func(*http.Request) User { return User{} }},
		templates: template.Must(template.New("").Funcs(templateFuncs()).ParseFS(files, "templates/*.html")),
	}
	r := c.newRequest(route{stream: (*pageRequest).streamMatches}, httptest.NewRequestWithContext(ctx, "GET", "/matches", nil))
	defer r.close()

	stream, sent := matchStream{r: r, search: tailOf(b, 1), tail: true, began: time.Now()}, httptest.NewRecorder()
	stream.run(sent)
	return sent.Body.String()
}

func TestTailThatHasCaughtUpPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &busyBroker{partitions: 1}
		runTail(t, b, time.Second)
		if b.calls != 5 {
			t.Errorf("the tail made %d calls in a second", b.calls)
		}
	})
}

func TestThrottledTailEndsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &busyBroker{partitions: 1, throttleMillis: math.MaxInt32}
		if sent := runTail(t, b, maxStreamTime+3*maxQuietTime); b.calls != 1 || !strings.Contains(sent, `"end":"expired"`) {
			t.Errorf("after %d calls, the tail has sent %q", b.calls, sent)
		}
	})
}

func TestResumedTailAddsJustTheNewPartitions(t *testing.T) {
	b := &busyBroker{partitions: 4}
	stopped := tailOf(b, 2)
	stopped.Args.Cursors = stopped.Args.Cursors[:1] // Partition 1 was given up.

	// Partition 2 came while the tail was stopped, and 3 after the console had looked at the topic again.
	resumed := tailOf(b, 3)
	if err := resume(resumed, resumeToken(stopped), 3); err != nil {
		t.Fatal(err)
	}
	if _, err := resumed.Step(t.Context()); err != nil {
		t.Fatal(err)
	}
	var followed []int32
	for _, cursor := range resumed.Args.Cursors {
		followed = append(followed, cursor.Partition)
	}
	if !slices.Equal(followed, []int32{0, 2, 3}) {
		t.Errorf("the tail follows partitions %v", followed)
	}
}
