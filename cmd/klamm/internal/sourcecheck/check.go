package sourcecheck

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Status says how much a finding matters.
type Status string

// The statuses, from the gravest down.
const (
	Lost    Status = "lost"    // Klamm cannot take it over.
	Unknown Status = "unknown" // It could not be read.
	Note    Status = "note"    // Klamm has it, but it takes a step by hand, or only one of the two ways in.
)

// The kinds of finding.
const (
	kindCluster = "cluster"
	kindFeature = "feature"
	kindSetting = "setting"
	kindGroup   = "group"
	kindFormat  = "format"
	kindUser    = "user"
	kindQuota   = "quota"
)

// Finding is one line of a report.
type Finding struct {
	Status Status `json:"status"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

// Report is the result of a check. The counts are of what was listed, and a finding says if that may not be all.
type Report struct {
	ClusterID  string    `json:"cluster_id"`
	Brokers    int       `json:"brokers"`
	Topics     int       `json:"topics"`
	Partitions int       `json:"partitions"`
	Findings   []Finding `json:"findings"`
}

// Count returns how many findings have the status.
func (r *Report) Count(status Status) (n int) {
	for _, f := range r.Findings {
		if f.Status == status {
			n++
		}
	}
	return n
}

// Options narrow a check.
type Options struct {
	Topics  *regexp.Regexp // If it is nil, every topic but the internal ones is checked.
	Timeout time.Duration  // It bounds each exchange.
}

type checker struct {
	Options
	client   *kgo.Client
	admin    *kadm.Client
	brokers  []int32
	topics   []kadm.TopicDetail // They are sorted by name.
	groups   []string
	versions map[kmsg.Key]int16 // It has the newest version of each API that the source serves.
	report   *Report
}

// Run fails only if the source does not even list its topics.
func Run(ctx context.Context, client *kgo.Client, options Options) (*Report, error) {
	c := &checker{Options: options, client: client, admin: kadm.NewClient(client), report: &Report{Findings: []Finding{}}}
	if err := c.list(ctx); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context){c.checkVisibility, c.checkFeatures, c.checkGroups, c.checkUsers, c.checkQuotas} {
		c.withTimeout(ctx, step)
	}
	c.checkBrokerSettings(ctx)
	c.checkTopicSettings(ctx)
	c.checkGroupSettings(ctx)
	c.checkFormats(ctx)

	gravity := func(f Finding) int { return slices.Index([]Status{Lost, Unknown, Note}, f.Status) }
	slices.SortFunc(c.report.Findings, func(a, b Finding) int {
		return cmp.Or(gravity(a)-gravity(b), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Detail, b.Detail))
	})
	c.report.Findings = slices.Compact(c.report.Findings) // Brokers mostly have the same settings.
	return c.report, ctx.Err()
}

func (c *checker) withTimeout(ctx context.Context, step func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	step(ctx)
}

func (c *checker) add(status Status, kind, name, format string, args ...any) {
	c.report.Findings = append(c.report.Findings, Finding{status, kind, name, fmt.Sprintf(format, args...)})
}

// failed reports whether there is an error, which it then adds as a finding.
func (c *checker) failed(kind, name string, err error) bool {
	if err != nil {
		c.add(Unknown, kind, name, "could not be read: %v", err)
	}
	return err != nil
}

func (c *checker) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	metadata, err := c.admin.Metadata(ctx)
	if err != nil {
		return fmt.Errorf("list the source's topics: %w", err)
	}

	for _, t := range metadata.Topics.Sorted() {
		wanted := !t.IsInternal && (c.Topics == nil || c.Topics.MatchString(t.Topic))
		if !wanted || c.failed(kindCluster, "topic "+t.Topic, t.Err) {
			continue
		}
		if t.ID == (kadm.TopicID{}) {
			c.add(Lost, kindFeature, "topic IDs", "the source has none, and a mirror needs them; upgrade it to Kafka 2.8 or later")
		}
		c.topics = append(c.topics, t)
		c.report.Partitions += len(t.Partitions)
	}
	c.brokers = metadata.Brokers.NodeIDs()
	c.report.ClusterID, c.report.Brokers, c.report.Topics = metadata.Cluster, len(c.brokers), len(c.topics)
	return nil
}
