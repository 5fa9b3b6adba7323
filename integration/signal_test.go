package integration

import (
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
)

func TestSIGHUPStopsTheBrokerCleanly(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		// Under nohup the broker would inherit that and rightly go on. A signal that is handled here is not inherited as ignored.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	c, u := spawn(t, 1)
	n := c.Node(1)
	u.must(n.Signal(syscall.SIGHUP))
	u.must(n.Wait(u.ctx))
	u.equal(n.Log(), strings.HasSuffix(strings.TrimSpace(n.Log()), `"message":"stopped"}`), true)
}

func TestSecondSignalEndsTheWaitButNotTheCleanStop(t *testing.T) {
	c, u := spawn(t, 3, "controlled.shutdown.wait.ms=3600000")
	u.awaitVoters(3)
	first, second := c.Node(1), c.Node(2)
	u.must(first.Signal(syscall.SIGTERM))
	u.must(first.Wait(u.ctx))

	u.must(second.Signal(syscall.SIGTERM))
	u.await("the second broker waits", func() error { return holds(strings.Contains(second.Log(), "the quorum needs this broker")) })
	u.must(second.Signal(syscall.SIGTERM))
	u.must(second.Wait(u.ctx))
	u.equal(second.Log(), strings.Contains(second.Log(), "the wait is over") && strings.Contains(second.Log(), `"message":"stopped"`), true)
}
