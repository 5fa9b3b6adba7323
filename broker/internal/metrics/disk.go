package metrics

import "fmt"

func (s scrape) emitDisk() {
	store := s.Replicas.Store
	var logBytes int64
	for _, log := range store.Logs() {
		logBytes += log.Size()
	}
	s.gauge("log_bytes", "Bytes in this broker's partition logs.", float64(logBytes))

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
