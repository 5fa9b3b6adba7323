package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Kind is a kind of finding. Its value is a metric's label and a flag's value, so it never changes.
type Kind string

// Findings of these kinds are problems: the cluster is not ok.
const (
	NoController       Kind = "no_controller"
	BrokerDown         Kind = "broker_down"
	BrokerUnreachable  Kind = "broker_unreachable"
	BrokerSick         Kind = "broker_sick"
	DamagedLog         Kind = "damaged_log"
	CertificateExpired Kind = "certificate_expired"
	NoSpareVoter       Kind = "no_spare_voter"
	Offline            Kind = "offline"
	UnderReplicated    Kind = "under_replicated"
	SingleCopy         Kind = "single_copy"
	Overdue            Kind = "overdue"
	MirrorFailed       Kind = "mirror_failed"
	MirrorStalled      Kind = "mirror_stalled"
)

// Findings of these kinds are warnings: the cluster does all its work, and wants attention.
const (
	DiskFilling         Kind = "disk_filling"
	CertificateExpiring Kind = "certificate_expiring"
	NoReport            Kind = "no_report"
	UnfinishedChange    Kind = "unfinished_change"
)

// ProblemKinds lists the kinds that make a cluster not ok.
func ProblemKinds() []Kind {
	return []Kind{
		NoController, BrokerDown, BrokerUnreachable, BrokerSick, DamagedLog, CertificateExpired,
		NoSpareVoter, Offline, UnderReplicated, SingleCopy, Overdue,
		StoreFailing, DamagedObject, UploadsLate, BucketLost,
		MirrorFailed, MirrorStalled,
	}
}

// WarningKinds lists the other kinds.
func WarningKinds() []Kind {
	return []Kind{DiskFilling, BucketUnused, BucketShared, CertificateExpiring, NoReport, UnfinishedChange}
}

const (
	// expiryNotice is how long before its end a certificate gets a warning, or a fifth of its life if that is less:
	// one that lives for a day is renewed on time with hours to spare.
	expiryNotice = 14 * 24 * time.Hour
	// namedTopics is how many topics a finding names.
	namedTopics = 3
)

// Finding is one thing that is wrong, or not known.
type Finding struct {
	Kind    Kind
	Message string
}

// Problem reports whether the finding makes the cluster not ok.
func (f Finding) Problem() bool { return slices.Contains(ProblemKinds(), f.Kind) }

// State is what became of asking a broker.
type State string

// The states of a broker.
const (
	Up          State = "up"
	Down        State = "down"        // fenced, or a voter that never registered
	Unreachable State = "unreachable" // not fenced, and yet it did not answer
)

// Broker is a registered broker or a voter.
type Broker struct {
	ID      int32
	Address string // at which it was asked
	Voter   bool
	State   State
	Report  *Report // nil unless it is up and its release makes reports
}

// Cluster holds the facts that are judged.
type Cluster struct {
	// HasController says that a controller answered, and so that the metadata is current.
	HasController bool
	Brokers       []Broker
	Counts
	SingleCopyTopics []string
}

// SpareVoters returns how many more voters can be lost before the quorum is. It is negative if the quorum is lost.
func (c *Cluster) SpareVoters() int {
	var voters, up int
	for _, b := range c.Brokers {
		if b.Voter {
			voters++
		}
		if b.Voter && b.State == Up {
			up++
		}
	}
	return SpareVoters(voters, up)
}

// SpareVoters is the one rule behind the status, the alert and the metric: of so many voters, how many more can be lost while
// a majority is still up. It is negative if no majority is.
func SpareVoters(voters, up int) int { return up - (voters/2 + 1) }

// PartitionsKnown reports whether the metadata says truly which replicas lead and are in sync. It does not without a
// controller to update it, nor while it counts on a broker that does not answer.
func (c *Cluster) PartitionsKnown() bool {
	return c.HasController && !slices.ContainsFunc(c.Brokers, func(b Broker) bool { return b.State == Unreachable })
}

// DamagedTopics returns the topics of which some broker reports a damaged log.
func (c *Cluster) DamagedTopics() map[string]bool {
	damaged := map[string]bool{}
	for _, b := range c.Brokers {
		if b.Report == nil {
			continue
		}
		for _, topic := range b.Report.DamagedTopics {
			damaged[topic] = true
		}
	}
	return damaged
}

// OverdueRecords returns how many records are overdue in each schedule that has any.
func (c *Cluster) OverdueRecords() map[string]int {
	overdue := map[string]int{}
	for _, b := range c.Brokers {
		if b.Report == nil {
			continue
		}
		for schedule, records := range b.Report.Overdue {
			overdue[schedule] += records
		}
	}
	return overdue
}

// UnreadSchedules returns the schedules with a partition that delivers nothing because its leader cannot read it.
func (c *Cluster) UnreadSchedules() map[string]bool {
	unread := map[string]bool{}
	for _, b := range c.Brokers {
		if b.Report == nil {
			continue
		}
		for _, schedule := range b.Report.UnreadSchedules {
			unread[schedule] = true
		}
	}
	return unread
}

// sicknessReportedByOthers returns what the metadata says is wrong with a broker, according to any broker that answered, or
// "".
func (c *Cluster) sicknessReportedByOthers(id int32) string {
	for _, b := range c.Brokers {
		if b.Report != nil && b.Report.SickBrokers[id] != "" {
			return b.Report.SickBrokers[id]
		}
	}
	return ""
}

type findings []Finding

func (f *findings) add(kind Kind, format string, args ...any) {
	*f = append(*f, Finding{kind, fmt.Sprintf(format, args...)})
}

// Findings judges the cluster. It is ok if none of them is a problem.
func (c *Cluster) Findings(now time.Time) []Finding {
	var f findings
	if !c.HasController {
		f.add(NoController, "no controller answers, so a majority of the voters may be down")
	}

	for _, b := range c.Brokers {
		f.checkBroker(b, now)
		if reason := c.sicknessReportedByOthers(b.ID); reason != "" && b.State != Up {
			f.add(BrokerSick, "broker %d last reported that %s", b.ID, reason)
		}
	}

	f.checkProtection(c.Brokers)

	// A lone broker has one voter and one copy by its nature, and nothing could be done about either.
	several := len(c.Brokers) > 1
	if several && c.HasController && c.SpareVoters() <= 0 {
		f.add(NoSpareVoter, "the loss of one more voter would cost the quorum")
	}
	f.checkBucket(c.Brokers)
	if c.Offline > 0 {
		f.add(Offline, "%s offline", plural(c.Offline, "partition"))
	}
	if c.UnderReplicated > 0 {
		f.add(UnderReplicated, "%s under-replicated", plural(c.UnderReplicated, "partition"))
	}
	if several && len(c.SingleCopyTopics) > 0 {
		f.add(SingleCopy, "%s with only one copy (%s), which klamm cluster rebalance --min-replicas mends",
			plural(len(c.SingleCopyTopics), "topic"), firstNames(c.SingleCopyTopics))
	}
	f.checkMirrors(c.Mirrors())
	if overdue := c.OverdueRecords(); len(overdue) > 0 {
		total := 0
		for _, records := range overdue {
			total += records
		}
		f.add(Overdue, "%s overdue (%s); klamm topic describe says why",
			plural(total, "scheduled record"), firstNames(slices.Collect(maps.Keys(overdue))))
	}
	if unread := c.UnreadSchedules(); len(unread) > 0 {
		f.add(Overdue, "%s cannot be read (%s), so records may be overdue; klamm topic describe says why",
			plural(len(unread), "schedule"), firstNames(slices.Collect(maps.Keys(unread))))
	}
	return f
}

// firstNames lists the topics that sort first, and marks that there are more.
func firstNames(topics []string) string {
	sorted := slices.Sorted(slices.Values(topics))
	if len(sorted) > namedTopics {
		sorted = append(sorted[:namedTopics], "...")
	}
	return strings.Join(sorted, ", ")
}

func (f *findings) checkBroker(b Broker, now time.Time) {
	switch {
	case b.State == Down:
		f.add(BrokerDown, "broker %d is down", b.ID)
	case b.State == Unreachable:
		f.add(BrokerUnreachable, "broker %d does not answer at %s", b.ID, b.Address)
	case b.Report == nil:
		f.add(NoReport, "broker %d runs an earlier release, so its disk, clock and certificates are not known", b.ID)
	default:
		f.checkReport(b.ID, b.Report, now)
	}
}

func (f *findings) checkReport(id int32, report *Report, now time.Time) {
	if report.Sickness != "" {
		f.add(BrokerSick, "broker %d is sick: %s", id, report.Sickness)
	}
	if report.DamagedLogs > 0 {
		f.add(DamagedLog, "broker %d has %s", id, plural(report.DamagedLogs, "damaged log"))
	}

	switch disk := report.Disk; {
	case disk == nil:
		f.add(BrokerSick, "broker %d cannot read its disk's free space", id)
	case report.Sickness != "":
		// The sickness has been reported above, and may be this very disk.
	case disk.FreeBytes < disk.FloorBytes:
		// The broker has yet to notice.
		f.add(BrokerSick, "broker %d is sick: its disk is full", id)
	case disk.FreeBytes-disk.FloorBytes < disk.TotalBytes/10:
		f.add(DiskFilling, "broker %d has less than a tenth of its disk left to fill", id)
	}

	for _, cert := range report.Certificates {
		end := cert.NotAfter.UTC().Format(time.RFC3339)
		if now.After(cert.NotAfter) {
			f.add(CertificateExpired, "the certificate of broker %d for %s expired at %s", id, cert.Listener, end)
		} else if cert.NotAfter.Sub(now) < min(expiryNotice, cert.NotAfter.Sub(cert.NotBefore)/5) {
			f.add(CertificateExpiring, "the certificate of broker %d for %s expires at %s", id, cert.Listener, end)
		}
	}
}

// plural returns a count with its noun, such as "1 topic" or "2 topics".
func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
