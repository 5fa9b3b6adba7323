//go:build parity

package adoption

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/storage"
)

func TestAdoption(t *testing.T) {
	for _, release := range []string{"3.9.1", "4.1.2", kafka.Version} {
		t.Run(release+"/one", func(t *testing.T) { newMove(t, release, 1).run() })
		t.Run(release+"/three", func(t *testing.T) { newMove(t, release, 3).run() })
	}
}

// move takes one cluster from Kafka to Klamm, at the same addresses, and back.
type move struct {
	*testing.T
	ctx     context.Context
	release string
	binary  string
	cluster *process.Cluster
	// serverProperties has each node's file, which both brokers are started with.
	serverProperties []string
}

func newMove(t *testing.T, release string, nodes int) *move {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	m := &move{T: t, ctx: ctx, release: release}
	var err error
	m.binary, err = process.Binary()
	m.must(err)

	const scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	m.cluster = kafka.Start(t, kafka.Options{
		Release: release, Nodes: nodes, Network: process.Network{SecureProtocols: []string{"SASL_PLAINTEXT"}},
		Settings: map[string]string{
			"authorizer.class.name":   "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":             "User:ANONYMOUS",
			"sasl.enabled.mechanisms": "SCRAM-SHA-512",
			"listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": scramModule,

			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",

			"group.initial.rebalance.delay.ms":     "0",
			"offsets.topic.num.partitions":         "3",
			"transaction.state.log.num.partitions": "3",
			"log.cleaner.backoff.ms":               "200",
			"log.cleaner.dedupe.buffer.size":       "4194304",
			// The last node to stop would wait for minutes for a controller.
			"controlled.shutdown.enable":                      fmt.Sprint(nodes == 1),
			"replica.lag.time.max.ms":                         "5000",
			"metadata.log.max.record.bytes.between.snapshots": "2048",
		},
	})
	for _, n := range m.cluster.Nodes {
		m.serverProperties = append(m.serverProperties, n.Command[len(n.Command)-1])
	}
	return m
}

func (m *move) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *move) run() {
	m.fillKafka()
	first := m.cluster.Node(1)
	m.expectRefusal("a running Kafka holds the lock", "adopt", first.DataDir, "--data", filepath.Join(m.cluster.Dir, "unused"))
	m.checkBeforeTheMove()
	if len(m.cluster.Nodes) > 1 {
		m.leaveAReplicaBehind()
	}
	open := m.openTransaction()
	inKafka := m.describe()
	m.stop()
	files := m.kafkasFiles()

	kafkaCommands := m.adoptAll()
	m.must(m.cluster.Start(m.ctx))
	m.expectSame(inKafka)
	m.goOn(open)
	m.stop()
	if !maps.Equal(files, m.kafkasFiles()) {
		m.Error("Kafka's files have changed")
	}

	if len(m.cluster.Nodes) == 1 {
		m.expectSuccess("log", "verify", filepath.Join(first.DataDir, storage.DirInKafkas))
		serve := first.Command[1:]
		first.Command = kafkaCommands[0]
		m.must(m.cluster.Start(m.ctx))
		m.expectSame(inKafka)
		m.stop()
		m.expectRefusal("Kafka has run", serve...)
	}
}

// adoptAll adopts every node and makes Klamm its command. It returns Kafka's commands.
func (m *move) adoptAll() (kafkaCommands [][]string) {
	var skip []string
	if m.hasShareGroups() {
		skip = []string{"--skip", "share-groups"}
	}
	newest := m.newestMetadata()
	for i, n := range m.cluster.Nodes {
		kafkaCommands = append(kafkaCommands, n.Command)
		n.Command = []string{m.binary, "serve", "--config", m.serverProperties[i], "--http", "off"}
		if len(m.cluster.Nodes) == 1 {
			_, command, _ := strings.Cut(m.expectRefusal("Apache Kafka's data", n.Command[1:]...), "as now: klamm ")
			if skip != nil {
				m.expectRefusal("--skip share-groups", strings.Fields(command)...)
			}
			m.expectSuccess(append(strings.Fields(command), skip...)...)
			continue
		}

		data := n.DataDir + "-klamm"
		adopt := []string{"adopt", n.DataDir, "--data", data, "--metadata", newest, fmt.Sprint("--link=", i != 1)}
		m.expectSuccess(append(adopt, skip...)...)
		n.Command = append(n.Command, "--data", data, "--set", "cluster.secret=the same on every node")
	}
	return kafkaCommands
}

// newestMetadata picks the directory for --metadata as docs/adoption.md says to.
func (m *move) newestMetadata() (dir string) {
	var newest []int64
	for _, n := range m.cluster.Nodes {
		if snapshots, _ := filepath.Glob(filepath.Join(n.DataDir, "__cluster_metadata-0", "*[1-9].checkpoint")); len(snapshots) == 0 {
			m.Errorf("node %d has no snapshot of the metadata to test", n.ID)
		}
		var plan struct {
			End struct{ Epoch, Offset int64 } `json:"metadata_end"`
		}
		out := m.expectSuccess("adopt", n.DataDir, "--data", n.DataDir+"-klamm", "--dry-run", "--json", "--skip", "share-groups")
		m.must(json.Unmarshal([]byte(out), &plan))
		if end := []int64{plan.End.Epoch, plan.End.Offset}; slices.Compare(end, newest) > 0 {
			newest, dir = end, n.DataDir
		}
	}
	return dir
}

func (m *move) klamm(args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	cmd := exec.CommandContext(m.ctx, m.binary, args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = &out, &errOut, []string{}
	err = cmd.Run()
	m.Logf("klamm %s\n%s%s", strings.Join(args, " "), &out, &errOut)
	return out.String(), errOut.String(), err
}

func (m *move) expectSuccess(args ...string) (stdout string) {
	m.Helper()
	stdout, _, err := m.klamm(args...)
	m.must(err)
	return stdout
}

func (m *move) expectRefusal(want string, args ...string) (stderr string) {
	m.Helper()
	_, stderr, err := m.klamm(args...)
	if err == nil || !strings.Contains(stderr, want) {
		m.Fatalf("got %v, want a refusal with %q", err, want)
	}
	return stderr
}

// stop ends all running nodes at once, with SIGTERM.
func (m *move) stop() {
	for _, n := range m.cluster.Nodes {
		if n.Running() {
			m.must(n.Signal(syscall.SIGTERM))
		}
	}
	for _, n := range m.cluster.Nodes {
		_ = n.Wait(m.ctx) // A JVM's status after SIGTERM is not 0.
	}
	m.must(m.ctx.Err())
}

func (m *move) kafkasFiles() map[string]string {
	files := map[string]string{}
	for _, n := range m.cluster.Nodes {
		m.must(filepath.WalkDir(n.DataDir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == storage.DirInKafkas {
				return fs.SkipDir
			}
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := entry.Info()
			m.must(err)
			data, err := os.ReadFile(path)
			files[path] = fmt.Sprint(info.ModTime(), sha256.Sum256(data))
			return err
		}))
	}
	return files
}

// eventually repeats a check until it passes.
func (m *move) eventually(check func() error) {
	m.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			m.Fatal(err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}
