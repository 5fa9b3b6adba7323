package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-mq/klamm/internal/health"
)

// findings leaves out a kind with no findings if there might be some that this broker cannot know of.
func (s scrape) findings(c *health.Cluster) {
	counts := make(map[health.Kind]int)
	ok := true
	for _, f := range c.Findings(time.Now()) {
		counts[f.Kind]++
		ok = ok && !f.Problem()
	}
	s.gauge("health_ok", "1 if the cluster has no problem, by the judgement of klamm cluster status --check.", oneIf(ok))
	findings := desc("health_findings", "Findings of that judgement about the whole cluster.", "kind", "level")
	for level, kinds := range map[string][]health.Kind{"problem": health.ProblemKinds(), "warning": health.WarningKinds()} {
		for _, kind := range kinds {
			if counts[kind] > 0 || c.PartitionsKnown() {
				s.out <- prometheus.MustNewConstMetric(findings, prometheus.GaugeValue, float64(counts[kind]), string(kind), level)
			}
		}
	}
	s.gauge("single_copy_topics", "Topics in the cluster with a partition that only one disk holds.", float64(len(c.SingleCopyTopics)))
	s.sickness(s.Images.Current())
}
