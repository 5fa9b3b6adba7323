package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/integration/process"
)

// spawn runs the real binary, with small internal topics.
func spawn(t *testing.T, nodes int, settings ...string) (*process.Cluster, *user) {
	t.Parallel()
	o := process.Options{Nodes: nodes, Settings: map[string]string{}}
	for _, setting := range slices.Concat(smallCoordinators(), settings) {
		name, value, _ := strings.Cut(setting, "=")
		o.Settings[name] = value
	}
	c := process.Start(t, o)
	return c, connect(t, c)
}

func smallCoordinators() []string {
	return []string{"offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3", "group.initial.rebalance.delay.ms=0"}
}

func (l *load) verifyOn(c *process.Cluster) {
	l.Helper()
	l.awaitISR(loadTopic, len(c.Nodes))
	l.progress()
	l.verify()
	var dirs []string
	for _, n := range c.Nodes {
		dirs = append(dirs, n.DataDir)
	}
	l.awaitEqualReplicas(dirs...)
}

// victims names whom a fault hits. Each node leads one of the load's partitions.
func victims() map[string]func(*user, *process.Cluster) []*process.Node {
	return map[string]func(*user, *process.Cluster) []*process.Node{
		"leader": func(u *user, c *process.Cluster) []*process.Node {
			return []*process.Node{c.Node(u.quorum().LeaderID%3 + 1)}
		},
		"controller": func(u *user, c *process.Cluster) []*process.Node { return []*process.Node{c.Node(u.quorum().LeaderID)} },
		"all":        func(_ *user, c *process.Cluster) []*process.Node { return c.Nodes },
	}
}

func TestKillUnderLoad(t *testing.T) {
	t.Parallel()
	for name, pick := range victims() {
		t.Run(name, func(t *testing.T) {
			c, u := spawn(t, 3)
			l := u.startLoad()
			nodes := pick(u, c)
			for _, n := range nodes {
				u.must(n.Signal(os.Kill))
			}
			for _, n := range nodes {
				<-n.Done()
			}
			if len(nodes) == 1 {
				l.progress()
			}
			u.must(c.Start(u.ctx))
			l.verifyOn(c)
		})
	}
}

func TestFreezeUnderLoad(t *testing.T) {
	t.Parallel()
	for name, pick := range victims() {
		t.Run(name, func(t *testing.T) {
			c, u := spawn(t, 3)
			l := u.startLoad()
			nodes := pick(u, c)
			for _, n := range nodes {
				u.must(n.Pause())
			}
			if len(nodes) == 1 {
				l.progress()
			} else {
				// Three probes that time out take longer than any lease.
				for _, b := range u.newClient(impatient()...).SeedBrokers() {
					if _, err := b.Request(u.ctx, emptyMetadata()); err == nil {
						t.Fatal("a frozen broker answered")
					}
				}
			}
			for _, n := range nodes {
				u.must(n.Resume())
			}
			l.verifyOn(c)
		})
	}
}

func TestLoneBrokerKilledUnderLoad(t *testing.T) {
	c, u := spawn(t, 1)
	l := u.startLoad()
	for range 3 {
		c.Node(1).Kill()
		u.must(c.Start(u.ctx))
		l.progress()
	}
	l.verify()
}

func TestRollingRestart(t *testing.T) {
	c, u := spawn(t, 3)
	l := u.startLoad("flush.messages=1")
	for _, n := range c.Nodes {
		u.must(n.Terminate(u.ctx))
		if strings.Contains(n.Log(), "without handing leadership over") {
			t.Errorf("node %d did not hand over", n.ID)
		}
		l.progress()
		u.must(n.Start(u.ctx))
	}
	u.awaitPartitions("the preferred leaders", loadTopic, func(p partition) bool { return p.Leader == p.Replicas[0] })
	l.verifyOn(c)
}

func TestNodesComeBackWithEmptyDisks(t *testing.T) {
	c, u := spawn(t, 3)
	l := u.startLoad()
	for _, n := range c.Nodes {
		n.Kill()
		u.must(os.RemoveAll(n.DataDir))
		// The next loss comes as soon as /readyz allows, which must be late enough for the vote and the data.
		u.must(n.Start(u.ctx))
	}
	u.awaitVoters(3)
	l.verifyOn(c)
}
