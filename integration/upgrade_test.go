//go:build upgrade

package integration

import (
	"crypto/sha256"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/format"
)

var lastRelease = flag.String("last-release", "", "the `binary` of the last release, which make test-upgrade builds")

func TestUpgradeRollBackAndFinalizeUnderLoad(t *testing.T) {
	if *lastRelease == "" {
		t.Fatal("this test needs -last-release; run make test-upgrade")
	}
	current, err := process.Binary()
	if err != nil {
		t.Fatal(err)
	}
	c := process.Start(t, process.Options{Nodes: 3, Settings: stockSettings(), Binary: *lastRelease})
	u := connect(t, c)
	klamm := func(args string, wantOK bool, want string) {
		t.Helper()
		out, err := exec.CommandContext(u.ctx, current, append(strings.Fields(args), "--brokers", c.Bootstrap())...).CombinedOutput()
		if (err == nil) != wantOK || !strings.Contains(strings.Join(strings.Fields(string(out)), " "), want) {
			t.Fatalf("klamm %s: want %q, got %v and:\n%s", args, want, err, out)
		}
	}
	u.writeStock()
	l := u.startLoad()
	restart := func(n *process.Node, binary string) {
		t.Helper()
		u.must(n.Terminate(u.ctx))
		l.progress()
		n.Command[0] = binary
		u.must(n.Start(u.ctx))
		u.awaitISR(loadTopic, 3)
		l.progress()
	}
	roll := func(binary string) {
		t.Helper()
		restart(c.Node(1), binary)
		klamm("cluster upgrade --yes", false, "supports no level above 1")
		restart(c.Node(2), binary)
		restart(c.Node(3), binary)
		connect(t, c).checkStock()
		u.checkFormatVersion(c, format.Newest-1)
	}
	roll(current)
	klamm("cluster status --check", true, "klamm cluster upgrade can raise to 2")
	roll(*lastRelease)
	klamm("cluster status --check", true, "runs an earlier release")
	roll(current)

	klamm("cluster upgrade", false, "add --yes")
	klamm("cluster upgrade --yes", true, "now at format level 2. The cluster is now at share.version 2")
	u.checkFormatVersion(c, format.Newest)
	klamm("cluster upgrade --yes", true, "The cluster is at format level 2")
	l.progress()

	n := c.Node(1)
	u.must(n.Terminate(u.ctx))
	before := u.fingerprints(n.DataDir)
	n.Command[0] = *lastRelease
	u.refused(n, "it has format version 2")
	u.equal("the directory that the last release refused", u.fingerprints(n.DataDir), before)
	n.Command[0] = current
	u.must(n.Start(u.ctx))

	l.verifyOn(c)
	u = connect(t, c)
	u.checkStock()
	u.finishStock()
}

// The last release let a cluster with ACLs run without a secret. The rounds are those of docs/security.md.
func TestUpgradeSetsAFirstSecretUnderLoad(t *testing.T) {
	current, err := process.Binary()
	if err != nil {
		t.Fatal(err)
	}
	c := process.Start(t, process.Options{Nodes: 3, Binary: *lastRelease, Settings: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found": "true",
	}})
	u := connect(t, c)
	l := u.startLoad()
	for _, round := range [][]string{
		{"KLAMM_CLUSTER_SECRET_ACCEPTED=new", "KLAMM_CLUSTER_SECRET_REQUIRED=false"},
		{"KLAMM_CLUSTER_SECRET=new", "KLAMM_CLUSTER_SECRET_REQUIRED=false"},
		{"KLAMM_CLUSTER_SECRET=new"},
	} {
		for _, n := range c.Nodes {
			u.must(n.Terminate(u.ctx))
			l.progress()
			n.Command[0], n.Env = current, round
			u.must(n.Start(u.ctx))
			u.awaitISR(loadTopic, 3)
		}
	}
	l.verifyOn(c)

	// The cluster can still roll back, and so stores no quota that the last release cannot read.
	args := []string{"quota", "set", "--default-principal", "--request-percentage", "50", "--brokers", c.Bootstrap()}
	if out, _ := exec.CommandContext(u.ctx, current, args...).CombinedOutput(); !strings.Contains(string(out), "klamm cluster upgrade") {
		t.Errorf("a new quota at format level 1: %s", out)
	}
}

// fingerprints hashes every file under a directory.
func (u *user) fingerprints(dir string) map[string][sha256.Size]byte {
	sums, tree := map[string][sha256.Size]byte{}, os.DirFS(dir)
	u.must(fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = fs.ReadFile(tree, path)
		}
		sums[path] = sha256.Sum256(content)
		return err
	}))
	return sums
}
