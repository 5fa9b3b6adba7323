package console

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

// A chart is drawn in a box of this size, which the browser stretches. Its labels are HTML, so they keep their shape.
const chartWidth, chartHeight = 1000, 100

// charts is what the template "charts" shows of a history.
type charts struct {
	Charts []chart
	// Failure says why there are none.
	Failure string
	// HasPartial and HasGaps say which marks need explaining.
	HasPartial, HasGaps bool
}

type chart struct {
	Title string
	Lines []chartLine
	// Levels label the top, the middle and the bottom, and Times the left, the middle and the right.
	Levels, Times [3]string
	// Gaps is an SVG path around the times of which nothing is known.
	Gaps string
}

// chartLine has SVG paths: Whole where the values are known, Partial where they are only lower bounds, and Area below both.
type chartLine struct {
	Name, Latest, Peak   string
	Whole, Partial, Area string
}

// sample is one value of a line.
type sample struct {
	value    float64
	coverage private.Coverage
}

// series is a line before it is drawn.
type series struct {
	name    string
	samples []sample
}

// chartUnit says how a chart's values are written, and from which factor on they have a larger unit.
type chartUnit struct {
	format func(float64) string
	base   float64
}

// historyCharts draws the last hour. It returns nil for a user who may not see it, whose page is of use without.
func (r *pageRequest) historyCharts(args private.HistoryArgs) *charts {
	history, err := (&private.HistoryRequest{Args: args}).Send(r.Context(), r.client().SeedBrokers()[0])
	switch {
	case err != nil && statusOf(err, 0) == http.StatusForbidden:
		return nil
	case err != nil:
		return &charts{Failure: explain(err)}
	}
	return drawHistory(history, args.Group == nil)
}

func drawHistory(history private.History, hasFlow bool) *charts {
	step := time.Duration(history.StepMs) * time.Millisecond
	points := recentPoints(history.Points, step)
	seriesOf := func(name string, read func(private.HistoryPoint) sample) series {
		line := series{name: name}
		for _, point := range points {
			s := read(point)
			// "At least 0" says nothing, and must not look like a quiet time.
			if s.coverage == private.Partial && s.value == 0 {
				s.coverage = private.Unknown
			}
			line.samples = append(line.samples, s)
		}
		return line
	}
	rateOf := func(name string, count func(private.Flow) int64) series {
		return seriesOf(name, func(p private.HistoryPoint) sample {
			return sample{float64(count(p.Flow)) / step.Seconds(), p.FlowCoverage}
		})
	}

	all, span := new(charts), step*time.Duration(len(points))
	if hasFlow {
		all.add("Bytes a second", span, chartUnit{formatByteAmount, 1024},
			rateOf("in", func(f private.Flow) int64 { return f.BytesIn }), rateOf("out", func(f private.Flow) int64 { return f.BytesOut }))
		all.add("Records a second", span, chartUnit{formatAmount, 1000},
			rateOf("in", func(f private.Flow) int64 { return f.RecordsIn }),
			rateOf("out", func(f private.Flow) int64 { return f.RecordsOut }))
	}
	all.add("Lag in records", span, chartUnit{formatAmount, 1000},
		seriesOf("lag", func(p private.HistoryPoint) sample { return sample{float64(p.Lag), p.LagCoverage} }))
	return all
}

// recentPoints leaves out the start of the hour if nothing is known of it, so that a young cluster's lines are not squeezed into a corner.
func recentPoints(points []private.HistoryPoint, step time.Duration) []private.HistoryPoint {
	isKnown := func(p private.HistoryPoint) bool {
		return p.FlowCoverage != private.Unknown || p.LagCoverage != private.Unknown
	}
	for _, span := range []time.Duration{4 * time.Minute, 10 * time.Minute, 30 * time.Minute} {
		from := max(0, len(points)-int(span/step))
		if !slices.ContainsFunc(points[:from], isKnown) {
			return points[from:]
		}
	}
	return points
}

func (c *charts) add(title string, span time.Duration, unit chartUnit, lines ...series) {
	peak := 0.0
	for _, line := range lines {
		peak = max(peak, line.peak().value)
	}
	top := roundUp(peak, unit.base)
	drawn := chart{
		Title: title, Levels: [3]string{unit.format(top), unit.format(top / 2), "0"}, Gaps: drawGaps(lines),
		Times: [3]string{fmt.Sprintf("%.0f min ago", span.Minutes()), fmt.Sprintf("%.0f min ago", span.Minutes()/2), "now"},
	}
	for _, line := range lines {
		drawnLine := line.draw(top)
		drawnLine.Latest, drawnLine.Peak = line.samples[len(line.samples)-1].text(unit), line.peak().text(unit)
		drawn.Lines = append(drawn.Lines, drawnLine)
		c.HasPartial = c.HasPartial || drawnLine.Partial != ""
	}
	c.HasGaps = c.HasGaps || drawn.Gaps != ""
	c.Charts = append(c.Charts, drawn)
}

func (s series) peak() (highest sample) {
	for _, each := range s.samples {
		if each.coverage != private.Unknown && each.value >= highest.value {
			highest = each
		}
	}
	return highest
}

func (s sample) text(unit chartUnit) string {
	switch s.coverage {
	case private.Unknown:
		return "–"
	case private.Partial:
		return "≥ " + unit.format(s.value)
	}
	return unit.format(s.value)
}

// draw never joins two samples across a gap. A sample with no neighbour becomes a dot, by the round ends of a line of no length.
func (s series) draw(top float64) chartLine {
	at := func(i int) (x, y float64) {
		return (float64(i) + 0.5) * chartWidth / float64(len(s.samples)), chartHeight * (1 - s.samples[i].value/top)
	}
	var whole, partial pen
	var area strings.Builder
	for i, current := range s.samples {
		if current.coverage == private.Unknown {
			continue
		}
		from := i - 1
		x, y := at(i)
		if i == 0 || s.samples[from].coverage == private.Unknown {
			from = i
			fmt.Fprintf(&area, "M%.1f %d", x, chartHeight)
		}
		fmt.Fprintf(&area, "L%.1f %.1f", x, y)
		if i == len(s.samples)-1 || s.samples[i+1].coverage == private.Unknown {
			fmt.Fprintf(&area, "V%dZ", chartHeight)
		}

		p := &whole
		if min(current.coverage, s.samples[from].coverage) == private.Partial {
			p = &partial
		}
		fromX, fromY := at(from)
		p.line(fromX, fromY, x, y)
	}
	return chartLine{Name: s.name, Whole: whole.path.String(), Partial: partial.path.String(), Area: area.String()}
}

// pen writes a path from left to right. It is lifted only where it must be, since a line's dashes start anew there.
type pen struct {
	path strings.Builder
	x    float64
}

func (p *pen) line(fromX, fromY, toX, toY float64) {
	if p.x != fromX {
		fmt.Fprintf(&p.path, "M%.1f %.1f", fromX, fromY)
	}
	fmt.Fprintf(&p.path, "L%.1f %.1f", toX, toY)
	p.x = toX
}

// drawGaps returns a box around each run of steps of which no line knows anything.
func drawGaps(lines []series) string {
	steps := len(lines[0].samples)
	isGap := func(i int) bool {
		isKnown := func(line series) bool { return line.samples[i].coverage != private.Unknown }
		return 0 <= i && i < steps && !slices.ContainsFunc(lines, isKnown)
	}
	var path strings.Builder
	for i := range steps {
		if isGap(i) && !isGap(i-1) {
			fmt.Fprintf(&path, "M%d %dV0", i*chartWidth/steps, chartHeight)
		}
		if isGap(i) && !isGap(i+1) {
			fmt.Fprintf(&path, "H%dV%dZ", (i+1)*chartWidth/steps, chartHeight)
		}
	}
	return path.String()
}

// roundUp returns the top of a chart: at least 2, and a round number of the unit in which it is written.
func roundUp(peak, base float64) float64 {
	unit := 1.0
	for peak > unit*base {
		unit *= base
	}
	for _, multiple := range []float64{2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600} {
		if multiple*unit >= peak {
			return multiple * unit
		}
	}
	return base * unit
}

// formatAmount gives "0.2", "12" or "12,345". What is above 0 is never shown as 0.
func formatAmount(amount float64) string {
	switch {
	case amount >= 10:
		return formatCount(int64(math.Round(amount)))
	case amount > 0 && amount < 0.1:
		return "< 0.1"
	}
	return strconv.FormatFloat(math.Round(amount*10)/10, 'f', -1, 64)
}

// formatByteAmount rounds up, so that a trickle is not shown as 0.
func formatByteAmount(bytes float64) string { return formatBytes(int64(math.Ceil(bytes))) }
