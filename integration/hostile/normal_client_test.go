//go:build hostile

package hostile

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The normal client is a process of its own. In the test's, it would wait for half a second at a time while the loads make their
// requests, and that would be taken for the broker's time.

// brokerVariable has the broker's address in the environment of the normal client.
const brokerVariable = "HOSTILE_NORMAL_CLIENT_OF"

func TestMain(m *testing.M) {
	if addr := os.Getenv(brokerVariable); addr != "" {
		fmt.Fprintln(os.Stderr, runNormalClient(addr))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// runNormalClient prints each round trip as JSON. It exits when its input is closed, and returns only with an error.
func runNormalClient(addr string) error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	client := must(kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumeTopics(normalTopic), kgo.ConsumerGroup("normal"),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression())))
	for n := 0; ; n++ {
		times, err := roundTrip(client, n)
		if err == nil {
			err = json.NewEncoder(os.Stdout).Encode(times)
		}
		if err != nil {
			return err
		}
		time.Sleep(tripPause)
	}
}

// roundTrip produces a record, consumes it and commits. Every other one is large enough to need shared memory.
func roundTrip(client *kgo.Client, n int) (trip, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	value := fmt.Appendf(make([]byte, n%2*(300<<10)), "%d", n)
	t := trip{Began: time.Now(), Bytes: len(value)}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: normalTopic, Value: value}).FirstErr(); err != nil {
		return t, err
	}
	t.Produce = time.Since(t.Began)

	fetches := client.PollRecords(ctx, 1)
	if err := fetches.Err(); err != nil {
		return t, err
	}
	if got := fetches.Records()[0]; !bytes.Equal(got.Value, value) {
		return t, fmt.Errorf("record %d is not what was sent", got.Offset)
	}
	t.Consume = time.Since(t.Began) - t.total()

	err := client.CommitRecords(ctx, fetches.Records()...)
	t.Commit = time.Since(t.Began) - t.total()
	return t, err
}

// startNormalClient returns once the client has joined its group and is being served.
func (b *target) startNormalClient() {
	var complaint bytes.Buffer
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), brokerVariable+"="+b.node.Addr), &complaint
	input, output := must(cmd.StdinPipe()), json.NewDecoder(must(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}

	var reading sync.WaitGroup
	reading.Go(func() {
		for t := (trip{}); output.Decode(&t) == nil; b.trips.Add(1) {
			b.times.add(t)
		}
		if err := cmd.Wait(); err != nil {
			b.Errorf("the normal client: %v: %s", err, &complaint)
		}
	})
	b.Cleanup(func() {
		_ = input.Close()
		reading.Wait()
	})
	b.expectServed()
	b.times.reset()
}
