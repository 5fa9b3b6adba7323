package metrics

import (
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/watchdog"
)

func (s scrape) emitDisk() {
	store := s.Replicas.Store
	var logBytes, backlog int64
	for _, log := range store.Logs() {
		logBytes += log.Size()
		backlog += log.CompactionBacklog()
	}
	s.gauge("log_bytes", "Bytes in this broker's partition logs.", float64(logBytes))
	s.gauge("log_cleaner_backlog_bytes", "Bytes in closed segments that compaction has yet to pass.", float64(backlog))

	syncs := describe("fsync_duration_seconds", "Time that the syncs of the partition logs and their checkpoints have taken.")
	s.histogramOf(syncs, watchdog.SyncBounds[:], s.SyncTimes.Buckets[:], time.Duration(s.SyncTimes.Total.Load()))

	held, target := store.ReserveBytes()
	s.gauge("disk_reserve_bytes", "Space that is held back for a full disk.", float64(held))
	s.gauge("disk_reserve_target_bytes", "Space that is held back for a full disk when none of it is in use.", float64(target))
	s.gauge("disk_floor_bytes", "Free space below which this broker counts as full.", float64(s.Config().LogFreeSpaceFloorBytes))

	total, free, err := store.Space()
	if err != nil {
		// A failing disk is when the other metrics are needed most, so the scrape goes on.
		s.Log.Warn().Err(fmt.Errorf("disk space: %w", err)).Msg("a scrape lacks some metrics")
		return
	}
	s.gauge("disk_total_bytes", "Size of the data directory's file system.", float64(total))
	s.gauge("disk_free_bytes", "Free space on the data directory's file system.", float64(free))
}
