package storage

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
)

func TestNothingIsRemovedUnderOutdatedSettings(t *testing.T) {
	for name, c := range map[string]struct {
		removing func(*rig)
		sparing  func(*config.Topic)
		work     func(*rig)
	}{
		"retention": {
			func(r *rig) { r.topic.RetentionBytes = 1 }, func(cfg *config.Topic) { cfg.RetentionBytes = -1 },
			func(r *rig) { r.store.applyRetention() },
		},
		"compaction": {compacted, func(cfg *config.Topic) { cfg.Compact = false }, (*rig).clean},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.removing)
			r.fill(40)
			whole, spared := r.Size(), *r.topic
			c.sparing(&spared)

			r.store.options.ConfirmSettings = func() bool { return false }
			c.work(r)
			equal(t, "the size while the settings are in doubt", r.Size(), whole)

			r.store.options.ConfirmSettings = func() bool {
				r.SetConfig(&spared)
				return true
			}
			c.work(r)
			equal(t, "the size after a change that came late", r.Size(), whole)

			r.SetConfig(r.topic)
			r.store.options.ConfirmSettings = func() bool { return true }
			c.work(r)
			equal(t, "whether the log has shrunk under confirmed settings", r.Size() < whole, true)
		})
	}
}

func TestCompactionEndsWhenItIsTurnedOffDuringAPass(t *testing.T) {
	r := newRig(t, compacted)
	r.fill(40)
	whole, spared := r.Size(), *r.topic
	spared.Compact = false
	wantError(t, r.maybeCompact(r.topic, func(int64) error {
		r.SetConfig(&spared)
		return nil
	}), errCompactionOutdated)
	equal(t, "size", r.Size(), whole)
}
