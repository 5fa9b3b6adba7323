package metrics

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol"
)

func TestSumLags(t *testing.T) {
	lag := func(group string, records int64, age time.Duration, hasAge bool) inspect.Lag {
		return inspect.Lag{Group: group, TopicPartition: protocol.TopicPartition{Topic: "t"}, Records: records, Age: age, HasAge: hasAge}
	}
	long := strings.Repeat("x", 255)
	series, omitted := sumLags([]inspect.Lag{
		lag("a", 50, time.Second, true), lag("a", 0, 0, true), lag("a", 40, time.Minute, true),
		lag("unknown age", 0, 0, true), lag("unknown age", 30, 0, false), lag("unknown age", 0, 0, true),
		lag("\xff", 10, 0, true), lag("\xfe", 10, 0, true),
		lag(long+"1", 1, 0, true), lag(long+"2", 1, 0, true),
		lag("offline", 70, 0, true), lag("offline", inspect.Unknown, 0, false), lag("offline", 70, 0, true),
		lag("idle", 0, 0, true), lag("omitted", 0, 0, true),
	}, 5)
	want := []lagSeries{
		{lagLabels{"a", "t"}, 90, time.Minute, true},
		{lagLabels{"unknown age", "t"}, 30, 0, false},
		{lagLabels{"\ufffd", "t"}, 20, 0, true},
		{lagLabels{long, "t"}, 2, 0, true},
		{lagLabels{"idle", "t"}, 0, 0, true},
	}
	if !slices.Equal(series, want) || omitted != 1 {
		t.Errorf("got %v and %d omitted, want %v and 1", series, omitted, want)
	}
}
