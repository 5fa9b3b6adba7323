package traffic

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/protocol/private"
)

// requestWeight is how many bytes of records a request counts for. A client that floods a broker with requests which carry no
// records thus ranks as busy too.
const requestWeight = 1 << 10

// weigh says how busy something is.
func weigh(u private.Usage) int64 {
	return u.BytesIn + u.BytesOut + requestWeight*(u.Requests+u.Refusals+u.Connections)
}

type partKey struct {
	private.Client
	topic string
}

// tally adds up the usage of each client and topic.
type tally map[partKey]private.Usage

func (t tally) add(parts ...private.TopPart) {
	for _, part := range parts {
		key := partKey{part.Client, part.Topic}
		usage := t[key]
		usage.Add(part.Usage)
		t[key] = usage
	}
}

// parts returns the rows in no particular order.
func (t tally) parts() []private.TopPart {
	parts := make([]private.TopPart, 0, len(t))
	for key, usage := range t {
		parts = append(parts, private.TopPart{Client: key.Client, Topic: key.topic, Usage: usage})
	}
	return parts
}

// trim leaves at most limit rows, with the same sum. The rows that do not fit first lose only their client IDs, so that a program
// which makes up a new one for each connection is still found by its user and address.
func (t tally) trim(limit int) {
	if len(t) <= limit {
		return
	}
	t.fold(limit/2, func(part *private.TopPart) { part.ClientID = private.Others })
	t.fold(limit-1, func(part *private.TopPart) {
		part.Client, part.Topic = private.Client{User: private.Others, ClientID: private.Others, Address: private.Others}, ""
	})
}

// fold renames all but the keep busiest rows, and adds up those that then have the same names.
func (t tally) fold(keep int, rename func(*private.TopPart)) {
	if len(t) <= keep {
		return
	}
	parts := t.parts()
	slices.SortFunc(parts, func(a, b private.TopPart) int { return cmp.Compare(weigh(b.Usage), weigh(a.Usage)) })
	for i := keep; i < len(parts); i++ {
		rename(&parts[i])
	}
	clear(t)
	t.add(parts...)
}

// sumTopics adds up the rows of each topic, and returns them with the busiest first.
func sumTopics(rows []private.TopTopic) []private.TopTopic {
	indexOf := map[string]int{}
	var sums []private.TopTopic
	for _, row := range rows {
		i, seen := indexOf[row.Topic]
		if !seen {
			i = len(sums)
			indexOf[row.Topic] = i
			sums = append(sums, private.TopTopic{Topic: row.Topic})
		}
		sums[i].Add(row.Flow)
	}
	slices.SortFunc(sums, func(a, b private.TopTopic) int {
		return cmp.Or(cmp.Compare(weigh(private.Usage{Flow: b.Flow}), weigh(private.Usage{Flow: a.Flow})), cmp.Compare(a.Topic, b.Topic))
	})
	return sums
}

// trimTopics is sumTopics that leaves at most limit rows, with the same sum.
func trimTopics(rows []private.TopTopic, limit int) []private.TopTopic {
	rows = sumTopics(rows)
	if len(rows) <= limit {
		return slices.Clone(rows)
	}
	for i := limit - 1; i < len(rows); i++ {
		rows[i].Topic = private.Others
	}
	return slices.Clone(sumTopics(rows))
}
