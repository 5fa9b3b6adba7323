package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

// These name what is measured, in the report and in the -results file.
const (
	klamm  = "Klamm"
	apache = "Kafka"
	floor  = "floor"

	baseline = "Baseline" // It is another build of Klamm, in Kafka's place.
)

// system is Klamm or Kafka, with the clusters that it keeps between rows.
type system struct {
	name string
	*options
	shared map[bool]*cluster // The key says whether the cluster is on the disk.
	topics int               // It counts the names that have been handed out.
}

type cluster struct {
	*process.Cluster
	// tmpfsDir is set for a Kafka that has a second log directory, so that one warm JVM serves
	// both kinds of row.
	tmpfsDir string
}

func (c *cluster) close() {
	if err := errors.Join(c.Close(), os.RemoveAll(c.tmpfsDir)); err != nil {
		log.Print(err)
	}
}

func (c *cluster) logDir(n *process.Node, onDisk bool) string {
	if onDisk || c.tmpfsDir == "" {
		return n.DataDir
	}
	return filepath.Join(c.tmpfsDir, filepath.Base(n.DataDir))
}

// prepare lays out a cluster and starts nothing.
func (s *system) prepare(ctx context.Context, nodes int, onDisk bool, settings map[string]string) (*cluster, error) {
	if s.name == apache {
		c, err := kafka.New(ctx, kafka.Options{Nodes: nodes, Settings: settings, JVMFlags: kafka.ServerFlags(), Dir: s.disk})
		return &cluster{Cluster: c}, err
	}
	dir := s.tmpfs
	if onDisk {
		dir = s.disk
	}
	binary := s.binary
	if s.name == baseline {
		binary = s.baseline
	}
	c, err := process.New(process.Options{Nodes: nodes, Settings: settings, Dir: dir, Binary: binary})
	return &cluster{Cluster: c}, err
}

// promptRetention keeps a full-speed row from filling the tmpfs.
func (s *system) promptRetention() map[string]string {
	settings := map[string]string{"log.retention.check.interval.ms": "500"}
	if s.name == apache {
		settings["log.initial.task.delay.ms"] = "100"
		settings["log.segment.delete.delay.ms"] = "100"
	}
	return settings
}

// addTmpfs gives each Kafka node its second log directory.
func (s *system) addTmpfs(c *cluster) (err error) {
	c.tmpfsDir, err = os.MkdirTemp(s.tmpfs, "kafka-")
	if err != nil {
		return err
	}
	for _, n := range c.Nodes {
		dir := c.logDir(n, false)
		if err := copyIdentity(n.DataDir, dir); err != nil {
			return err
		}
		n.Command = append(n.Command, "--override", "log.dirs="+n.DataDir+","+dir)
	}
	return nil
}

// sharedCluster returns the cluster for a row, and starts whatever nodes of it are down. Klamm has one cluster for the disk and one for
// the tmpfs. Kafka has one for both, with two log directories.
func (s *system) sharedCluster(ctx context.Context, r row) (*cluster, error) {
	onDisk := r.onDisk || s.name == apache
	c := s.shared[onDisk]
	if c == nil {
		var err error
		c, err = s.prepare(ctx, r.nodes, onDisk, s.promptRetention())
		if err != nil {
			return nil, err
		}
		if s.shared == nil {
			s.shared = map[bool]*cluster{}
		}
		s.shared[onDisk] = c
		if s.name == apache {
			if err := s.addTmpfs(c); err != nil {
				return nil, err
			}
		}
	}
	return c, c.Start(ctx)
}

func (s *system) close() {
	for _, c := range s.shared {
		c.close()
	}
}

// measure runs one trial. A panic, as from a response of an unexpected shape, fails only that trial.
func (s *system) measure(ctx context.Context, r row, window time.Duration) (f figures, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	t := &trial{system: s, window: window, onDisk: r.onDisk}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
		if err != nil && t.cluster != nil {
			logs := t.Logs()
			log.Print(logs[max(0, len(logs)-3000):])
		}
		t.close()
	}()

	if r.nodes > 0 {
		c, err := s.sharedCluster(ctx, r)
		if err != nil {
			return nil, err
		}
		if err := t.use(c); err != nil {
			return nil, err
		}
	}
	return r.measure(ctx, t)
}
