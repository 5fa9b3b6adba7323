package private

import "net/netip"

// HistoryArgs asks for the last hour of one topic, of one group, or with neither of the cluster. The broker that is asked gathers it
// from all brokers. It covers only the topics and groups that the caller may describe.
type HistoryArgs struct {
	Topic string `json:"topic,omitzero"`
	// Group is not nil for a group's history, even if its ID is empty.
	Group []byte `json:"group,omitzero"`

	// Only a broker that gathers may set the rest, and a client's values are ignored. LastStep makes the brokers' points line up.
	// Principal and Host are the client's, whose rights each broker checks.
	LastStep  int64      `json:"last_step,omitzero"`
	Principal string     `json:"principal,omitzero"`
	Host      netip.Addr `json:"host,omitzero"`
}

func (HistoryArgs) key() int16 { return 10006 }

// Coverage says how much of a point's value is known.
type Coverage int8

const (
	// Unknown means that no broker has a record of the time. The value means nothing.
	Unknown Coverage = iota
	// Partial means that some part is missing, so the true value may be higher.
	Partial
	// Whole means that nothing is missing.
	Whole
)

// History has one point for each step of StepMs, oldest first. The last step ends at EndMs, in Unix time.
type History struct {
	EndMs   int64           `json:"end_ms,omitzero"`
	StepMs  int64           `json:"step_ms,omitzero"`
	Points  []HistoryPoint  `json:"points,omitzero"`
	Missing []MissingBroker `json:"missing,omitzero"`
}

// HistoryPoint has the sums over one step, which a group lacks, and the lag in records at its end.
type HistoryPoint struct {
	Flow
	FlowCoverage Coverage `json:"flow_coverage,omitzero"`
	Lag          int64    `json:"lag,omitzero"`
	LagCoverage  Coverage `json:"lag_coverage,omitzero"`
}

// HistoryRequest is the request of the API History.
type HistoryRequest = Request[HistoryArgs, History]
