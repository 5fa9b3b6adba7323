package private

import "cmp"

// MaxTimers is the most timers in one TimerPage, and the most offsets in one TraceTimersArgs.
const MaxTimers = 1000

// DescribeSchedules asks a broker for the counts of the schedule partitions that it leads. Schedules on which the caller lacks
// Describe are left out.
type DescribeSchedules = Request[DescribeSchedulesArgs, []SchedulePartition]

// DescribeSchedulesArgs names one schedule, or none for all.
type DescribeSchedulesArgs struct {
	Topic string `json:"topic,omitzero"`
}

func (DescribeSchedulesArgs) key() int16 { return 10011 }

// SchedulePartition is one partition of a schedule, as its leader sees it.
type SchedulePartition struct {
	Topic     string `json:"topic,omitzero"`
	Target    string `json:"target,omitzero"`
	Partition int32  `json:"partition,omitzero"`
	// Loading says that the leader is still reading the log, and does not know the numbers below.
	Loading bool `json:"loading,omitzero"`
	// Pending counts the records that the target has yet to get, and Overdue those of them that fell due over a second ago.
	Pending int `json:"pending,omitzero"`
	Overdue int `json:"overdue,omitzero"`
	// FirstDueMs is the time of the pending record that is due first, if there is one.
	FirstDueMs int64 `json:"first_due_ms,omitzero"`
	// Obstacle says why the leader's last attempt to deliver failed, if it did.
	Obstacle string `json:"obstacle,omitzero"`
}

// ListTimers asks a broker for the pending records of partitions that it leads. That needs Read on the schedule.
type ListTimers = Request[ListTimersArgs, TimerPage]

// ListTimersArgs asks for up to Limit timers, in the order of their positions.
type ListTimersArgs struct {
	Topic      string  `json:"topic,omitzero"`
	Partitions []int32 `json:"partitions,omitzero"`
	// ID asks only for the timers with this schedule-id, and for their values and headers too.
	ID    []byte         `json:"id,omitzero"`
	After *TimerPosition `json:"after,omitzero"`
	Limit int            `json:"limit,omitzero"`
}

func (ListTimersArgs) key() int16 { return 10012 }

// TimerPage is the first timers of those that were asked for. It may hold fewer than the limit even if there are More.
type TimerPage struct {
	Timers []Timer `json:"timers,omitzero"`
	More   bool    `json:"more,omitzero"`
}

// TimerPosition is a timer's place among all those of its schedule.
type TimerPosition struct {
	DueMs     int64 `json:"due_ms,omitzero"`
	Partition int32 `json:"partition,omitzero"`
	// Offset is the one that the client's record got. Retention may have passed it, since the schedule copies what it still needs.
	Offset int64 `json:"offset,omitzero"`
}

// Compare orders positions by due time, then partition, then offset.
func (p TimerPosition) Compare(other TimerPosition) int {
	return cmp.Or(cmp.Compare(p.DueMs, other.DueMs), cmp.Compare(p.Partition, other.Partition), cmp.Compare(p.Offset, other.Offset))
}

// Timer is a record of a schedule that its target has yet to get.
type Timer struct {
	TimerPosition
	ID  []byte `json:"id,omitzero"`
	Key []byte `json:"key,omitzero"`
	// Repeats is empty, or "every" or "cron" followed by the value of that header.
	Repeats string `json:"repeats,omitzero"`
	// Delivering says that the record is on its way to the target, and can no longer be cancelled.
	Delivering bool `json:"delivering,omitzero"`
	// Value and Headers are set only in the answer for an ID.
	Value   []byte        `json:"value,omitzero"`
	Headers []TimerHeader `json:"headers,omitzero"`
}

// TimerHeader is a header of a Timer's record.
type TimerHeader struct {
	Key   []byte `json:"key,omitzero"`
	Value []byte `json:"value,omitzero"`
}

// TraceTimers asks the leader of a schedule's partition what has become of some of its records. That needs Read on the schedule.
// The result leaves out the offsets of control records.
type TraceTimers = Request[TraceTimersArgs, map[int64]TimerTrace]

// TraceTimersArgs names records by their offsets.
type TraceTimersArgs struct {
	Topic     string  `json:"topic,omitzero"`
	Partition int32   `json:"partition,omitzero"`
	Offsets   []int64 `json:"offsets,omitzero"`
}

func (TraceTimersArgs) key() int16 { return 10013 }

// TimerTrace is what has become of one record.
type TimerTrace struct {
	State TimerState `json:"state,omitzero"`
	// DueMs is set for a record that is pending or being delivered.
	DueMs int64 `json:"due_ms,omitzero"`
}

// TimerState is the state of a client's record in a schedule. Its value is the word that people are shown.
type TimerState string

// These are the states of a schedule's records.
const (
	TimerUncommitted TimerState = "uncommitted" // Its transaction is open.
	TimerPending     TimerState = "pending"
	TimerDelivering  TimerState = "delivering"
	TimerDelivered   TimerState = "delivered"
	TimerCancelled   TimerState = "cancelled"
	TimerReplaced    TimerState = "replaced"
	// TimerSuperseded is for a record that gave way to one in another partition, whose notice does not say which kind it was.
	TimerSuperseded   TimerState = "cancelled or replaced"
	TimerAborted      TimerState = "aborted"
	TimerCancellation TimerState = "cancellation"
	// TimerIgnored is for a record without a valid time, from before its topic was a schedule.
	TimerIgnored TimerState = "ignored"
	// TimerFinished is for a record that is not pending, and whose end lies further on in the log than a trace reads.
	TimerFinished TimerState = "no longer pending"
)
