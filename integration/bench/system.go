package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"maps"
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

	checkingFloor = "floor with CRC" // It is a second floor, for a row whose first checks nothing.
	baseline      = "Baseline"       // It is another build of Klamm, in Kafka's place.
)

// system is Klamm or Kafka, with the clusters that it keeps between rows.
type system struct {
	name string
	*options
	shared           map[bool]*cluster // The key says whether the cluster is on the disk.
	profiles         map[string]int    // It counts the profiled windows of each row.
	profilerPassword string            // It is set where the HTTP port needs a login.
	topics           int               // It counts the names that have been handed out.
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

// setup is a kind of shared cluster.
type setup int

const (
	standard setup = iota // It has listeners for plain text and TLS, and applies retention at once.
	cleaning              // Its cleaner starts at once.
	secured               // It has SCRAM and ACLs, and TLS between the brokers.
)

// prepare lays out a cluster and starts nothing.
func (s *system) prepare(ctx context.Context, nodes int, onDisk bool, settings map[string]string, protocols ...string) (*cluster, error) {
	network := process.Network{Host: brokerHost, SecureProtocols: protocols}
	if s.name == apache {
		o := kafka.Options{Nodes: nodes, Settings: settings, JVMFlags: kafka.ServerFlags(), Dir: s.disk, Network: network}
		c, err := kafka.New(ctx, o)
		return &cluster{Cluster: c}, err
	}

	o := process.Options{Nodes: nodes, Settings: map[string]string{}, Dir: s.tmpfs, Binary: s.binary, Network: network}
	maps.Copy(o.Settings, settings)
	if nodes > 1 {
		o.Settings["cluster.secret"] = rand.Text()
	}
	if s.isProfiled() {
		o.Settings["http.pprof.enable"] = "true"
	}
	if onDisk {
		o.Dir = s.disk
	}
	if s.name == baseline {
		o.Binary = s.baseline
	}
	c, err := process.New(o)
	return &cluster{Cluster: c}, err
}

// prepareShared lays out the cluster of a row's setup.
func (s *system) prepareShared(ctx context.Context, r row, onDisk bool) (*cluster, error) {
	switch r.setup {
	case cleaning:
		return s.prepare(ctx, r.nodes, onDisk, map[string]string{"log.cleaner.backoff.ms": "10"})
	case secured:
		return s.prepare(ctx, r.nodes, onDisk, s.securedSettings(), ssl, saslSSL)
	}

	// Prompt retention keeps a full-speed row from filling the tmpfs.
	settings := s.tlsSettings()
	settings["log.retention.check.interval.ms"] = "500"
	if s.name == apache {
		settings["log.initial.task.delay.ms"] = "100"
		settings["log.segment.delete.delay.ms"] = "100"
	}
	return s.prepare(ctx, r.nodes, onDisk, settings, ssl)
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
		c, err = s.prepareShared(ctx, r, onDisk)
		if err != nil {
			return nil, err
		}
		if s.shared == nil {
			s.shared = map[bool]*cluster{}
		}
		s.shared[onDisk] = c
		if s.name == apache && r.setup == standard {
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
	t := &trial{system: s, rowName: r.name, window: window, onDisk: r.onDisk}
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
