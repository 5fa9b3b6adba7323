package cli

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/process"
)

// site is a set of addresses at which brokers run, on any data directories. The first three nodes are the voters.
type site struct {
	t        *testing.T
	ports    map[string]string
	running  map[int32]*broker.Broker
	settings map[string]string
	// checkFlags are added to each check of the cluster's health.
	checkFlags string
}

func newSite(t *testing.T) *site {
	return &site{t: t, ports: map[string]string{}, running: map[int32]*broker.Broker{}, settings: map[string]string{
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "group.initial.rebalance.delay.ms": "0",
		"broker.session.timeout.ms": "60000", // so that a loaded machine fences nobody
	}}
}

func (s *site) addr(kind string, id int32) string {
	name := fmt.Sprint(kind, id)
	if s.ports[name] == "" {
		port, err := process.ReservePort()
		must(s.t, err)
		s.t.Cleanup(port.Release)
		s.ports[name] = port.Addr
	}
	return s.ports[name]
}

func (s *site) shell(ids ...int32) shell {
	var addrs []string
	for _, id := range ids {
		addrs = append(addrs, s.addr("client", id))
	}
	return newShell(s.t, addrs...)
}

// testLog shows a broker's log if the test fails.
type testLog struct{ *testing.T }

func (l testLog) Write(line []byte) (int, error) {
	l.Log(strings.TrimSpace(string(line)))
	return len(line), nil
}

// start runs the nodes on their directories, and waits until they are ready. Nodes 3 and 4 share a rack.
func (s *site) start(dirs map[int32]string) {
	s.t.Helper()
	for id, dir := range dirs {
		config := broker.Config{
			DataDir: dir, NodeID: id, Listen: s.addr("client", id), PeerListen: s.addr("peer", id), HTTP: "off", Settings: maps.Clone(s.settings),
			Peers:  fmt.Sprintf("1@%s,2@%s,3@%s", s.addr("peer", 1), s.addr("peer", 2), s.addr("peer", 3)),
			Logger: zerolog.New(testLog{s.t}).Level(zerolog.InfoLevel).With().Int32("at", id).Logger(),
		}
		config.Settings["broker.rack"] = fmt.Sprint("rack", min(id, 3))
		b, err := broker.Start(config)
		must(s.t, err)
		s.t.Cleanup(b.Abort)
		s.running[id] = b
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	for id := range dirs {
		must(s.t, s.running[id].WaitReady(ctx))
	}
}

func (s *site) emptyDirs(ids ...int32) map[int32]string {
	dirs := map[int32]string{}
	for _, id := range ids {
		dirs[id] = s.t.TempDir()
	}
	return dirs
}

// awaitHealth asks each of the nodes, since one may hear the news later than another.
func (s *site) awaitHealth(ids ...int32) {
	s.t.Helper()
	for _, id := range ids {
		eventually(s.t, "the cluster is healthy", func() bool {
			r := s.shell(id).run(s.t.Context(), "cluster status --check "+s.checkFlags)
			return r.status == 0 && strings.Count(r.out, " up ") == len(ids) && strings.Count(r.out, " voter ") == 2
		})
	}
}
