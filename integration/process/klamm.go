package process

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Options describes a Klamm cluster. The zero value is one broker at its defaults.
type Options struct {
	Nodes    int
	Settings map[string]string // Each is passed with --set.
	Dir      string            // The cluster's directory is made in it, or else in the temporary directory.
	Binary   string            // If it is empty, this checkout is built.
	Network  Network
}

// New prepares a Klamm cluster and starts nothing. The caller closes it.
func New(o Options) (*Cluster, error) {
	if o.Binary == "" {
		var err error
		o.Binary, err = Binary()
		if err != nil {
			return nil, err
		}
	}

	c, err := o.Network.Allocate(o.Dir, max(o.Nodes, 1))
	if err != nil {
		return nil, err
	}
	for _, n := range c.Nodes {
		listenFlag, listenValue := "--listen", n.Addr
		if len(n.SecureAddrs) > 0 {
			listenFlag, listenValue = "--set", "listeners="+n.ClientListeners()
		}
		n.Command = []string{
			o.Binary, "serve", "--data", n.DataDir, listenFlag, listenValue, "--http", n.HTTPAddr, "--node-id", fmt.Sprint(n.ID),
		}
		if len(c.Nodes) > 1 {
			n.Command = append(n.Command, "--peers", c.Voters())
		}
		for _, key := range slices.Sorted(maps.Keys(o.Settings)) {
			n.Command = append(n.Command, "--set", key+"="+o.Settings[key])
		}
		n.Probe = n.Readyz
	}
	return c, nil
}

// Start runs a Klamm cluster for the length of a test.
func Start(t testing.TB, o Options) *Cluster {
	t.Helper()
	c, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	c.StartFor(t)
	return c
}

// Readyz is the Probe of a Klamm node.
func (n *Node) Readyz(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.HTTPAddr+"/readyz", nil)
	if err != nil {
		return err
	}
	req.Close = true // A connection that was kept would be dead after a restart.
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("/readyz answers %s", resp.Status)
	}
	return nil
}

// Binary builds cmd/klamm, once for each calling process, and returns its path.
func Binary() (string, error) { return buildOnce() }

var buildOnce = sync.OnceValues(func() (string, error) { return Build("klamm") })

// Checkout returns the root directory of this checkout.
func Checkout() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/klamm-mq/klamm").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout with go list: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Build builds cmd/klamm with further flags for go build, as bin/test/name in this checkout, and returns that path.
func Build(name string, flags ...string) (string, error) {
	root, err := Checkout()
	if err != nil {
		return "", err
	}

	// A lasting path lets go build skip the link when nothing has changed.
	binary := filepath.Join(root, "bin", "test", name)
	unlock, err := Lock(binary + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-o", binary}, flags, []string{"./cmd/klamm"})...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build klamm: %w:\n%s", err, out)
	}
	return binary, nil
}

// Lock waits for an exclusive lock on a file, so that test processes can share what they build.
func Lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() { _ = f.Close() }, nil
}
