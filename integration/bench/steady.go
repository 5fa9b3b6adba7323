package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/process"
)

// runSteady fails if a healthy cluster on a saturated machine changes a leader, fences a broker or holds an election.
func runSteady(ctx context.Context, o *options) error {
	s := &system{name: klamm, options: o}
	defer s.close()
	c, err := s.sharedCluster(ctx, row{nodes: 3, onDisk: true})
	if err != nil {
		return err
	}
	t := &trial{system: s, onDisk: true}
	if err := t.use(c); err != nil {
		return err
	}
	defer t.close()
	watched, err := t.createTopic(ctx, 30, nil)
	if err != nil {
		return err
	}
	before, err := t.countEvents(ctx, watched.name)
	if err != nil {
		return err
	}
	longest, written, err := t.saturate(ctx)
	if err != nil {
		return fmt.Errorf("%w\n%s", err, t.Logs())
	}
	after, err := t.countEvents(ctx, watched.name)
	if err != nil {
		return err
	}

	fmt.Printf("%s with busy cores and %d GiB written and synced: ", o.steady, written>>30)
	fmt.Printf("%d leader changes, %d fencings, %d elections; ",
		after.leaderChanges-before.leaderChanges, after.fencings-before.fencings, after.elections-before.elections)
	fmt.Printf("the longest acks=all write took %s\n", longest.Round(time.Millisecond))
	if after != before {
		return fmt.Errorf("there was a false failover\n%s", t.Logs())
	}
	return nil
}

// events are counts that only grow, and that a failover would raise. Epochs and terms stand in for counts of changes.
type events struct{ leaderChanges, fencings, elections int }

func (t *trial) countEvents(ctx context.Context, topic string) (e events, err error) {
	_, term, err := t.quorum(ctx)
	if err != nil {
		return e, err
	}
	e.elections = int(term)
	topics, err := t.admin.ListTopics(ctx, topic)
	if err != nil {
		return e, err
	}

	for _, p := range topics[topic].Partitions {
		e.leaderChanges += int(p.LeaderEpoch)
	}
	for _, n := range t.Nodes {
		text, err := os.ReadFile(n.LogPath)
		if err != nil {
			return e, err
		}
		e.fencings += strings.Count(string(text), "fencing a broker")
	}
	return e, topics.Error()
}

// saturate keeps every core and the disk busy beside a producer, whose records it then checks.
func (t *trial) saturate(ctx context.Context) (longest time.Duration, written int64, err error) {
	top, err := t.createTopic(ctx, 1, nil)
	if err != nil {
		return 0, 0, err
	}
	writer, err := t.newSequenceWriter(top.name)
	if err != nil {
		return 0, 0, err
	}
	defer writer.Close()

	for range 2 * runtime.NumCPU() {
		busyLoop, err := process.Spawn(exec.Command("nice", "-n", fmt.Sprint(t.busyLoopNice), "sh", "-c", "while :; do :; done"))
		if err != nil {
			return 0, 0, err
		}
		defer busyLoop.Kill()
	}

	busy, cancel := context.WithTimeout(ctx, t.steady)
	defer cancel()
	err = inParallel(2, func(i int) (err error) {
		defer cancel()
		if i == 0 {
			written, err = keepDiskBusy(busy, filepath.Join(t.disk, "hog"))
		}
		for err == nil && busy.Err() == nil {
			var waited time.Duration
			waited, err = writer.write(ctx, 1)
			longest = max(longest, waited)
		}
		return err
	})
	return longest, written, errors.Join(err, writer.verify(ctx, t))
}

// keepDiskBusy writes and syncs the same 256 MiB until ctx ends.
func keepDiskBusy(ctx context.Context, path string) (written int64, err error) {
	const size = 256 << 20
	f, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()

	for block := randomBytes(1 << 20); err == nil && ctx.Err() == nil; {
		_, err = f.WriteAt(block, written%size)
		written += int64(len(block))
		if err == nil && written%size == 0 {
			err = f.Sync()
		}
	}
	return written, err
}
