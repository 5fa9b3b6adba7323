package broker

import (
	"path/filepath"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// loginEnv returns what a listener needs to verify tokens and tickets.
func (b *Broker) loginEnv() auth.Env {
	path := func(name string) string { return filepath.Join(b.static.LogDir, name) }
	return auth.Env{
		Dial: b.env.Dial, Now: func() time.Time { return b.clock.Read().Time }, Replays: &b.replays, Log: b.log,
		ReadData:  func(name string) ([]byte, error) { return vfs.ReadFile(b.env.FS, path(name)) },
		WriteData: func(name string, content []byte) error { return vfs.ReplaceFile(b.env.FS, path(name), content) },
	}
}

// followIssuers keeps the keys of each listener's issuer fresh. It is called once the data directory is this broker's, since they are
// copied there.
func (b *Broker) followIssuers() {
	for _, l := range b.listeners {
		if l.takesTokens() {
			b.running.Go(func() { l.realm.Tokens().Run(b.ctx) })
		}
	}
}

func (l listener) takesTokens() bool { return l.realm != nil && l.realm.Tokens() != nil }

func (b *Broker) loginStats() (stats []auth.LoginStats) {
	for _, l := range b.listeners {
		if l.realm != nil {
			stats = append(stats, l.realm.Stats())
		}
	}
	return stats
}
