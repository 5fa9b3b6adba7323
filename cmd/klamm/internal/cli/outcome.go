package cli

import (
	"context"
	"errors"
	"fmt"
)

// outcome is what happened to one of the topics, groups, users or brokers that a command named.
type outcome struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
}

// outcomes gathers the results of a command with several arguments, so that one failure does not hide what became of the rest.
type outcomes struct {
	all   []outcome // These are printed with --json.
	lines table     // These are printed without it.
	errs  []error
}

// done records a success, as one word for JSON and as a sentence for people.
func (o *outcomes) done(name, result, format string, args ...any) {
	o.all = append(o.all, outcome{Name: name, Result: result})
	o.lines.add(fmt.Sprintf(format, args...))
}

func (o *outcomes) failed(name string, err error) {
	o.all = append(o.all, outcome{Name: name, Result: "failed", Error: err.Error()})
	o.errs = append(o.errs, err)
}

// report waits until the brokers know of the changes, prints the outcomes, and returns the failures among them.
func (s *session) report(ctx context.Context, o *outcomes) error {
	s.awaitMetadata(ctx)
	return errors.Join(append(o.errs, s.print(orEmpty(o.all), &o.lines))...)
}
