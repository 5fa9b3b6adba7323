package broker

import (
	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/metrics"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol/private"
)

// newRecorder returns the memory of this broker's last hour. Nothing may use it before h.Server is set.
func (b *Broker) newRecorder(h *api.Handlers) *traffic.Recorder {
	lags := &metrics.LagSampler{Handlers: h, Dial: b.dialBroker, Enabled: b.httpAddr != ""}
	return traffic.NewRecorder(traffic.Sources{
		Meters: func() []*traffic.Meter { return h.Server.Meters() },
		Topics: func() (totals []traffic.TopicTotal) {
			h.Replicas.EachTopicTraffic(func(topic replica.TopicTraffic) {
				if topic.Flow != (private.Flow{}) {
					totals = append(totals, traffic.TopicTotal{ID: topic.ID, Name: topic.Name, Flow: topic.Flow})
				}
			})
			return totals
		},
		Lags: lags.Sample,
	})
}
