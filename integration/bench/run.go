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

// runRows goes on after a row fails, and fails itself at the end.
func runRows(ctx context.Context, o *options) error {
	selected, err := selectRows(o.rows)
	if err != nil {
		return err
	}
	rep, err := newReport(o)
	if err != nil {
		return err
	}

	for rows := selected; len(rows) > 0 && ctx.Err() == nil && rep.inBudget(); {
		// A phase is the next rows that need the same cluster.
		n := 1
		for n < len(rows) && rows[n].nodes == rows[0].nodes && rows[n].setup == rows[0].setup {
			n++
		}
		runPhase(ctx, o, rows[:n], rep)
		rows = rows[n:]
	}

	fmt.Print(rep.markdown())
	if left := len(selected) - rep.finished; left > 0 || rep.failed > 0 {
		err = fmt.Errorf("%d measurements failed, and %d rows were not run", rep.failed, left)
	}
	return errors.Join(err, ctx.Err())
}

// runPhase runs rows that share their brokers, so that Kafka is warmed once for all of them.
func runPhase(ctx context.Context, o *options, rows []row, rep *report) {
	systems := []*system{{name: klamm, options: o}}
	var warmed time.Duration
	if o.baseline != "" {
		systems = append(systems, &system{name: baseline, options: o})
	} else if !o.alone && slices.ContainsFunc(rows, func(r row) bool { return !r.klammOnly }) {
		kafkaSystem := &system{name: apache, options: o}
		systems = append(systems, kafkaSystem)
		if !o.trial && slices.ContainsFunc(rows, func(r row) bool { return r.warms }) {
			warmed = warmUp(ctx, kafkaSystem, rows)
		}
	}

	for _, s := range systems {
		defer s.close()
	}
	for _, r := range rows {
		if !rep.inBudget() {
			return
		}
		res := runRow(ctx, o, r, systems)
		if ctx.Err() != nil {
			return
		}
		res.WarmedSeconds = int(warmed.Seconds())
		if err := rep.add(r, res); err != nil {
			log.Print(err)
		}
	}
}

// runRow runs all the rounds of a row. The systems take turns at going first, so that neither always inherits the other's dirty pages.
func runRow(ctx context.Context, o *options, r row, systems []*system) *result {
	res := &result{Rounds: o.rounds, Window: o.window.String(), Samples: map[string]map[string][]float64{}}
	for range o.rounds {
		for _, s := range systems {
			excluded := r.klammOnly && s.name == apache
			if ctx.Err() != nil || excluded {
				continue
			}
			awaitQuiet(systems)
			f, err := s.measure(ctx, r, o.window)
			res.add(r, s.name, f, err)
		}
		for _, name := range []string{floor, checkingFloor} {
			if r.floorNamed(name).measure != nil && o.baseline == "" && ctx.Err() == nil {
				awaitQuiet(systems)
				f, err := measureFloor(ctx, o, r, name)
				res.add(r, name, f, err)
			}
		}
		slices.Reverse(systems)
	}
	return res
}

// warmUp repeats the rows on Kafka until their rates stop rising, and returns how long that took.
func warmUp(ctx context.Context, s *system, rows []row) time.Duration {
	least, most := 60*time.Second, 90*time.Second
	if rows[0].nodes > 1 {
		least, most = 150*time.Second, 200*time.Second
	}
	// Every row gets several turns, however many rows share the time.
	warming := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.warms })
	most = max(most, time.Duration(len(warming))*10*time.Second)

	start, best := time.Now(), 0.0
	for ctx.Err() == nil {
		sum, count := 0.0, 0
		for _, r := range warming {
			f, err := s.measure(ctx, r, time.Duration(r.nodes)*1500*time.Millisecond)
			if err != nil {
				log.Printf("warming with %s: %v", r.name, err)
			} else if f[rate] > 0 {
				sum += math.Log(f[rate])
				count++
			}
		}

		mean := math.Exp(sum / float64(max(count, 1)))
		spent := time.Since(start)
		log.Printf("warming Kafka: geometric mean rate %s after %s", number(mean), spent.Round(time.Second))
		stoppedRising := spent > least && mean < 1.03*best
		if stoppedRising || spent > most {
			break
		}
		best = max(best, mean)
	}
	return time.Since(start)
}

// awaitQuiet gives the brokers up to five seconds to finish what the last row left them to do.
func awaitQuiet(systems []*system) {
	const step = 100 * time.Millisecond
	total := func() (sum time.Duration) {
		for _, s := range systems {
			for _, c := range s.shared {
				sum += cpuTime(c.Nodes)
			}
		}
		return sum
	}
	for range 50 {
		before := total()
		time.Sleep(step)
		if total()-before < step/5 {
			return
		}
	}
}
