package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// chart draws, for the first figure of each row, how many times better than Kafka Klamm is.
func (rep *report) chart() string {
	// These are in pixels.
	const (
		width       = 1060
		top         = 56  // The first bar is this far down.
		step        = 22  // Each further bar is this much lower.
		parity      = 620 // This is the x of "as good as Kafka".
		perDoubling = 44
	)
	x := func(times float64) float64 { return parity + perDoubling*min(max(math.Log2(times), -1.5), 8.5) }

	var bars strings.Builder
	y := top
	for _, r := range rep.rows() {
		i := slices.IndexFunc(r.lines, func(l line) bool { return l.over == apache })
		if i < 0 || math.IsNaN(rep.judgedValue(r, r.lines[i])) {
			continue
		}

		l := r.lines[i]
		times, target, colour := rep.judgedValue(r, l), l.limit, "#2a7f62"
		if l.verdict(times) == missed {
			colour = "#c8553d"
		}
		if l.figure != rate { // For every other figure, less is better.
			times, target = 1/times, 1/target
		}

		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s: %s</text>`+"\n",
			parity-70, y+12, html.EscapeString(r.title), html.EscapeString(l.figure))
		fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="15" fill="%s"/>`+"\n",
			min(x(times), parity), y, math.Abs(x(times)-parity), colour)
		end := max(x(times), parity)
		if l.limit != 0 {
			fmt.Fprintf(&bars, `<path d="M%.1f %dv19" stroke="#000" stroke-width="2"/>`+"\n", x(target), y-2)
			end = max(end, x(target))
		}
		fmt.Fprintf(&bars, `<text x="%.1f" y="%d">%s×</text>`+"\n", end+6, y+12, number(times))
		y += step
	}

	var b strings.Builder
	fmt.Fprintf(&b,
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", width, y+10)
	b.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	b.WriteString(`<text x="12" y="22" font-size="15">Times better than Kafka, on a log scale. ` +
		`A tick is the target, and a red bar missed it.</text>` + "\n")
	for times := 1.0; times <= 256; times *= 4 {
		fmt.Fprintf(&b, `<path d="M%.1f %dV%d" stroke="#ccc"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%g×</text>`+"\n",
			x(times), top-6, y, top-10, times)
	}
	return b.String() + bars.String() + "</svg>\n"
}
