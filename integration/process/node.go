package process

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
)

// Node is one broker. Command and Env may be changed between runs.
type Node struct {
	*Child // This is the latest run. It is nil before the first.

	ID       int32
	Addr     string // Kafka clients connect to it.
	HTTPAddr string // It is empty for Kafka.
	PeerAddr string // It is Klamm's peer port, or Kafka's controller listener.
	DataDir  string
	LogPath  string // The file gets the standard output and error of every run.

	SecureAddrs map[string]string // It has an address for each of the Network's SecureProtocols.

	Command []string
	Env     []string                    // It is added to this process's environment.
	Probe   func(context.Context) error // It returns nil once the broker serves clients.
}

// ClientListeners lists the node's addresses for clients, as a value for advertised.listeners.
func (n *Node) ClientListeners() string {
	listeners := "PLAINTEXT://" + n.Addr
	for _, protocol := range slices.Sorted(maps.Keys(n.SecureAddrs)) {
		listeners += "," + protocol + "://" + n.SecureAddrs[protocol]
	}
	return listeners
}

// Launch starts the broker and does not wait for it.
func (n *Node) Launch() error {
	if n.Running() {
		return fmt.Errorf("node %d is already running", n.ID)
	}
	log, err := os.OpenFile(n.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	cmd := exec.Command(n.Command[0], n.Command[1:]...)
	// The developer's own KAFKA_OPTS and the like would be read as settings.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "KAFKA_") || strings.HasPrefix(v, "KLAMM_")
	})
	cmd.Env = slices.Concat(inherited, n.Env)
	cmd.Stdout, cmd.Stderr = log, log

	child, err := Spawn(cmd)
	if err != nil {
		return fmt.Errorf("start node %d: %w", n.ID, err)
	}
	n.Child = child
	return nil
}

// WaitReady waits until the broker serves clients. It fails at once if the broker exits.
func (n *Node) WaitReady(ctx context.Context) error {
	backoff := retry.Backoff{Min: 2 * time.Millisecond, Max: 50 * time.Millisecond}
	for {
		err := n.Probe(ctx)
		if err == nil {
			return nil
		}
		if !backoff.Wait(ctx, n.Done()) {
			return fmt.Errorf("node %d is not ready: %w:\n%s", n.ID, err, n.Log())
		}
		if !n.Running() {
			return fmt.Errorf("node %d ended before it was ready (%s):\n%s", n.ID, n.cmd.ProcessState, n.Log())
		}
	}
}

// Start is Launch and then WaitReady. It also restarts a node that was killed or terminated.
func (n *Node) Start(ctx context.Context) error {
	if err := n.Launch(); err != nil {
		return err
	}
	return n.WaitReady(ctx)
}

// Running reports whether the node has been launched and has not ended.
func (n *Node) Running() bool { return n.Child != nil && n.Child.Running() }

// Pause freezes the broker with SIGSTOP. It returns once every thread has stopped: on a busy machine, the others can serve a
// request before the one that takes the signal gets to run.
func (n *Node) Pause() error {
	if err := n.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(n.Pid(), &status, syscall.WUNTRACED, nil); err != nil {
		return fmt.Errorf("wait for node %d to stop: %w", n.ID, err)
	}
	if status.Exited() || status.Signaled() {
		return fmt.Errorf("node %d ended before it could be paused", n.ID)
	}
	return nil
}

// Resume undoes Pause.
func (n *Node) Resume() error { return n.Signal(syscall.SIGCONT) }

// Log is the end of what the node has printed.
func (n *Node) Log() string { return Tail(n.LogPath) }

// Tail returns the last 32 KiB of a log file, or why it cannot be read.
func Tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-32<<10):])
}
