package api

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestBusyCommitterLeavesRoomForAToolsReset(t *testing.T) {
	same, varying := func(int) string { return "0" }, strconv.Itoa
	for name, c := range map[string]struct {
		id, group func(int) string
		want      int
	}{
		"one group":             {same, same, 20},
		"a new ID each time":    {varying, same, 40},
		"a new group each time": {same, varying, 1000},
	} {
		var budget resetBudget
		now, logged, marked := time.Now(), 0, 0
		for i := range 5000 {
			allowed, last := budget.take(now, fairshare.Client{Host: "a", ID: c.id(i)}, c.group(i))
			if allowed {
				logged++
			}
			if last {
				marked++
			}
		}
		if logged != c.want || marked != 1 {
			t.Errorf("%s: %d lines of which %d are marked as the last, want %d and 1", name, logged, marked, c.want)
		}
		if allowed, _ := budget.take(now, fairshare.Client{Host: "a", ID: "tool"}, "billing"); !allowed {
			t.Errorf("%s: a tool's reset is not logged", name)
		}
		if allowed, _ := budget.take(now.Add(time.Hour), fairshare.Client{Host: "a", ID: "0"}, "0"); !allowed {
			t.Errorf("%s: nothing is logged in the next hour", name)
		}
	}
}

func TestResetBudgetIsBoundedWhoeverCommits(t *testing.T) {
	var budget resetBudget
	now := time.Now()
	for i := range 30_000 {
		budget.take(now, fairshare.Client{Host: strconv.Itoa(i)}, "g")
	}
	if len(budget.lines) > 4*10_000+1 {
		t.Errorf("%d entries", len(budget.lines))
	}
}

func TestCommitsOverNewConnectionsDoNotFillTheLog(t *testing.T) {
	var text strings.Builder
	h := &Handlers{Log: zerolog.New(&text), Images: image.NewFeed(), resets: new(resetBudget)}
	req := &kmsg.OffsetCommitRequest{Group: "g", Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7}}},
	}}
	// The refused commits come first, and must use up nothing.
	for _, err := range []error{kerr.UnknownMemberID, nil} {
		resp := &kmsg.OffsetCommitResponse{Topics: failAll(req.Topics, err, failOffsetCommitTopic)}
		for range 100 {
			h.maybeLogOffsetReset(&server.Request{Session: &server.Session{RemoteAddr: &net.TCPAddr{}}}, req, resp)
		}
	}
	if strings.Count(text.String(), "t-0=7") != 20 || strings.Count(text.String(), `"last_this_hour":true`) != 1 {
		t.Errorf("want 20 lines, with a mark on the last:\n%s", &text)
	}
}
