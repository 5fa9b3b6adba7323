// Package compat runs the comparison of two schemas for every format: it remembers the pairs of types that were compared, so that
// recursive and shared types take bounded work, and it collects what is wrong.
package compat

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

const (
	maxProblems = 20
	maxSteps    = 10_000_000
	stepsPerTry = 20
	maxDepth    = 4 * limit.Depth
)

// Problem is one reason why a reader cannot read a writer's data.
type Problem struct {
	Rule   string // Apache Avro's or Confluent's name for the rule
	Where  string // the field, or "" for the schema as a whole
	Detail string
}

// Problems is a list of limited length without repeats. A list that a Run returned is shared, so only Add may extend one.
type Problems []Problem

// One returns a list of one problem.
func One(rule, where, format string, args ...any) Problems {
	return Problems{{rule, where, fmt.Sprintf(format, args...)}}
}

// Add returns the problems of both lists.
func (p Problems) Add(more Problems) Problems {
	for _, problem := range more {
		if len(p) < maxProblems && !slices.Contains(p, problem) {
			p = append(slices.Clip(p), problem)
		}
	}
	return p
}

// Run is one comparison of two schemas, whose types are of type T.
type Run[T comparable] struct {
	Budget limit.Budget
	known  map[[2]T]Problems
	// passed lists the pairs in known that have no problem, in the order in which they were begun.
	passed [][2]T
	depth  int
}

// NewRun returns a Run with the full budget.
func NewRun[T comparable]() *Run[T] {
	return &Run[T]{Budget: maxSteps, known: map[[2]T]Problems{}}
}

// Pair returns what compare finds for the two types, and calls it only if that is not known. A pair that is met again inside its own
// comparison is taken to pass. If it then fails, every pass that may have rested on it is forgotten.
func (r *Run[T]) Pair(reader, writer T, compare func() Problems) Problems {
	if r.depth >= maxDepth {
		r.Budget = -1
	}
	if !r.Budget.Spend(stepsPerTry) {
		return nil
	}
	pair := [2]T{reader, writer}
	if problems, ok := r.known[pair]; ok {
		return problems
	}
	mark := len(r.passed)
	r.known[pair], r.passed = nil, append(r.passed, pair)
	r.depth++
	problems := compare()
	r.depth--
	if len(problems) > 0 {
		for _, doubtful := range r.passed[mark:] {
			delete(r.known, doubtful)
		}
		r.known[pair], r.passed = problems, r.passed[:mark]
	}
	return problems
}

// Messages turns the outcome into text. A comparison that ran out of budget has proved nothing, and so counts as failed.
func (r *Run[T]) Messages(problems Problems) []string {
	if r.Budget < 0 {
		return []string{"TOO_COMPLEX: the schemas take too many steps to compare"}
	}
	var messages []string
	for _, p := range problems {
		if p.Where == "" {
			messages = append(messages, p.Rule+": "+p.Detail)
		} else {
			messages = append(messages, p.Rule+" at "+p.Where+": "+p.Detail)
		}
	}
	return messages
}
