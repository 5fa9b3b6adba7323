package traffic

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxAnswerRows bounds the parts, and the topics, that one broker hands to another.
	maxAnswerRows = 5000
	// busiestNames is how many addresses, libraries and topics a client's row names.
	busiestNames = 5
)

// Top returns this broker's topics and parts, from the start of the step that was open a window ago until now. If topic is not empty,
// it has only that topic and the clients that used it.
func (r *Recorder) Top(window time.Duration, topic string) private.Top {
	r.takeFromMeters()
	r.mu.Lock()
	sealed, open, totals, parts := r.sealed, r.open, r.totals, maps.Clone(r.openParts)
	r.mu.Unlock()

	now := time.Now()
	first := stepAt(now.Add(-window))
	topics := flowsSince(totals, r.sources.Topics())
	for _, s := range sealed {
		if s != nil && first <= s.number && s.number < open {
			parts.add(s.parts...)
			topics = append(topics, s.topics...)
		}
	}
	if topic != "" {
		topics = slices.DeleteFunc(topics, func(row private.TopTopic) bool { return row.Topic != topic })
		parts.keepUsersOf(topic)
	}

	parts.trim(maxAnswerRows)
	elapsed := min(now.Sub(startOf(first)), now.Sub(r.started))
	return private.Top{Seconds: elapsed.Seconds(), Topics: trimTopics(topics, maxAnswerRows), Parts: parts.parts()}
}

// keepUsersOf leaves the rows of one topic, and the requests and throttling of the clients that have such a row.
func (t tally) keepUsersOf(topic string) {
	maps.DeleteFunc(t, func(key partKey, _ private.Usage) bool {
		_, usesTopic := t[partKey{key.Client, topic}]
		return !usesTopic || key.topic != topic && key.topic != ""
	})
}

// MergeTops adds up the brokers' answers, and keeps the first limit rows of each list. It names only the topics that mayDescribe
// accepts, although a client's sums include the others.
func MergeTops(answers []private.Top, limit int, mayDescribe func(topic string) bool) private.Top {
	var merged private.Top
	var parts []private.TopPart
	for _, answer := range answers {
		merged.Seconds = max(merged.Seconds, answer.Seconds)
		merged.Topics = append(merged.Topics, answer.Topics...)
		parts = append(parts, answer.Parts...)
	}

	mayDescribe = memoized(mayDescribe)
	merged.Topics = slices.DeleteFunc(sumTopics(merged.Topics), func(row private.TopTopic) bool { return !mayDescribe(row.Topic) })
	merged.Topics = merged.Topics[:min(len(merged.Topics), limit)]
	for i := range parts {
		if parts[i].Topic != "" && !mayDescribe(parts[i].Topic) {
			parts[i].Topic = ""
		}
	}

	merged.Clients = sumClients(parts, limit)
	for i := range parts {
		parts[i].ClientID = ""
	}
	merged.Users = sumClients(parts, limit)
	return merged
}

// sumClients returns the busiest pairs of user and client ID.
func sumClients(parts []private.TopPart, limit int) []private.TopClient {
	byClient := map[[2]string][]private.TopPart{}
	for _, part := range parts {
		key := [2]string{part.User, part.ClientID}
		byClient[key] = append(byClient[key], part)
	}

	var clients []private.TopClient
	for key, own := range byClient {
		client := private.TopClient{User: key[0], ClientID: key[1]}
		for _, part := range own {
			client.Add(part.Usage)
		}
		clients = append(clients, client)
	}
	slices.SortFunc(clients, func(a, b private.TopClient) int {
		return cmp.Or(cmp.Compare(weigh(b.Usage), weigh(a.Usage)), cmp.Compare(a.User, b.User), cmp.Compare(a.ClientID, b.ClientID))
	})

	clients = clients[:min(len(clients), limit)]
	for i := range clients {
		client := &clients[i]
		own := byClient[[2]string{client.User, client.ClientID}]
		client.Addresses = busiest(own, func(part private.TopPart) string { return part.Address })
		client.Libraries = busiest(own, func(part private.TopPart) string { return part.Library })
		client.Topics = busiest(own, func(part private.TopPart) string { return part.Topic })
	}
	return clients
}

// busiest ranks the names that nameOf finds in the parts, other than the empty one.
func busiest(parts []private.TopPart, nameOf func(private.TopPart) string) private.Busiest {
	weights := map[string]int64{}
	for _, part := range parts {
		weights[nameOf(part)] += weigh(part.Usage)
	}
	delete(weights, "")

	names := slices.SortedFunc(maps.Keys(weights), func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b))
	})
	shown := min(len(names), busiestNames)
	return private.Busiest{Names: names[:shown], More: len(names) - shown}
}

// memoized asks about each name once, since a name comes up in hundreds of rows.
func memoized(allows func(name string) bool) func(string) bool {
	answers := map[string]bool{}
	return func(name string) bool {
		allowed, asked := answers[name]
		if !asked {
			allowed = allows(name)
			answers[name] = allowed
		}
		return allowed
	}
}
