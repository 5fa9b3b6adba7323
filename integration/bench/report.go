package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/kafka"
)

const (
	beginMarker = "<!-- results: written by make bench -->\n"
	endMarker   = "<!-- end of results -->\n"
)

type report struct {
	*options
	rows     []row
	started  time.Time
	samples  map[sampleKey][]float64
	warmed   map[int]time.Duration // by the number of nodes
	failures []string
}

type sampleKey struct{ row, system, figure string }

func newReport(o *options, rows []row) *report {
	return &report{options: o, rows: rows, started: time.Now(), samples: map[sampleKey][]float64{}, warmed: map[int]time.Duration{}}
}

func (rep *report) add(r row, system string, f figures, err error) {
	if err != nil {
		log.Printf("%s, %s: FAILED: %v", r.name, system, err)
		reason, _, _ := strings.Cut(err.Error(), "\n")
		rep.failures = append(rep.failures, fmt.Sprintf("%s, %s: %s", r.name, system, reason))
		return
	}
	var parts []string
	for _, figure := range slices.Sorted(maps.Keys(f)) {
		key := sampleKey{r.name, system, figure}
		rep.samples[key] = append(rep.samples[key], f[figure])
		slices.Sort(rep.samples[key])
		parts = append(parts, number(f[figure])+" "+figure)
	}
	log.Printf("%s, %s: %s", r.name, system, strings.Join(parts, "; "))
}

// median is NaN without samples.
func (rep *report) median(key sampleKey) float64 {
	s := rep.samples[key]
	if len(s) == 0 {
		return math.NaN()
	}
	return (s[len(s)/2] + s[(len(s)-1)/2]) / 2
}

// judged is the number that a line's target limits.
func (rep *report) judged(r row, l line) float64 {
	value := rep.median(sampleKey{r.name, klamm, l.figure})
	if l.over != "" {
		value /= rep.median(sampleKey{r.name, l.over, l.figure})
	}
	return value
}

const (
	met    = "met"
	missed = "**missed**"
)

func (l line) verdict(value float64) string {
	switch {
	case l.limit == 0:
		return ""
	case math.IsNaN(value):
		return "not measured"
	case l.atLeast && value >= l.limit, !l.atLeast && value <= l.limit:
		return met
	}
	return missed
}

func (l line) target() string {
	switch {
	case l.limit == 0:
		return ""
	case l.atLeast:
		return fmt.Sprint("≥ ", l.limit)
	}
	return fmt.Sprint("≤ ", l.limit)
}

func (rep *report) cell(key sampleKey) string {
	s := rep.samples[key]
	if len(s) == 0 {
		return ""
	}
	text := number(rep.median(key))
	if len(s) > 1 {
		text += fmt.Sprintf(" (%s–%s)", number(s[0]), number(s[len(s)-1]))
	}
	if key.system == floor {
		text = "floor: " + text
	}
	return text
}

// number has three significant digits.
func number(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	switch {
	case v >= 1e6:
		return fmt.Sprintf("%.3gM", v/1e6)
	case v >= 1e4:
		return fmt.Sprintf("%.3gk", v/1e3)
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}

func (rep *report) markdown() string {
	var b strings.Builder
	verdicts := map[string]int{}
	b.WriteString("| Work | Figure | Klamm | Kafka | Ratio | Target | |\n|---|---|---|---|---|---|---|\n")
	for _, r := range rep.rows {
		title := fmt.Sprintf("%s (`%s`)", r.title, r.name)
		for _, l := range r.lines {
			value, ratio := rep.judged(r, l), ""
			if l.over != "" && !math.IsNaN(value) {
				ratio = number(value)
			}
			verdicts[l.verdict(value)]++
			fmt.Fprintf(&b, "| %s | %s | %s | %s | %s | %s | %s |\n", title, l.figure,
				rep.cell(sampleKey{r.name, klamm, l.figure}), rep.cell(sampleKey{r.name, l.over, l.figure}), ratio, l.target(), l.verdict(value))
			title = ""
		}
	}
	fmt.Fprintf(&b, "\nTargets met: %d. Missed: %d. Rounds: %d, with windows of %s. The run took %s.\n",
		verdicts[met], verdicts[missed], rep.rounds, rep.window, time.Since(rep.started).Round(time.Second))
	for _, nodes := range slices.Sorted(maps.Keys(rep.warmed)) {
		fmt.Fprintf(&b, "The %d-node Kafka %s was warmed for %s.\n", nodes, kafka.Version, rep.warmed[nodes].Round(time.Second))
	}
	for _, failure := range rep.failures {
		fmt.Fprintf(&b, "\nFailed: %s\n", failure)
	}
	return b.String()
}

// save replaces the marked part of the document, and its chart.
func (rep *report) save() error {
	if rep.doc == "" {
		return nil
	}
	text, err := os.ReadFile(rep.doc)
	if err != nil {
		return err
	}
	head, rest, _ := strings.Cut(string(text), beginMarker)
	_, tail, ok := strings.Cut(rest, endMarker)
	if !ok {
		return fmt.Errorf("%s lacks the lines %q and %q", rep.doc, beginMarker, endMarker)
	}
	return errors.Join(
		os.WriteFile(rep.doc, []byte(head+beginMarker+"\n"+rep.markdown()+"\n"+endMarker+tail), 0o644),
		os.WriteFile(strings.TrimSuffix(rep.doc, ".md")+".svg", []byte(rep.chart()), 0o644))
}
