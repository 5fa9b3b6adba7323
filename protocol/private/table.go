package private

import "github.com/twmb/franz-go/pkg/kmsg"

// FirstKey is the lowest key of a private API. Kafka's own keys stay far below it.
const FirstKey = 10000

// api is one row of the table.
type api struct {
	name       string
	newRequest func() kmsg.Request
}

// row describes the API with the arguments A and the result R.
func row[A Args, R any](name string) api {
	return api{name, func() kmsg.Request { return new(Request[A, R]) }}
}

// apis lists every private API, in the order of their keys. A key that has been released is never given to another API.
func apis() []api {
	return []api{
		// Mirrors, whose other API is further down.
		row[AlterMirrorArgs, MirrorOutcome]("AlterMirror"),

		// Records.
		row[SearchArgs, SearchResult]("Search"),

		// Clients and traffic.
		row[TopArgs, Top]("Top"),
		row[ListConnectionsArgs, Connections]("ListConnections"),
		row[CloseConnectionsArgs, Connections]("CloseConnections"),
		row[HistoryArgs, History]("History"),

		// Balancing.
		row[DescribeBalanceArgs, Balance]("DescribeBalance"),
		row[AlterBalanceArgs, struct{}]("AlterBalance"),

		// Share groups.
		row[DescribeShareLettersArgs, ShareLetters]("DescribeShareLetters"),
		row[DescribeShareLocksArgs, ShareLocks]("DescribeShareLocks"),

		// Schedules.
		row[DescribeSchedulesArgs, []SchedulePartition]("DescribeSchedules"),
		row[ListTimersArgs, TimerPage]("ListTimers"),
		row[TraceTimersArgs, map[int64]TimerTrace]("TraceTimers"),

		// Mirrors.
		row[DescribeMirrorsArgs, Mirrors]("DescribeMirrors"),

		// The console's sessions.
		row[SessionKeys, SessionKeys]("ExchangeSessionKeys"),

		// The schema registry, between brokers.
		row[RegistryArgs, RegistryReply]("Registry"),

		// Tiered storage.
		row[DescribeTieringArgs, Tiering]("DescribeTiering"),
		row[RestoreTopicArgs, RestoredTopic]("RestoreTopic"),
		row[ClaimBucketArgs, struct{}]("ClaimBucket"),
	}
}

func lookUp(key int16) (api, bool) {
	if key < FirstKey {
		return api{}, false
	}
	for _, api := range apis() {
		if api.newRequest().Key() == key {
			return api, true
		}
	}
	return api{}, false
}

// RequestForKey is like kmsg.RequestForKey, and knows the private APIs too.
func RequestForKey(key int16) kmsg.Request {
	if api, ok := lookUp(key); ok {
		return api.newRequest()
	}
	return kmsg.RequestForKey(key)
}

// NameForKey is like kmsg.NameForKey, and knows the private APIs too.
func NameForKey(key int16) string {
	if api, ok := lookUp(key); ok {
		return api.name
	}
	return kmsg.NameForKey(key)
}
