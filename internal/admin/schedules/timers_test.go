package schedules

import (
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/protocol/private"
)

func TestAMergedPageHasNoGaps(t *testing.T) {
	page := func(more bool, times ...int64) private.TimerPage {
		p := private.TimerPage{More: more}
		for _, ms := range times {
			p.Timers = append(p.Timers, private.Timer{TimerPosition: private.TimerPosition{DueMs: ms}})
		}
		return p
	}
	for name, c := range map[string]struct{ a, b, want private.TimerPage }{
		"all fit":               {page(false, 1, 4), page(false, 2), page(false, 1, 2, 4)},
		"too many":              {page(false, 1, 4), page(false, 2, 3), page(true, 1, 2, 3)},
		"one page is cut short": {page(true, 2), page(false, 1, 5), page(true, 1, 2)},
	} {
		got := merge([]private.TimerPage{c.a, c.b}, 3)
		if got.More != c.want.More || !slices.EqualFunc(got.Timers, c.want.Timers,
			func(a, b private.Timer) bool { return a.DueMs == b.DueMs }) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestACancellationTellsOfTheDeliveryThatStillComes(t *testing.T) {
	waiting, delivering := private.Timer{Key: []byte("next")}, private.Timer{Delivering: true}
	if got := deliveringOrFirst([]private.Timer{waiting, delivering}); !got.Delivering {
		t.Errorf("got %+v", got)
	}
	if got := deliveringOrFirst([]private.Timer{waiting}); string(got.Key) != "next" {
		t.Errorf("got %+v", got)
	}
}

func TestAPartitionThatCannotLoadIsUnknownWithItsReason(t *testing.T) {
	s := Summary{Unknown: []int32{0}}
	s.add(private.SchedulePartition{Loading: true, Obstacle: "why"})
	if s.Obstacle != "why" || len(s.Unknown) != 1 || len(s.Partitions) != 0 {
		t.Errorf("got %+v", s)
	}
}

func FuzzPosition(f *testing.F) {
	f.Add(" 1800000000000.2.17\r\n")
	f.Add("1.2.3x")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePosition(text)
		if err != nil || p == nil {
			return
		}
		if again, err := ParsePosition(FormatPosition(*p)); err != nil || *again != *p {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
	})
}
