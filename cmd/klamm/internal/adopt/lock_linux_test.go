package adopt

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A process does not see its own record locks, but it does see those of an open file description, which conflict with them.
func TestHeldLockIsRefused(t *testing.T) {
	k := newLoneKafka(t)
	file, err := os.Create(k.path(".lock"))
	must(t, err)
	must(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	if _, err := NewPlan(k.options()); err == nil || !strings.Contains(err.Error(), "a running Kafka holds the lock") {
		t.Errorf("got %v", err)
	}

	must(t, file.Close())
	k.mustAdopt(k.options())
}
