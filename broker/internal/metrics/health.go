package metrics

import (
	"time"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// emitFindings reports the same judgement as klamm cluster status and the console, so that the three cannot disagree.
func (s scrape) emitFindings(cluster *health.Cluster) {
	counts := make(map[health.Kind]int)
	ok := true
	for _, finding := range cluster.Findings(time.Now()) {
		counts[finding.Kind]++
		ok = ok && !finding.Problem()
	}
	s.gauge("health_ok", "1 if the cluster has no problem, by the judgement of klamm cluster status --check.", oneIf(ok))

	findings := describe("health_findings", "Findings of that judgement about the whole cluster.", "kind", "level")
	emitLevel := func(level string, kinds []health.Kind) {
		for _, kind := range kinds {
			// A zero is left out if there might be findings that this broker cannot know of.
			if counts[kind] > 0 || cluster.PartitionsKnown() {
				s.gaugeOf(findings, float64(counts[kind]), string(kind), level)
			}
		}
	}
	emitLevel("problem", health.ProblemKinds())
	emitLevel("warning", health.WarningKinds())

	singleCopy := len(cluster.SingleCopyTopics)
	s.gauge("single_copy_topics", "Topics in the cluster with a partition that only one disk holds.", float64(singleCopy))
}

// emitSickness reports this broker's own sickness, and that of all brokers as the metadata has it. The second still shows a broker
// that is too sick to be scraped.
func (s scrape) emitSickness() {
	var (
		own = describe("sick", "1 for the worst that ails this broker.", "reason")
		all = describe("sick_brokers", "Running brokers that have reported a sickness to the controller.", "reason")
	)
	counts := map[image.Sickness]int{}
	for _, broker := range s.Images.Current().Brokers() {
		if !broker.Fenced {
			counts[broker.Sickness]++
		}
	}

	current := s.Meta.Sickness()
	for _, sickness := range image.Sicknesses() {
		s.gaugeOf(own, oneIf(current == sickness), sickness.Name())
		s.gaugeOf(all, float64(counts[sickness]), sickness.Name())
	}
}
