package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// Child is a process that has been started.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // It is set before done is closed.
}

// Spawn starts cmd. The caller does not call cmd.Wait.
func Spawn(cmd *exec.Cmd) (*Child, error) {
	c := &Child{cmd: cmd, done: make(chan struct{})}
	cmd.SysProcAttr = dieWithParent()
	started := make(chan error)
	go func() {
		// The kernel kills the child when the thread that forked it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			c.err = cmd.Wait()
			close(c.done)
		}
	}()

	if err := <-started; err != nil {
		return nil, err
	}
	return c, nil
}

// Pid is the process ID.
func (c *Child) Pid() int { return c.cmd.Process.Pid }

// Signal sends sig and does not wait.
func (c *Child) Signal(sig os.Signal) error { return c.cmd.Process.Signal(sig) }

// Done is closed once the process has ended.
func (c *Child) Done() <-chan struct{} { return c.done }

// Running reports whether the process has not ended yet.
func (c *Child) Running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// Wait returns what exec.Cmd.Wait returned. If ctx ends first, it kills the process.
func (c *Child) Wait(ctx context.Context) error {
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		c.Kill()
		return fmt.Errorf("killed process %d, which was still running: %w", c.Pid(), ctx.Err())
	}
}

// Kill is kill -9. It returns once the process is gone, and does nothing if it already was.
func (c *Child) Kill() {
	_ = c.cmd.Process.Kill() // It fails only for a process that has ended.
	<-c.done
}

// Terminate sends SIGTERM and waits as Wait does.
func (c *Child) Terminate(ctx context.Context) error {
	if err := c.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return c.Wait(ctx)
}
