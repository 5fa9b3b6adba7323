package integration

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/process"
)

// The example of docs/queues.md starts here.

// errBadJob is what do returns for a job that no further attempt can help.
var errBadJob = errors.New("bad job")

// work needs a client with kgo.ShareGroup("workers") and kgo.ConsumeTopics("jobs").
func work(ctx context.Context, client *kgo.Client, do func(job []byte) error) {
	for ctx.Err() == nil {
		for r := range client.PollFetches(ctx).RecordsAll() {
			switch err := do(r.Value); {
			case err == nil:
				r.Ack(kgo.AckAccept)
			case errors.Is(err, errBadJob):
				r.Ack(kgo.AckReject) // It becomes a dead letter at once.
			default:
				r.Ack(kgo.AckRelease) // It comes again after the back-off, unless this was its last delivery.
			}
		}
	}
}

// The example ends here.

func TestJobsExample(t *testing.T) {
	t.Parallel()
	c := startQueues(t)
	u := connect(t, c)
	page := pageWithExample(t, "../docs/queues.md", "jobs_test.go")

	binary, err := process.Binary()
	u.must(err)
	runBlock := func(number int) (output string) {
		block, _, _ := strings.Cut(strings.Split(page, "```sh\n")[number], "```")
		for line := range strings.Lines(strings.ReplaceAll(block, "\\\n", "")) {
			args := append(strings.Fields(line), "--brokers", c.Addr())[1:]
			out, err := exec.CommandContext(t.Context(), binary, args...).CombinedOutput()
			if err != nil {
				t.Fatalf("%s%v: %s", line, err, out)
			}
			output += string(out)
		}
		return strings.Join(strings.Fields(output), " ")
	}
	runBlock(1)
	for _, job := range []string{"fine", "bad", "failing"} {
		u.produce(&kgo.Record{Topic: "jobs", Value: []byte(job)})
	}

	var (
		mended   atomic.Bool
		failedAt []time.Time
		working  sync.WaitGroup
		done     = make(chan string, 10)
	)
	ctx, stop := context.WithCancel(u.ctx)
	defer working.Wait()
	defer stop()
	worker := u.newClient(kgo.ShareGroup("workers"), kgo.ConsumeTopics("jobs"), kgo.FetchMaxWait(50*time.Millisecond))
	working.Go(func() {
		work(ctx, worker, func(job []byte) error {
			switch {
			case mended.Load() || string(job) == "fine":
				done <- string(job)
				return nil
			case string(job) == "bad":
				return errBadJob
			}
			failedAt = append(failedAt, time.Now())
			return errors.New("the service is down")
		})
	})

	u.equal("the letters", values(u.readTopic("dlq.jobs", 2)), []string{"bad", "failing"})
	mended.Store(true)
	output := runBlock(2)
	u.must(holds(strings.Contains(output, "Dead 2") && strings.Contains(output, "Redrove 2 records"), output))
	var finished []string
	u.await("the redriven jobs", func() error {
		for len(done) > 0 {
			finished = append(finished, <-done)
		}
		return holds(len(finished) >= 3, finished)
	})
	stop()
	working.Wait()
	u.equal("the jobs that were done", finished, []string{"fine", "bad", "failing"})
	u.must(holds(len(failedAt) == 3 && failedAt[2].Sub(failedAt[0]) >= 1500*time.Millisecond, "three attempts, backed off", failedAt))
}
