package health

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// reportTag is a private tagged field of DescribeCluster. In a request it asks for the broker's Report, and in the
// response it holds that as JSON. It is a tag and not an API of its own because the status matters most during a rolling
// upgrade: a broker of an earlier release ignores an unknown tag, where it would hang up on an unknown API.
const reportTag = 10_000

// Report is what only a broker itself knows of its state. It travels as JSON, so its field names are a format.
type Report struct {
	Release string
	// Sickness says why the broker cannot write, read or keep time. It is empty if it can.
	Sickness string `json:",omitempty"`
	// SickBrokers is what the metadata says of all brokers, since one that is sick may not answer itself.
	SickBrokers   map[int32]string `json:",omitempty"`
	DamagedLogs   int              `json:",omitempty"`
	DamagedTopics []string         `json:",omitempty"` // those of the damaged logs, each once
	Disk          *Disk            `json:",omitempty"` // nil if the file system does not say
	Certificates  []Certificate
	Protection    Protection `json:",omitzero"`
	Mirrors       []Mirror   `json:",omitempty"`
	// Overdue counts, for each schedule that has any, the records that fell due over a second ago in the partitions led here.
	Overdue map[string]int `json:",omitempty"`
	// UnreadSchedules has a schedule's name for each partition led here whose log has failed to load. Overdue cannot count those.
	UnreadSchedules []string `json:",omitempty"`
	// Bucket is nil unless the broker has a part in tiered storage.
	Bucket *Bucket `json:",omitempty"`
}

// AddOverdue counts a partition's overdue records, of which there may be none.
func (r *Report) AddOverdue(schedule string, records int) {
	if records == 0 {
		return
	}
	if r.Overdue == nil {
		r.Overdue = map[string]int{}
	}
	r.Overdue[schedule] += records
}

// Disk is the file system of a data directory. Below FloorBytes free, the broker takes no records.
type Disk struct{ TotalBytes, FreeBytes, FloorBytes int64 }

// Certificate is one that a broker presents.
type Certificate struct {
	Listener            string
	NotBefore, NotAfter time.Time
}

// ReportRequest returns a request that asks a broker for its Report. That needs Describe on the cluster.
func ReportRequest() *kmsg.DescribeClusterRequest {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.UnknownTags.Set(reportTag, []byte{})
	return req
}

// AsksForReport reports whether a request is a ReportRequest.
func AsksForReport(req *kmsg.DescribeClusterRequest) bool {
	_, found := findReportTag(&req.UnknownTags)
	return found
}

// AddTo puts the report in a response.
func (r *Report) AddTo(resp *kmsg.DescribeClusterResponse) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	resp.UnknownTags.Set(reportTag, encoded)
	return nil
}

// ReportIn returns the report in a response, or nil if the broker's release makes none.
func ReportIn(resp *kmsg.DescribeClusterResponse) (*Report, error) {
	encoded, found := findReportTag(&resp.UnknownTags)
	if !found {
		return nil, nil
	}
	var r Report
	return &r, json.Unmarshal(encoded, &r)
}

func findReportTag(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(tag uint32, v []byte) {
		if tag == reportTag {
			value, found = v, true
		}
	})
	return value, found
}
