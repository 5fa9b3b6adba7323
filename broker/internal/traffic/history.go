package traffic

import (
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

// sealingTime is how long after a step's end every broker has usually sealed it, given the differences of their clocks.
const sealingTime = 2 * time.Second

// LastStep returns the newest step that all brokers can be asked about.
func LastStep(now time.Time) int64 { return stepAt(now.Add(-sealingTime)) - 1 }

// Rights says what the user of a history may describe.
type Rights struct {
	Topic, Group func(name string) bool
	// Everything is set if that is every topic and group. Only then may a sum be shown whose parts have lost their names.
	Everything bool
}

// History returns this broker's part of the hour that ends with args.LastStep.
func (r *Recorder) History(args private.HistoryArgs, rights Rights) private.History {
	r.mu.Lock()
	sealed := r.sealed
	r.mu.Unlock()

	q := question{topic: args.Topic, group: string(args.Group), ofGroup: args.Group != nil, rights: rights}
	q.rights.Topic, q.rights.Group = memoized(rights.Topic), memoized(rights.Group)
	history := emptyHistory(args.LastStep)
	for i := range history.Points {
		s, point := sealed.get(args.LastStep-stepsInSpan+1+int64(i)), &history.Points[i]
		switch {
		case s == nil:
		case q.ofGroup:
			point.Lag, point.LagCoverage = q.groupLagIn(s)
		default:
			point.Flow, point.FlowCoverage = q.flowIn(s)
			point.Lag, point.LagCoverage = q.lagIn(s)
		}
	}
	return history
}

func emptyHistory(lastStep int64) private.History {
	return private.History{
		EndMs: startOf(lastStep + 1).UnixMilli(), StepMs: Step.Milliseconds(), Points: make([]private.HistoryPoint, stepsInSpan),
	}
}

// question is about one group, one topic, or if it has neither the cluster.
type question struct {
	topic, group string
	ofGroup      bool
	rights       Rights
}

// coversTopic reports whether the rows of a topic, which is not private.Others, belong in the answer.
func (q question) coversTopic(topic string) bool {
	return (q.topic == "" || topic == q.topic) && q.rights.Topic(topic)
}

func (q question) flowIn(s *step) (sum private.Flow, coverage private.Coverage) {
	coverage = private.Whole
	for _, row := range s.topics {
		switch {
		case row.Topic != private.Others:
			if q.coversTopic(row.Topic) {
				sum.Add(row.Flow)
			}
		case q.topic == "" && q.rights.Everything:
			sum.Add(row.Flow)
		default:
			coverage = private.Partial
		}
	}
	// A topic that has a row of its own has no part in that of the others.
	if q.topic != "" && sum != (private.Flow{}) {
		coverage = private.Whole
	}
	return sum, coverage
}

func (q question) lagIn(s *step) (sum int64, coverage private.Coverage) {
	coverage = s.lagCoverage
	for _, row := range s.lags {
		ofOtherTopics := row.Topic == private.Others
		notAsked := !ofOtherTopics && !q.coversTopic(row.Topic)
		hidden := !row.folded && !q.rights.Group(row.Group)
		cannotTell := row.folded && !q.rights.Everything || ofOtherTopics && q.topic != ""
		switch {
		case notAsked, hidden:
		case cannotTell, row.Records < 0:
			coverage = min(coverage, private.Partial)
		default:
			sum += row.Records
		}
	}
	return sum, coverage
}

// groupLagIn knows nothing of a group that has no row, since another broker may have coordinated it.
func (q question) groupLagIn(s *step) (sum int64, coverage private.Coverage) {
	found, lacksTopic := false, false
	for _, row := range s.lags {
		if !row.folded && row.Group == q.group && q.coversTopic(row.Topic) {
			found, lacksTopic = true, lacksTopic || row.Records < 0
			sum += max(row.Records, 0)
		}
	}
	switch {
	case !found:
		return 0, private.Unknown
	case lacksTopic:
		return sum, private.Partial
	}
	return sum, private.Whole
}

// BrokerHistory is one broker's part of a history.
type BrokerHistory struct {
	// Points is nil if the broker did not answer.
	Points []private.HistoryPoint
	// Serves is set if the broker has replicas of what was asked about. Only then does a sum of traffic lack something without it.
	Serves bool
}

// MergeHistories adds up the parts of all brokers.
func MergeHistories(args private.HistoryArgs, brokers []BrokerHistory) private.History {
	history := emptyHistory(args.LastStep)
	for i := range history.Points {
		merged := &history.Points[i]
		var flows, lags coverageOfSum
		for _, broker := range brokers {
			var point private.HistoryPoint
			if i < len(broker.Points) {
				point = broker.Points[i]
			}

			// A group has one coordinator at a time, so nothing is added up.
			if args.Group != nil {
				if point.LagCoverage > merged.LagCoverage {
					*merged = point
				}
				continue
			}
			merged.Add(point.Flow)
			if broker.Serves || point.Flow != (private.Flow{}) {
				flows.add(point.FlowCoverage)
			}
			merged.Lag += point.Lag
			lags.add(point.LagCoverage)
		}
		if args.Group == nil {
			merged.FlowCoverage, merged.LagCoverage = flows.result(), lags.result()
		}
	}
	return history
}

// coverageOfSum works out the coverage of a sum from those of its parts.
type coverageOfSum struct{ hasSome, lacksSome bool }

func (c *coverageOfSum) add(part private.Coverage) {
	c.hasSome = c.hasSome || part != private.Unknown
	c.lacksSome = c.lacksSome || part != private.Whole
}

func (c coverageOfSum) result() private.Coverage {
	switch {
	case !c.hasSome:
		return private.Unknown
	case c.lacksSome:
		return private.Partial
	}
	return private.Whole
}
