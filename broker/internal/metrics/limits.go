package metrics

import (
	"context"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
)

// emitLimits reports the limits on what clients can make a broker store, so that an operator sees one coming before it refuses.
func (s scrape) emitLimits(ctx context.Context) {
	var (
		used    = describe("limit_used", "How much of a limit this broker uses.", "setting")
		allowed = describe("limit_allowed", "How much that limit allows on this broker.", "setting")
		refused = describe("limit_refusals_total", "Requests that the limit has refused.", "setting")
		evicted = describe("groups_evicted_total", "Abandoned groups whose offsets were deleted early, to make room for other groups.")
		waited  = describe("produce_paced_seconds_total", "Time that producers' batches have waited for followers to catch up.")
		scanned = describe("search_scanned_bytes_total", "Stored size of the batches that searches have scanned.")
	)
	usages := []fairshare.Usage{s.Produce.ProducerUsage(), s.Txns.Usage(), s.Groups.Memory()}
	// The count fails while the coordinator loads a partition. It would be too low then, so it is left out.
	if groups, err := s.Groups.Count(ctx); err == nil {
		usages = append(usages, groups)
	}

	for _, usage := range usages {
		s.gaugeOf(used, float64(usage.Used), usage.Setting)
		s.gaugeOf(allowed, float64(usage.Limit), usage.Setting)
		s.counterOf(refused, float64(usage.Refused), usage.Setting)
	}
	s.counterOf(evicted, float64(s.Groups.Evicted()))
	s.counterOf(waited, s.Replicas.PacedTime().Seconds())
	s.counterOf(scanned, float64(s.Scans.ScannedBytes()))
}
