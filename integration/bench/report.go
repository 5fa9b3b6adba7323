package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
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

// report is the results of this run, laid over those of earlier runs in the -results file.
type report struct {
	*options
	started          time.Time
	byRow            map[string]*result
	finished, failed int // They count the rows and the failed trials of this run alone.
}

// result is all the rounds of one row. Its field names are the format of the -results file.
type result struct {
	Rounds        int
	Window        string
	WarmedSeconds int                             // Kafka was warmed for this long first.
	Samples       map[string]map[string][]float64 // They are keyed by system and then by figure, and sorted.
	Failures      []string
}

type sampleKey struct{ row, system, figure string }

func newReport(o *options) (*report, error) {
	rep := &report{options: o, started: time.Now(), byRow: map[string]*result{}}
	text, err := os.ReadFile(o.results)
	if errors.Is(err, fs.ErrNotExist) {
		return rep, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &rep.byRow)
	}
	if err != nil {
		return nil, fmt.Errorf("read -results %s: %w", o.results, err)
	}
	return rep, nil
}

func (rep *report) inBudget() bool { return rep.budget == 0 || time.Since(rep.started) < rep.budget }

// add saves after every row, so that a run that is interrupted keeps what it has measured.
func (rep *report) add(r row, res *result) error {
	rep.byRow[r.name] = res
	rep.finished++
	rep.failed += len(res.Failures)
	return errors.Join(rep.saveSamples(), rep.saveDoc())
}

func (rep *report) rows() []row {
	return slices.DeleteFunc(allRows(), func(r row) bool { return rep.byRow[r.name] == nil })
}

func (rep *report) samples(key sampleKey) []float64 {
	return rep.byRow[key.row].Samples[key.system][key.figure]
}

func (res *result) add(r row, system string, f figures, err error) {
	if err != nil {
		log.Printf("%s, %s: FAILED: %v", r.name, system, err)
		reason, _, _ := strings.Cut(err.Error(), "\n")
		res.Failures = append(res.Failures, system+": "+reason)
		return
	}
	if res.Samples[system] == nil {
		res.Samples[system] = map[string][]float64{}
	}

	var parts []string
	for _, figure := range slices.Sorted(maps.Keys(f)) {
		res.Samples[system][figure] = append(res.Samples[system][figure], f[figure])
		slices.Sort(res.Samples[system][figure])
		parts = append(parts, number(f[figure])+" "+figure)
	}
	log.Printf("%s, %s: %s", r.name, system, strings.Join(parts, "; "))
}

// median is NaN without samples.
func (rep *report) median(key sampleKey) float64 {
	s := rep.samples(key)
	if len(s) == 0 {
		return math.NaN()
	}
	return (s[len(s)/2] + s[(len(s)-1)/2]) / 2
}

// judgedValue is the number that a line's target limits.
func (rep *report) judgedValue(r row, l line) float64 {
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

// cell gives the median, and the range in brackets.
func (rep *report) cell(key sampleKey) string {
	s := rep.samples(key)
	if len(s) == 0 {
		return ""
	}
	text := number(rep.median(key))
	if len(s) > 1 {
		text += fmt.Sprintf(" (%s–%s)", number(s[0]), number(s[len(s)-1]))
	}
	if key.system == floor || key.system == checkingFloor {
		text = key.system + ": " + text
	}
	return text
}

// number formats v with three significant digits.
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

// baselineMarkdown gives each figure once, beside the baseline's. The targets are against Kafka, so it leaves them out.
func (rep *report) baselineMarkdown() string {
	var b strings.Builder
	b.WriteString("| Row | Figure | Klamm | Baseline | Ratio |\n|---|---|---|---|---|\n")
	for _, r := range rep.rows() {
		for _, figure := range slices.Sorted(maps.Keys(rep.byRow[r.name].Samples[klamm])) {
			fmt.Fprintf(&b, "| `%s` | %s | %s | %s | %s |\n", r.name, figure,
				rep.cell(sampleKey{r.name, klamm, figure}), rep.cell(sampleKey{r.name, baseline, figure}),
				number(rep.judgedValue(r, line{figure: figure, over: baseline})))
		}
	}
	return b.String() + "\n" + rep.conditions()
}

func (rep *report) markdown() string {
	if rep.baseline != "" {
		return rep.baselineMarkdown()
	}

	var b strings.Builder
	verdicts := map[string]int{}
	b.WriteString("| Work | Figure | Klamm | Kafka | Ratio | Target | |\n|---|---|---|---|---|---|---|\n")
	for _, r := range rep.rows() {
		title := fmt.Sprintf("%s (`%s`)", r.title, r.name)
		for _, l := range r.lines {
			value, ratio := rep.judgedValue(r, l), ""
			if l.over != "" && !math.IsNaN(value) {
				ratio = number(value)
			}
			verdicts[l.verdict(value)]++
			fmt.Fprintf(&b, "| %s | %s | %s | %s | %s | %s | %s |\n", title, l.figure,
				rep.cell(sampleKey{r.name, klamm, l.figure}),
				rep.cell(sampleKey{r.name, l.over, l.figure}), ratio, l.target(), l.verdict(value))
			title = ""
		}
	}
	fmt.Fprintf(&b, "\nTargets met: %d. Missed: %d.\n\n", verdicts[met], verdicts[missed])
	return b.String() + rep.conditions()
}

// conditions says how each row was run, and what failed.
func (rep *report) conditions() string {
	var methods, failures []string
	names := map[string][]string{}
	for _, r := range rep.rows() {
		res := rep.byRow[r.name]
		method := fmt.Sprintf("Rounds: %d. Window: %s.", res.Rounds, res.Window)
		if rep.trial {
			method += " A trial, with less data and no warm-up: the figures mean nothing."
		}
		if rep.profile != "" {
			method += " Klamm ran under its profilers."
		}
		if res.WarmedSeconds > 0 {
			method += fmt.Sprintf(" Kafka %s warmed for %d s.", kafka.Version, res.WarmedSeconds)
		}
		if names[method] == nil {
			methods = append(methods, method)
		}
		names[method] = append(names[method], "`"+r.name+"`")
		for _, failure := range res.Failures {
			failures = append(failures, fmt.Sprintf("- A round of `%s` failed. %s\n", r.name, failure))
		}
	}

	var b strings.Builder
	for _, method := range methods {
		fmt.Fprintf(&b, "- %s Rows: %s.\n", method, strings.Join(names[method], ", "))
	}
	return b.String() + strings.Join(failures, "")
}

func (rep *report) saveSamples() error {
	if rep.results == "" {
		return nil
	}
	text, err := json.Marshal(rep.byRow)
	if err != nil {
		return err
	}
	return os.WriteFile(rep.results, text, 0o644)
}

// saveDoc replaces the marked part of the document, and its chart.
func (rep *report) saveDoc() error {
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
