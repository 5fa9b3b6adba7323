package cli

import (
	"fmt"
	"time"
)

// progress reports on long work: in place on a terminal, and now and then to a log.
type progress struct {
	*app
	lastShown time.Time
	width     int // This is the width of the line on the terminal, which the next one must cover.
}

func (a *app) newProgress() *progress { return &progress{app: a, lastShown: time.Now()} }

// due reports whether update would show anything. Ask it first if the numbers are costly to find.
func (p *progress) due() bool {
	if p.ErrTerminal {
		return time.Since(p.lastShown) >= 200*time.Millisecond
	}
	return time.Since(p.lastShown) >= 5*time.Second
}

func (p *progress) update(format string, args ...any) {
	if !p.due() {
		return
	}
	p.lastShown = time.Now()
	status := escape(fmt.Sprintf(format, args...), "")
	if !p.ErrTerminal {
		fmt.Fprintln(p.Err, status)
		return
	}
	fmt.Fprintf(p.Err, "\r%-*s", p.width, status)
	p.width = max(p.width, len(status))
}

// clear wipes the line off the terminal. Call it before printing anything else.
func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprintf(p.Err, "\r%*s\r", p.width, "")
		p.width = 0
	}
}
