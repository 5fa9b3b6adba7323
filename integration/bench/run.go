package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"time"
)

const rowTimeout = 100 * time.Second

// runRows goes on after a row fails, and fails itself at the end.
func runRows(ctx context.Context, o *options) error {
	rows, err := selectRows(o.rows)
	if err != nil {
		return err
	}
	rep := newReport(o, rows)
	for len(rows) > 0 && ctx.Err() == nil {
		n := 1
		for n < len(rows) && rows[n].nodes == rows[0].nodes {
			n++
		}
		runPhase(ctx, o, rows[:n], rep)
		rows = rows[n:]
	}
	fmt.Print(rep.markdown())
	if len(rep.failures) > 0 {
		err = fmt.Errorf("%d measurements failed", len(rep.failures))
	}
	return errors.Join(err, rep.save(), ctx.Err())
}

// runPhase runs rows that share their brokers, so that Kafka is warmed once for all of them.
func runPhase(ctx context.Context, o *options, rows []row, rep *report) {
	systems := []*system{{name: klamm, options: o}}
	if !o.alone && slices.ContainsFunc(rows, func(r row) bool { return !r.klammOnly }) {
		k := &system{name: apache, options: o}
		systems = append(systems, k)
		if rows[0].nodes > 0 && !o.trial {
			rep.warmed[rows[0].nodes] = warm(ctx, k, rows)
		}
	}
	for _, s := range systems {
		defer s.close()
	}
	for _, r := range rows {
		for range o.rounds {
			for _, s := range systems {
				if ctx.Err() != nil || r.klammOnly && s.name != klamm {
					continue
				}
				settle(systems)
				f, err := s.measure(ctx, r, o.window)
				rep.add(r, s.name, f, err)
			}
			if r.floor != nil && ctx.Err() == nil {
				settle(systems)
				f, err := measureFloor(ctx, o, r)
				rep.add(r, floor, f, err)
			}
			slices.Reverse(systems)
		}
		if err := rep.save(); err != nil {
			log.Print(err)
		}
	}
}

// warm repeats the rows on Kafka until their rates stop rising, and returns how long that took.
func warm(ctx context.Context, s *system, rows []row) time.Duration {
	least, most := 60*time.Second, 90*time.Second
	if rows[0].nodes > 1 {
		least, most = 150*time.Second, 200*time.Second
	}
	start, best := time.Now(), 0.0
	for ctx.Err() == nil {
		sum, count, ran := 0.0, 0, false
		for _, r := range rows {
			if !r.warms {
				continue
			}
			ran = true
			if f, err := s.measure(ctx, r, time.Duration(r.nodes)*1500*time.Millisecond); err != nil {
				log.Printf("warming with %s: %v", r.name, err)
			} else if f[rate] > 0 {
				sum, count = sum+math.Log(f[rate]), count+1
			}
		}
		mean, spent := math.Exp(sum/float64(max(count, 1))), time.Since(start)
		log.Printf("warming Kafka: geometric mean rate %s after %s", number(mean), spent.Round(time.Second))
		if !ran || spent > most || spent > least && mean < 1.03*best {
			break
		}
		best = max(best, mean)
	}
	return time.Since(start)
}

// settle gives the brokers up to two seconds to finish what the last row left them to do.
func settle(systems []*system) {
	const step = 100 * time.Millisecond
	total := func() (sum time.Duration) {
		for _, s := range systems {
			for _, c := range s.shared {
				sum += cpuTime(c.Nodes)
			}
		}
		return sum
	}
	for range 20 {
		before := total()
		time.Sleep(step)
		if total()-before < step/5 {
			return
		}
	}
}
