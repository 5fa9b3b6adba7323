package integration

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/format"
)

var goldenBinary = flag.String("write-golden", "", "have this `binary` write the golden directories that testdata lacks")

// A golden archive holds the data directories of three nodes, as a release left them. Its comment is the time at which
// it was written, to which the brokers' clocks are set, so that nothing in it grows old.
func goldenPath(level format.Level) string { return fmt.Sprintf("testdata/level-%d.zip", level) }

func TestGoldenDirectoriesAreServed(t *testing.T) {
	t.Parallel()
	// The newest level gets its archive once it is released.
	for level := format.Oldest; level < format.Newest; level++ {
		t.Run(fmt.Sprint("level-", level), func(t *testing.T) {
			if _, err := os.Stat(goldenPath(level)); err != nil && *goldenBinary != "" {
				writeGolden(t, goldenPath(level))
			}
			serveGolden(t, level)
		})
	}
}

func writeGolden(t *testing.T, path string) {
	c := process.Start(t, process.Options{Nodes: 3, Settings: stockSettings(), Binary: *goldenBinary})
	u := connect(t, c)
	u.writeStock()
	u.checkStock()
	u.must(c.Node(1).Terminate(u.ctx))
	c.Node(2).Kill() // so that one directory needs recovery
	u.must(c.Node(3).Terminate(u.ctx))
	for _, n := range c.Nodes {
		u.must(os.Remove(n.LogPath))
	}
	file, err := os.Create(path)
	u.must(err)
	archive := zip.NewWriter(file)
	u.must(errors.Join(archive.SetComment(time.Now().UTC().Format(time.RFC3339Nano)), archive.AddFS(os.DirFS(c.Dir))))
	u.must(errors.Join(archive.Close(), file.Close()))
}

func unpackGolden(t *testing.T, level format.Level) (_ *process.Cluster, _ *user, written time.Time) {
	c, err := process.Allocate(t.TempDir(), 3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	u := connect(t, c)
	archive, err := zip.OpenReader(goldenPath(level))
	u.must(err)
	defer archive.Close()
	u.must(os.CopyFS(c.Dir, archive))
	written, err = time.Parse(time.RFC3339Nano, archive.Comment)
	u.must(err)
	return c, u, written
}

func serveGolden(t *testing.T, level format.Level) {
	c, u, written := unpackGolden(t, level)
	stop, logins := u.startAt(c, written)
	u.checkStock()
	alice := u.newClient(kgo.SeedBrokers(logins...), kgo.SASL(scram.Auth{User: stockUser, Pass: stockSecret}.AsSha256Mechanism()))
	topics, err := kadm.NewClient(alice).ListTopics(u.ctx, "orders")
	u.must(errors.Join(err, topics["orders"].Err))
	_, err = kadm.NewClient(alice).ListTopics(u.ctx, "payments")
	u.fails("a topic without an ACL", err, kerr.TopicAuthorizationFailed)
	u.checkFormatVersion(c, level)
	u.raiseFormatLevel()
	u.checkStock()
	u.finishStock()
	stop()
	u.checkFormatVersion(c, format.Newest)

	u = connect(t, c)
	u.startAt(c, written.Add(2*stockWait))
	u.equal("the deliveries", values(u.readTopic("due", 3)), []string{"delivered", "pending", "replacement"})
	u.equal("the delayed topic", values(u.readTopic("delayed", 1)), []string{"held"})
}

// startAt runs the nodes in this process, with clocks that begin at the given time. It returns their SASL addresses too.
func (u *user) startAt(c *process.Cluster, at time.Time) (stop func(), logins []string) {
	behind := time.Since(at)
	u.clockBehind = behind
	var brokers []*broker.Broker
	for _, n := range c.Nodes {
		login, err := process.ReservePort()
		u.must(err)
		u.Cleanup(login.Release)
		settings := stockSettings()
		settings["listeners"] = "PLAINTEXT://" + n.Addr + ",SASL_PLAINTEXT://" + login.Addr
		settings["sasl.enabled.mechanisms"] = "SCRAM-SHA-256"
		b, err := broker.Start(broker.Config{
			DataDir: n.DataDir, NodeID: n.ID, Peers: c.Voters(), HTTP: "off", Settings: settings,
			Env: broker.Env{Now: func() time.Time { return time.Now().Add(-behind) }},
		})
		u.must(err)
		u.Cleanup(b.Abort)
		brokers, logins = append(brokers, b), append(logins, login.Addr)
	}
	for _, b := range brokers {
		u.must(b.WaitReady(u.ctx))
	}
	return func() {
		for _, b := range brokers {
			b.Abort()
		}
	}, logins
}

func (u *user) raiseFormatLevel() {
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "klamm.format.version", MaxVersionLevel: int16(format.Newest), UpgradeType: 1},
	}
	resp, err := req.RequestWith(u.ctx, u.client)
	u.must(err)
	u.must(kerr.ErrorForCode(resp.ErrorCode))
}

func (u *user) checkFormatVersion(c *process.Cluster, want format.Level) {
	u.Helper()
	for _, n := range c.Nodes {
		meta, err := os.ReadFile(filepath.Join(n.DataDir, "klamm.meta"))
		u.must(err)
		var got format.Level
		_, err = fmt.Sscanf(string(meta), "format.version=%d\n", &got)
		u.must(err)
		u.equal(fmt.Sprint("the format version of node ", n.ID), got, want)
	}
}
