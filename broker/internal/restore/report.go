package restore

import (
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// Report says what a restore brings back. Its JSON is that of klamm cluster restore.
type Report struct {
	ClusterID string `json:"cluster_id"`
	Node      int32  `json:"node"`
	ReadOnly  bool   `json:"read_only"`
	// MetadataWholeMs is the time of the snapshot, which has the topics, settings, users, ACLs and quotas.
	MetadataWholeMs int64         `json:"metadata_whole_ms"`
	Topics          []TopicReport `json:"topics"`
	// PassedOver says why each newer snapshot could not be used.
	PassedOver []string `json:"passed_over,omitempty"`
}

// TopicReport is one topic of a Report.
type TopicReport struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	// Holds is "records", "timers", "group offsets" or "schemas", and "nothing" for a topic that returns empty.
	Holds string `json:"holds"`
	// Offsets counts those between the partitions' starts and ends.
	Offsets int64 `json:"offsets"`
	Bytes   int64 `json:"bytes"`
	// Downloaded says whether records are brought to the disk, and not left in the bucket.
	Downloaded bool `json:"downloaded"`
	// WholeMs is a time before which no partition lacks a committed record. It is 0 if there is no such time.
	WholeMs int64 `json:"whole_ms"`
}

// Report describes the plan. It leaves out the transactions' state, which is not restored.
func (p *Plan) Report() Report {
	img := p.snapshot.Image
	report := Report{
		ClusterID: img.ClusterID(), Node: p.opts.Settings.NodeID, ReadOnly: p.opts.ReadOnly,
		MetadataWholeMs: p.snapshot.AtMs, Topics: []TopicReport{}, PassedOver: p.passedOver,
	}
	settings := p.opts.Settings.WithDynamic(img.ClusterConfigs(), nil)
	for _, t := range controller.SortedTopics(img) {
		if t.Name == systopic.Transactions {
			continue
		}
		cfg := settings.Topic(t.Configs)
		topic := TopicReport{Topic: t.Name, Partitions: len(t.Partitions), Holds: "records", WholeMs: math.MaxInt64}
		switch {
		case t.Name == systopic.Offsets:
			topic.Holds = "group offsets"
		case t.Name == config.SchemasTopic:
			topic.Holds = "schemas"
		case !cfg.Remote.Enable:
			topic.Holds = "nothing"
		case cfg.ScheduleTarget != "":
			topic.Holds = "timers"
		}
		for i := range t.Partitions {
			topic.WholeMs = min(topic.WholeMs, p.snapshot.WholeUntil(t, int32(i)))
			if pointer := t.Pointer(int32(i)); pointer.IsOn() {
				topic.Offsets, topic.Bytes = topic.Offsets+pointer.End-pointer.Start, topic.Bytes+pointer.Summary.Bytes
				topic.Downloaded = topic.Downloaded || remotelog.NeedsDownload(pointer, cfg)
			}
		}
		report.Topics = append(report.Topics, topic)
	}
	return report
}
