//go:build kubernetes

package kubernetes

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/process"
)

const (
	// binaryVariable has the path of klamm. It is set only inside the namespaces.
	binaryVariable = "KUBERNETES_TEST_KLAMM"
	// patience bounds every wait. No test needs more than a small part of it, unless the machine stalls.
	patience = 3 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(binaryVariable) != "" {
		// The pods' user must be able to read what root makes for it.
		syscall.Umask(0o022)
		// Files in memory go with the mount namespace, and make no server wait for a busy disk.
		run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", os.TempDir())
		run("mount", "-t", "tmpfs", "tmpfs", "/run")
		run("ip", "link", "set", "lo", "up")
		os.Exit(m.Run())
	}
	if err := runInNamespaces(); err != nil {
		fmt.Fprintln(os.Stderr, "run the tests in namespaces of their own, which needs root:", err)
		os.Exit(1)
	}
}

func runInNamespaces() error {
	// The build may need the network. As in the image, the binary must not need a C library.
	noError(os.Setenv("CGO_ENABLED", "0"))
	binary := must(process.Build("klamm-static"))
	dir := must(os.MkdirTemp("", "klamm-kubernetes"))
	defer func() { _ = os.Remove(dir) }()

	flags := []string{"--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", must(os.Executable())}
	cmd := exec.Command("unshare", slices.Concat(flags, os.Args[1:])...)
	cmd.Env = append(os.Environ(), binaryVariable+"="+binary, "TMPDIR="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return must(process.Spawn(cmd)).Wait(context.Background())
}

// tool returns a command for a program of install.sh. It inherits no variable, and so no kubeconfig, proxy or cloud's credentials.
func tool(name string, args ...string) *exec.Cmd {
	path, err := exec.LookPath(filepath.Join(must(os.UserCacheDir()), "klamm", "kubernetes", "bin", name))
	if err != nil {
		panic(fmt.Errorf("run integration/kubernetes/install.sh: %w", err))
	}
	cmd := exec.Command(path, args...)
	cmd.Env = []string{"HOME=" + os.TempDir()}
	return cmd
}

// run panics if a command of the test's own set-up fails.
func run(name string, args ...string) {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		panic(fmt.Errorf("%s %q: %w\n%s", name, args, err, out))
	}
}

func must[T any](v T, err error) T {
	noError(err)
	return v
}

func noError(err error) {
	if err != nil {
		panic(err)
	}
}

// tempFile returns the path of a new file with this content.
func tempFile(content []byte) string {
	f := must(os.CreateTemp("", "file"))
	must(f.Write(content))
	noError(f.Close())
	return f.Name()
}

// poll reports whether the condition came true within patience.
func poll(condition func() bool) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if condition() {
			return true
		}
	}
	return false
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if !poll(condition) {
		t.Fatalf("waited in vain until %s", what)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
