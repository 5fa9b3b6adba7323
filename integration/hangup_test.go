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
