package console

import (
	"testing"

	"github.com/klamm-mq/klamm/protocol/private"
)

func TestALineNeverBridgesAGap(t *testing.T) {
	line := series{samples: []sample{{2, private.Whole}, {1, private.Whole}, {1, private.Partial}, {}, {0, private.Whole}}}
	got, gaps := line.draw(2), drawGaps([]series{line})
	if got.Whole != "M100.0 0.0L100.0 0.0L300.0 50.0M900.0 100.0L900.0 100.0" || got.Partial != "M300.0 50.0L500.0 50.0" {
		t.Errorf("got %+v", got)
	}
	if gaps != "M600 100V0H800V100Z" {
		t.Errorf("the gaps are %s", gaps)
	}
}

func TestAtLeastZeroIsAGap(t *testing.T) {
	history := private.History{StepMs: 15_000, Points: make([]private.HistoryPoint, 240)}
	history.Points[0] = private.HistoryPoint{Lag: 1234, LagCoverage: private.Whole}
	history.Points[239] = private.HistoryPoint{LagCoverage: private.Partial}
	chart := drawHistory(history, false).Charts[0]
	line := chart.Lines[0]
	if line.Latest != "–" || line.Partial != "" || line.Peak != "1,234" || chart.Levels[0] != "2,000" || chart.Times[0] != "60 min ago" {
		t.Errorf("got %+v", chart)
	}
}
