package cli

import (
	"context"
	"errors"
	"fmt"
)

// outcome is what happened to one thing that a command named.
type outcome struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
}

// outcomes gathers them, so that one failure does not hide what became of the rest.
type outcomes struct {
	all   []outcome
	lines table
	errs  []error
}

func (o *outcomes) done(name, result, format string, args ...any) {
	o.all = append(o.all, outcome{Name: name, Result: result})
	o.lines.add(fmt.Sprintf(format, args...))
}

func (o *outcomes) failed(name string, err error) {
	o.all = append(o.all, outcome{Name: name, Result: "failed", Error: err.Error()})
	o.errs = append(o.errs, err)
}

func (s *session) report(ctx context.Context, o *outcomes) error {
	s.settle(ctx)
	return errors.Join(append(o.errs, s.print(orEmpty(o.all), &o.lines))...)
}
