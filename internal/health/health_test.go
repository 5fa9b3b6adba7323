package health

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFindings(t *testing.T) {
	now, day := time.Unix(1e9, 0), 24*time.Hour
	certificate := func(age, left time.Duration) func(*Cluster) {
		return func(c *Cluster) {
			c.Brokers[0].Report.Certificates = []Certificate{{"SSL", now.Add(-age), now.Add(left)}}
		}
	}
	partition := func(p Partition) func(*Cluster) { return func(c *Cluster) { c.Add(p) } }
	for name, test := range map[string]struct {
		change func(*Cluster)
		want   []Kind
	}{
		"all is well":        {func(*Cluster) {}, nil},
		"a lone broker":      {func(c *Cluster) { c.Brokers, c.SingleCopyTopics = c.Brokers[:1], []string{"t"} }, nil},
		"two voters":         {func(c *Cluster) { c.Brokers[2].Voter = false }, []Kind{NoSpareVoter}},
		"a voter is down":    {func(c *Cluster) { c.Brokers[2].State = Down }, []Kind{BrokerDown, NoSpareVoter}},
		"a voter is silent":  {func(c *Cluster) { c.Brokers[2].State = Unreachable }, []Kind{BrokerUnreachable, NoSpareVoter}},
		"no controller":      {func(c *Cluster) { c.HasController = false }, []Kind{NoController}},
		"an earlier release": {func(c *Cluster) { c.Brokers[0].Report = nil }, []Kind{NoReport}},
		"sick":               {func(c *Cluster) { c.Brokers[0].Report.Sickness = "EIO" }, []Kind{BrokerSick}},
		"damage":             {func(c *Cluster) { c.Brokers[0].Report.DamagedLogs = 1 }, []Kind{DamagedLog}},
		"an unread schedule": {func(c *Cluster) { c.Brokers[0].Report.UnreadSchedules = []string{"t"} }, []Kind{Overdue}},
		"sick and out of reach": {func(c *Cluster) {
			c.Brokers[0].Report.SickBrokers = map[int32]string{c.Brokers[1].ID: "EMFILE"}
			c.Brokers[1].State, c.Brokers[1].Report = Unreachable, nil
		}, []Kind{BrokerUnreachable, BrokerSick, NoSpareVoter}},
		"an unknown disk":     {func(c *Cluster) { c.Brokers[0].Report.Disk = nil }, []Kind{BrokerSick}},
		"a full disk":         {func(c *Cluster) { c.Brokers[0].Report.Disk.FreeBytes = 249 }, []Kind{BrokerSick}},
		"just over the floor": {func(c *Cluster) { c.Brokers[0].Report.Disk.FreeBytes = 349 }, []Kind{DiskFilling}},
		"expired":             {certificate(day, -time.Second), []Kind{CertificateExpired}},
		"a year's last days":  {certificate(352*day, 13*day), []Kind{CertificateExpiring}},
		"half of a day":       {certificate(day/2, day/2), nil},
		"one copy":            {func(c *Cluster) { c.SingleCopyTopics = []string{"t"} }, []Kind{SingleCopy}},
		"offline":             {partition(Partition{Leader: -1, Replicas: []int32{1, 2}}), []Kind{Offline}},
		"a replica lags":      {partition(Partition{Replicas: []int32{0, 1}, ISR: []int32{0}}), []Kind{UnderReplicated}},
		"a replica is added":  {partition(Partition{Replicas: []int32{0, 1, 2}, ISR: []int32{0, 1}, Adding: []int32{2}}), nil},
	} {
		c := Cluster{HasController: true}
		for id := range int32(3) {
			report := &Report{Disk: &Disk{TotalBytes: 1000, FreeBytes: 350, FloorBytes: 250}}
			c.Brokers = append(c.Brokers, Broker{ID: id, Voter: true, State: Up, Report: report})
		}
		test.change(&c)
		var got []Kind
		for _, f := range c.Findings(now) {
			got = append(got, f.Kind)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, c.Findings(now), test.want)
		}
	}
}

func FuzzReport(f *testing.F) {
	f.Add([]byte(`{"Release":"r","Disk":{"TotalBytes":1},"Certificates":[{"NotAfter":"2000-01-01T00:00:00Z"}]}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var resp kmsg.DescribeClusterResponse
		resp.UnknownTags.Set(reportTag, encoded)
		report, err := ReportIn(&resp)
		if err != nil {
			return
		}
		c := Cluster{HasController: true, Brokers: []Broker{{State: Up, Report: report}}}
		if report.Disk == nil && !slices.ContainsFunc(c.Findings(time.Now()), Finding.Problem) {
			t.Errorf("%q names no disk, and is ok", encoded)
		}
	})
}
