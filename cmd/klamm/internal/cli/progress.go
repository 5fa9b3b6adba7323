package cli

import (
	"fmt"
	"time"
)

// progress reports on long work: in place on a terminal, and now and then to a log.
type progress struct {
	*app
	last  time.Time
	width int // of the line that is on the terminal
}

func (a *app) newProgress() *progress { return &progress{app: a, last: time.Now()} }

// due reports whether update would show anything.
func (p *progress) due() bool {
	if p.ErrTerminal {
		return time.Since(p.last) >= 200*time.Millisecond
	}
	return time.Since(p.last) >= 5*time.Second
}

func (p *progress) update(format string, args ...any) {
	if !p.due() {
		return
	}
	p.last = time.Now()
	status := escape(fmt.Sprintf(format, args...), "")
	if !p.ErrTerminal {
		fmt.Fprintln(p.Err, status)
		return
	}
	fmt.Fprintf(p.Err, "\r%-*s", p.width, status)
	p.width = max(p.width, len(status))
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprintf(p.Err, "\r%*s\r", p.width, "")
		p.width = 0
	}
}
