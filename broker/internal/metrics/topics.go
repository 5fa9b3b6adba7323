package metrics

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
)

const (
	// maxTopics bounds the topics that one broker reports, each with five series, and maxRefusalSeries their refusals besides.
	maxTopics        = 5000
	maxRefusalSeries = 5000
	// unknownTopic is the label of all topics that do not exist. No topic can have this name.
	unknownTopic = "(unknown)"
)

// emitTopics reports the topics that have had a replica or a refusal on this broker. Those without traffic are there too, since
// Prometheus would miss the first rise of a counter that it has not seen at 0.
func (s scrape) emitTopics() {
	var (
		recordsIn  = describe("topic_records_in_total", "Records that this broker has appended as a leader.", "topic")
		bytesIn    = describe("topic_bytes_in_total", "Bytes of those records' batches.", "topic")
		recordsOut = describe("topic_records_out_total", "Records that this broker has sent to consumers, counted by offset.", "topic")
		bytesOut   = describe("topic_bytes_out_total", "Bytes of those records' batches.", "topic")
		size       = describe("topic_size_bytes", "Bytes in this broker's replicas.", "topic")
		refusals   = describe("topic_refusals_total", "Partitions of clients' requests that got an error.", "topic", "api", "error")
	)
	var topics []replica.TopicTraffic
	s.Replicas.EachTopicTraffic(func(topic replica.TopicTraffic) { topics = append(topics, topic) })
	topics, omitted := busiestTopics(topics, maxTopics)

	refusalSeries := 0
	emitRefusals := func(topic string, counts []replica.RefusalCount) {
		for _, refusal := range counts {
			refusalSeries++
			if refusalSeries <= maxRefusalSeries {
				s.counterOf(refusals, float64(refusal.Count), topic, refusal.API.Name(), kerr.TypedErrorForCode(refusal.Code).Message)
			}
		}
	}
	emitRefusals(unknownTopic, s.Replicas.UnknownTopicRefusals())

	for _, topic := range topics {
		s.counterOf(recordsIn, float64(topic.RecordsIn), topic.Name)
		s.counterOf(bytesIn, float64(topic.BytesIn), topic.Name)
		s.counterOf(recordsOut, float64(topic.RecordsOut), topic.Name)
		s.counterOf(bytesOut, float64(topic.BytesOut), topic.Name)
		s.gaugeOf(size, float64(sizeOf(topic)), topic.Name)
		emitRefusals(topic.Name, topic.ByError)
	}
	s.gauge("topic_omitted", "Topics left out of the topic metrics, which keep those with the most bytes.", float64(omitted))
	s.gauge("topic_refusals_omitted", "Series left out of klamm_topic_refusals_total.", float64(max(0, refusalSeries-maxRefusalSeries)))
}

// busiestTopics ranks by the bytes since the broker's start, which change their order slowly, so that series seldom come and go.
func busiestTopics(topics []replica.TopicTraffic, limit int) (kept []replica.TopicTraffic, omitted int) {
	slices.SortFunc(topics, func(a, b replica.TopicTraffic) int {
		if order := cmp.Or(cmp.Compare(b.BytesIn+b.BytesOut, a.BytesIn+a.BytesOut), cmp.Compare(b.Refusals, a.Refusals)); order != 0 {
			return order
		}
		return cmp.Compare(a.Name, b.Name)
	})
	kept = topics[:min(len(topics), limit)]
	return kept, len(topics) - len(kept)
}

func sizeOf(topic replica.TopicTraffic) (bytes int64) {
	for _, partition := range topic.Partitions {
		if partition != nil {
			bytes += partition.Log().Size()
		}
	}
	return bytes
}
