package broker

import (
	"github.com/klamm-mq/klamm/broker/internal/watchdog"
)

// watchDisk tells the controller of each change in the disk's health, for as long as the broker serves.
func (b *Broker) watchDisk(disk *watchdog.Watchdog) {
	select {
	case <-b.serving:
	case <-b.ctx.Done():
		return
	}
	disk.Run(b.ctx, watchdog.Options{
		Dir: b.static.LogDir, Log: b.log, Report: b.meta.SetDiskSickness,
		Floor: func() int64 { return b.settings.Load().LogFreeSpaceFloorBytes },
		Alone: func() bool { return len(b.meta.Images().Current().Members()) == 1 },
		ReplaceUnreadable: func(path string) bool {
			replicas := b.replicas.Load()
			return replicas != nil && replicas.ReplaceUnreadable(path)
		},
		// The watchdog sees the outcome, since the store writes through it.
		ProbeWrite: func(path string) { _ = b.store.ProbeWrite(path) },
	})
}
