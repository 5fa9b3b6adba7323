package config

import "github.com/klamm-mq/klamm/internal/format"

// groupRows are a group's settings. All of them can be altered, so the flag dynamic speaks here of the broker setting that
// holds the default.
func groupRows() []*setting {
	const streams = "For streams groups."
	return append([]*setting{
		row("consumer.session.timeout.ms", integer, "45000", atLeast(1), static).
			withHelp("Silence after which a member of a consumer-protocol group is removed.").
			withSynonyms("group.consumer.session.timeout.ms"),
		row("consumer.heartbeat.interval.ms", integer, "5000", atLeast(1), static).
			withHelp("Time between the heartbeats of a member of a consumer-protocol group.").
			withSynonyms("group.consumer.heartbeat.interval.ms"),
		row("consumer.assignment.interval.ms", integer, "1000", atLeast(0), dynamic).
			withHelp("Least time between two assignments of a consumer-protocol group.").
			withSynonyms("group.consumer.assignment.interval.ms"),

		row("streams.assignment.interval.ms", integer, "1000", atLeast(0), dynamic|noEffect).
			withHelp(streams).
			withSynonyms("group.streams.assignment.interval.ms"),
		row("streams.assignor.name", text, "sticky", unbounded, noEffect).
			withHelp(streams).
			withSynonyms("group.streams.assignors"),
		row("streams.heartbeat.interval.ms", integer, "5000", atLeast(1), noEffect).
			withHelp(streams).
			withSynonyms("group.streams.heartbeat.interval.ms"),
		row("streams.initial.rebalance.delay.ms", integer, "3000", atLeast(0), noEffect).
			withHelp(streams).
			withSynonyms("group.streams.initial.rebalance.delay.ms"),
		row("streams.num.standby.replicas", integer, "0", atLeast(0), noEffect).
			withHelp(streams).
			withSynonyms("group.streams.num.standby.replicas"),
		row("streams.rack.aware.assignment.tags", list, "", unbounded, noEffect).
			withHelp(streams).
			withSynonyms("group.streams.rack.aware.assignment.tags"),
		row("streams.session.timeout.ms", integer, "45000", atLeast(1), noEffect).
			withHelp(streams).
			withSynonyms("group.streams.session.timeout.ms"),
	}, shareGroupRows()...)
}

// shareGroupRows are a share group's own settings.
func shareGroupRows() []*setting {
	return []*setting{
		row("share.auto.offset.reset", text, "latest", parsedBy("earliest, latest, by_duration:PnDTnHnMn.nS", parseOffsetReset), static).
			withHelp("Where a share group starts on a partition that is new to it."),
		row("share.isolation.level", text, "read_uncommitted", oneOf("read_committed", "read_uncommitted"), static).
			withHelp("Whether a share group gets the records of open and aborted transactions."),
		row("share.record.lock.duration.ms", integer, "30000", between(1000, 3600000), static).
			withHelp("Time that a share consumer has to acknowledge or renew a record.").
			withSynonyms("group.share.record.lock.duration.ms"),
		row("share.renew.acknowledge.enable", boolean, "true", unbounded, static).
			withHelp("Whether a share consumer may renew its lock on a record."),
		row("share.delivery.count.limit", integer, "5", between(2, 25), static).
			withHelp("Deliveries after which a share group gives a record up.").
			withSynonyms("group.share.delivery.count.limit"),
		row("share.partition.max.record.locks", integer, "2000", between(100, 10000), static).
			withHelp("Most offsets from a partition's oldest unfinished record to the newest handed out.").
			withSynonyms("group.share.partition.max.record.locks"),
		row("share.session.timeout.ms", integer, "45000", atLeast(1), static).
			withHelp("Silence after which a member of a share group is removed.").
			withSynonyms("group.share.session.timeout.ms"),
		row("share.heartbeat.interval.ms", integer, "5000", atLeast(1), static).
			withHelp("Time between the heartbeats of a member of a share group.").
			withSynonyms("group.share.heartbeat.interval.ms"),
		row("share.assignment.interval.ms", integer, "1000", atLeast(0), dynamic).
			withHelp("Least time between two assignments of a share group.").
			withSynonyms("group.share.assignment.interval.ms"),
		row("share.retry.backoff.ms", integer, "0", atLeast(0), static).withFormatItem(format.RetryBackoff).
			withHelp("Wait before a released record's second delivery. It doubles with each further one."),
		row("share.retry.backoff.max.ms", integer, "60000", atLeast(0), static).withFormatItem(format.RetryBackoff).
			withHelp("Longest such wait."),
		row(DeadLetterTopic, text, "", notInternal(), static).
			withHelp("The topic that gets a letter for each record that a share group rejects or gives up."),
		row(DeadLetterCopy, boolean, "false", unbounded, static).
			withHelp("Whether a dead letter has the record's key, value and headers."),
	}
}

// shareBrokerRows are the broker settings that limit share groups.
func shareBrokerRows() []*setting {
	rows := []*setting{
		row("group.share.max.size", integer, "200", between(1, 1000), static).
			withHelp("Most members of a share group."),
		row("group.share.max.share.sessions", integer, "2000", atLeast(1), static).
			withHelp("Most share consumers that fetch from one broker."),
		row("group.share.assignors", list, "simple", assignors("simple"), static).
			withHelp("The assignor of share groups."),
		row("share.coordinator.write.timeout.ms", integer, "5000", atLeast(1), static).
			withHelp("Longest wait for an acknowledgement to be stored."),
		row("errors.deadletterqueue.auto.create.topics.enable", boolean, "false", unbounded, dynamic).withFormatItem(format.DeadLetters).
			withHelp("Whether a missing dead-letter topic is created for its first letter."),
		row(DeadLetterPrefix, text, "dlq.", unbounded, dynamic).withFormatItem(format.DeadLetters).
			withHelp("What the name of a dead-letter topic must begin with."),
	}

	for _, limit := range shareLimits() {
		rows = append(rows,
			row("group.share.min."+limit.suffix, integer, limit.least, limit.bounds, static).
				withHelp("Least share."+limit.suffix+" of a group."),
			row("group.share.max."+limit.suffix, integer, limit.most, limit.bounds, static).
				withHelp("Greatest share."+limit.suffix+" of a group."),
		)
	}
	return rows
}

// shareLimit is the pair of broker settings that bound one setting of a share group.
type shareLimit struct {
	suffix, least, most string
	bounds              bounds
}

func shareLimits() []shareLimit {
	return []shareLimit{
		{"record.lock.duration.ms", "15000", "60000", between(1000, 3600000)},
		{"delivery.count.limit", "2", "10", between(2, 25)},
		{"partition.max.record.locks", "100", "4000", between(100, 10000)},
		{"session.timeout.ms", "45000", "60000", atLeast(1)},
		{"heartbeat.interval.ms", "5000", "15000", atLeast(1)},
		{"assignment.interval.ms", "0", "15000", atLeast(0)},
	}
}
