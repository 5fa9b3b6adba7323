package traffic

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxStepLags bounds the pairs of group and topic that a step keeps apart. The lag of further groups is added up by topic, for
	// up to maxFoldedLags topics.
	maxStepLags   = 1000
	maxFoldedLags = 250
	// lagTimeout keeps a silent broker from delaying the next step.
	lagTimeout = Step / 2
)

// GroupLag is how far a group is behind on one topic. Records is negative if that is not known.
type GroupLag struct {
	Group, Topic string
	Records      int64
}

// lagRow is the lag of one group, or if folded is set the sum of the groups that did not fit.
type lagRow struct {
	GroupLag
	folded bool
}

// trimmedLags is some lags, and what trimLags has made of them.
type trimmedLags struct {
	given       []GroupLag
	rows        []lagRow
	lostUnknown bool
}

// addLags puts in the place of a step one that has the present lags too.
func (r *Recorder) addLags(ctx context.Context, sealed *step) {
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	lags, coverage := r.sources.Lags(ctx)

	withLags := *sealed
	if !slices.Equal(lags, r.lastLags.given) {
		r.lastLags.given = lags
		r.lastLags.rows, r.lastLags.lostUnknown = trimLags(lags)
	}
	if r.lastLags.lostUnknown {
		coverage = min(coverage, private.Partial)
	}
	withLags.lags, withLags.lagCoverage = r.lastLags.rows, coverage

	r.mu.Lock()
	defer r.mu.Unlock()
	*r.sealed.slot(sealed.number) = &withLags
}

// trimLags keeps the groups that are furthest behind. A group is kept with all its topics or not at all, so that its sum is right.
// lostUnknown reports that a lag which is not known has no row.
func trimLags(lags []GroupLag) (rows []lagRow, lostUnknown bool) {
	type groupSum struct {
		id      string
		records int64
		topics  int
	}
	sums := make(map[string]groupSum)
	for _, lag := range lags {
		sum := sums[lag.Group]
		sums[lag.Group] = groupSum{lag.Group, sum.records + max(lag.Records, 0), sum.topics + 1}
	}
	ranked := slices.SortedFunc(maps.Values(sums), func(a, b groupSum) int {
		return cmp.Or(cmp.Compare(b.records, a.records), cmp.Compare(a.id, b.id))
	})

	kept, room := map[string]bool{}, maxStepLags
	for _, group := range ranked {
		// A very long ID cannot be cut short, since rights are checked against it.
		if group.topics <= room && len(group.id) <= maxTextBytes {
			kept[group.id], room = true, room-group.topics
		}
	}

	folded := map[string]int64{}
	for _, lag := range lags {
		switch {
		case kept[lag.Group]:
			rows = append(rows, lagRow{GroupLag: lag})
		case lag.Records < 0:
			lostUnknown = true
		case lag.Records > 0:
			folded[lag.Topic] += lag.Records
		}
	}
	slices.SortFunc(rows, func(a, b lagRow) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic)) })
	return slices.Concat(rows, foldedRows(folded)), lostUnknown
}

// foldedRows returns up to maxFoldedLags rows, of which the last may stand for all further topics.
func foldedRows(byTopic map[string]int64) (rows []lagRow) {
	topics := slices.SortedFunc(maps.Keys(byTopic), func(a, b string) int {
		return cmp.Or(cmp.Compare(byTopic[b], byTopic[a]), cmp.Compare(a, b))
	})
	for _, topic := range topics {
		if len(rows) < maxFoldedLags {
			rows = append(rows, lagRow{GroupLag{Topic: topic, Records: byTopic[topic]}, true})
			continue
		}
		last := &rows[len(rows)-1]
		last.Topic, last.Records = private.Others, last.Records+byTopic[topic]
	}
	return rows
}
