package cli

import (
	"testing"
	"time"
)

// Package adopt tests the adoption itself, and integration/adoption the whole command.
func TestAdoptExplainsItsArguments(t *testing.T) {
	sh, dir := newShell(t), t.TempDir()
	sh.fails("adopt "+dir, "--data is required")
	sh.fails("adopt "+dir+" --data "+dir+"/new --skip acls", "share-groups, streams-groups, tokens, settings")
	sh.fails("adopt "+dir+" --data "+dir+"/new --skip Tokens,settings", "no meta.properties")
}

func TestProgressBar(t *testing.T) {
	contains(t, progressBar(1<<30, 4<<30, 10*time.Second), "[#####---------------] 25% 1.0 GiB of 4.0 GiB, 30s left")
	contains(t, progressBar(0, 0, time.Second), "[####################] 100% 0 B in 1s")
}
