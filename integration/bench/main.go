package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

// options are the flags, which main describes. run replaces disk and tmpfs by directories of its own inside them.
type options struct {
	rows, doc, binary string
	baseline, results string
	budget, timeout   time.Duration
	disk, tmpfs       string
	rounds            int
	window            time.Duration
	alone, trial      bool
	steady            time.Duration
	busyLoopNice      int
	floor, floorPeers string
	floorName         string
	profile           string
	isolated          bool

	tieredMiB, tieredObjects int

	clientTLS *tls.Config // It is no flag. It trusts the certificate that run makes for the brokers.
}

func main() {
	var o options
	flag.StringVar(&o.rows, "rows", "", "comma-separated `names` of the rows to run, in that order (default all): "+rowNames())
	flag.BoolVar(&o.alone, "alone", false, "run Klamm without Kafka")
	flag.StringVar(&o.baseline, "baseline", "", "another Klamm `binary`, to run in Kafka's place: ratios only, and no warm-up")
	flag.IntVar(&o.rounds, "rounds", 3, "rounds of each row")
	flag.DurationVar(&o.window, "window", 3*time.Second, "length of a fixed-time row")
	flag.BoolVar(&o.trial, "trial", false, "try the benchmark itself: no warm-up, and about a twentieth of the data")
	flag.StringVar(&o.doc, "doc", "", "a Markdown `file` whose marked part takes the results; the chart goes beside it")
	flag.StringVar(&o.results, "results", "", "a JSON `file` that keeps the samples, so that a later run can add or replace rows")
	flag.StringVar(&o.profile, "profile", "", "build this checkout, and keep its CPU, mutex and block profiles in this `directory`")
	flag.DurationVar(&o.budget, "budget", 0, "start no further row after this `long` (default no limit)")
	flag.DurationVar(&o.timeout, "timeout", 2*time.Minute, "fail a measurement that takes this `long`")
	flag.StringVar(&o.binary, "klamm", "", "the Klamm `binary` (default: build this checkout)")
	flag.StringVar(&o.disk, "disk", "/var/tmp", "a `directory` on a real disk")
	flag.StringVar(&o.tmpfs, "tmpfs", "/dev/shm", "a `directory` on a tmpfs")
	flag.IntVar(&o.tieredMiB, "tiered-mib", 1024, "size of the backlog in the rows of tiered storage; tier-replace holds it three times")
	flag.IntVar(&o.tieredObjects, "tiered-objects", 10_000, "objects in the row tier-objects")
	flag.DurationVar(&o.steady, "steady", 0, "run no rows, but count false failovers for this `long` on a saturated machine")
	flag.IntVar(&o.busyLoopNice, "hog-nice", 0, "niceness of the processes that saturate the cores for -steady")
	flag.StringVar(&o.floor, "floor", "", "serve as the floor on this `address`; the benchmark passes this to itself")
	flag.StringVar(&o.floorName, "floor-name", floor, "the `name` of the floor to serve as; the benchmark passes this to itself")
	flag.StringVar(&o.floorPeers, "floor-peers", "", "the `addresses` of the floor's other nodes; the benchmark passes this to itself")
	flag.BoolVar(&o.isolated, "isolated", false, "the network namespace is made; the benchmark passes this to itself")
	flag.Parse()
	log.SetFlags(log.Ltime)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := o.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o *options) validate() error {
	keepsResults := o.doc != "" || o.results != ""
	unpublishable := o.baseline != "" || o.trial || o.profile != ""
	switch {
	case o.rounds < 1 || o.window <= 0:
		return fmt.Errorf("-rounds %d and -window %s must both be positive", o.rounds, o.window)
	case o.baseline != "" && o.alone:
		return errors.New("-baseline and -alone exclude each other")
	case keepsResults && unpublishable:
		return errors.New("-doc and -results keep figures to publish, which -baseline, -trial and -profile do not give")
	case o.profile != "" && o.binary != "" && !o.isolated:
		return errors.New("-profile builds a broker that samples its waits, and so takes no -klamm: use go run ./integration/bench")
	}
	_, err := selectRows(o.rows)
	return err
}

// restartIsolated builds and downloads what the run needs, since the namespace has no way out, and then runs this program anew inside it.
// It returns only if that fails.
func (o *options) restartIsolated(ctx context.Context) (err error) {
	switch {
	case o.profile != "":
		o.binary, err = buildWithSampling()
	case o.binary == "":
		o.binary, err = process.Binary()
	}
	if err != nil {
		return err
	}

	if o.needsKafkaJars() {
		if _, err := kafka.Install(ctx); err != nil {
			return err
		}
	}
	if rows, _ := selectRows(o.rows); o.steady == 0 && slices.ContainsFunc(rows, func(r row) bool { return r.mirrorMaker }) {
		if _, err := kafka.InstallMirrorMaker(ctx); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return execInNetworkNamespace(append([]string{os.Args[0], "-isolated", "-klamm", o.binary}, os.Args[1:]...))
}

func (o *options) needsKafkaJars() bool {
	rows, _ := selectRows(o.rows) // validate has checked them.
	runsKafka := !o.alone && o.baseline == ""
	return o.steady == 0 && slices.ContainsFunc(rows, func(r row) bool { return r.kafkaTools || (runsKafka && !r.klammOnly) })
}

func (o *options) run(ctx context.Context) (err error) {
	if o.floor != "" {
		return serveFloor(o)
	}
	if err := o.validate(); err != nil {
		return err
	}
	if !o.isolated {
		return o.restartIsolated(ctx)
	}

	for _, dir := range []*string{&o.disk, &o.tmpfs} {
		*dir, err = os.MkdirTemp(*dir, "klamm-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(*dir)
	}

	o.clientTLS, err = issueCertificate(o.disk)
	if err != nil {
		return err
	}

	if o.steady > 0 {
		return runSteady(ctx, o)
	}
	return runRows(ctx, o)
}

// scaled shrinks an amount of work for -trial.
func (o *options) scaled(n int) int {
	if o.trial {
		return max(n/20, 1)
	}
	return n
}
