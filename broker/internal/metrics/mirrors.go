package metrics

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// emitMirrors reports the states of all mirrored topics, and the lag of the partitions that this broker leads. A lag that is not
// known is left out.
func (s scrape) emitMirrors() {
	var (
		topics  = describe("mirror_topics", "Topics of a mirror in the whole cluster.", "mirror", "state")
		records = describe("mirror_lag_records", "Offsets that the source has and the partitions led here lack.", "mirror", "topic")
		seconds = describe("mirror_lag_seconds", "Longest time since a partition led here had all that its source had.", "mirror", "topic")
		stalled = describe("mirror_stalled", "1 if something that this broker should copy has not been copied for 30 s.", "mirror")
		copied  = describe("mirror_copied_bytes_total", "Bytes of the batches that this broker has copied from the source.", "mirror")
		skipped = describe("mirror_skipped_offsets", "Offsets of the partitions led here that the source deleted uncopied.", "mirror")
	)
	reported := 0
	for _, mirror := range s.Mirrors.Statuses() {
		for state := image.Mirroring; state <= image.Promoted; state++ {
			s.gaugeOf(topics, float64(mirror.TopicsByState[state]), mirror.Name, state.String())
		}
		s.gaugeOf(stalled, oneIf(mirror.Stalled != ""), mirror.Name)
		s.counterOf(copied, float64(mirror.CopiedBytes), mirror.Name)
		s.gaugeOf(skipped, float64(mirror.Skipped), mirror.Name)

		for _, topic := range slices.Sorted(maps.Keys(mirror.Lags)) {
			// Past the limit, a topic is reported only while it lags.
			lag := mirror.Lags[topic]
			reported++
			if reported > maxTopics && (lag.Seconds == nil || *lag.Seconds == 0) {
				continue
			}
			if lag.Records != nil {
				s.gaugeOf(records, float64(*lag.Records), mirror.Name, topic)
			}
			if lag.Seconds != nil {
				s.gaugeOf(seconds, *lag.Seconds, mirror.Name, topic)
			}
		}
	}
}
