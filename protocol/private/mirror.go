package private

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// AlterMirror creates, changes or deletes a mirror. It needs Alter on the cluster.
type AlterMirror = Request[AlterMirrorArgs, MirrorOutcome]

// DescribeMirrors asks for the state and the lag of mirrors. It needs Describe on the cluster.
type DescribeMirrors = Request[DescribeMirrorsArgs, Mirrors]

// The actions that a client may ask for.
const (
	MirrorCreate   = "create"
	MirrorDelete   = "delete"
	MirrorPause    = "pause"
	MirrorResume   = "resume"
	MirrorPromote  = "promote"
	MirrorFailover = "failover"
	MirrorResync   = "resync"
)

// The actions that only brokers ask for.
const (
	// MirrorFollow has the controller take over the source's topics, settings and ACLs.
	MirrorFollow = "follow"
	// MirrorReport tells the controller what the leaders of partitions have found.
	MirrorReport = "report"
	// MirrorCopyOffsets has another broker copy the offsets of the groups that it coordinates.
	MirrorCopyOffsets = "copy-offsets"
	// MirrorRaiseOffsets has another broker raise its groups' copied offsets to the starts of their logs.
	MirrorRaiseOffsets = "raise-offsets"
)

// The reasons for which a mirrored topic fails.
const (
	SourceDiverged   = "source-diverged"
	SourceReplaced   = "source-replaced"
	TombstonesMissed = "tombstones-missed"
	OldFormat        = "old-format"
)

// AlterMirrorArgs is one action on one mirror.
type AlterMirrorArgs struct {
	Action string `json:"action,omitzero"`
	Mirror string `json:"mirror,omitzero"`
	// Topics narrows an action to some of the mirror's topics. If it is empty, the action is for all to which it applies.
	Topics []string `json:"topics,omitzero"`
	// DryRun has a promotion, failover or resync only say what it would do.
	DryRun bool `json:"dry_run,omitzero"`

	// These describe a new mirror.
	Source       string `json:"source,omitzero"`
	TopicPattern string `json:"topic_pattern,omitzero"`
	GroupPattern string `json:"group_pattern,omitzero"`
	ACLs         bool   `json:"acls,omitzero"`

	// Found is what a broker has found out, for the controller. A client's request must not have it.
	Found *MirrorFindings `json:"found,omitzero"`
}

func (AlterMirrorArgs) key() int16 { return 10000 }

// MirrorFindings is what the controller has to be told, since it talks to no source itself.
type MirrorFindings struct {
	ClusterID  string            `json:"cluster_id,omitzero"`
	Topics     []SourceTopic     `json:"topics,omitzero"`
	Partitions []PartitionReport `json:"partitions,omitzero"`
	// AddACLs and RemoveACLs are the changes that bring the copied ACLs in line with the source's.
	AddACLs    []MirroredACL `json:"add_acls,omitzero"`
	RemoveACLs []MirroredACL `json:"remove_acls,omitzero"`
}

// SourceTopic is a topic as the source has it.
type SourceTopic struct {
	Name string   `json:"name,omitzero"`
	ID   [16]byte `json:"id,omitzero"`
	// LeaderEpochs has an element for each partition.
	LeaderEpochs []int32 `json:"leader_epochs,omitzero"`
	// Overrides holds the copied settings. It is nil if they were not read, and then they stay as they are.
	Overrides map[string]string `json:"overrides,omitzero"`
}

// PartitionReport comes from the leader of a mirrored partition, and counts only while its leader epoch is the current one.
type PartitionReport struct {
	TopicID     [16]byte `json:"topic_id,omitzero"`
	Partition   int32    `json:"partition,omitzero"`
	LeaderEpoch int32    `json:"leader_epoch,omitzero"`

	// SourceEpoch is set if the source's leader epoch has reached the one here.
	SourceEpoch *int32 `json:"source_epoch,omitzero"`
	// Failure is one of the reasons above.
	Failure string `json:"failure,omitzero"`
	Detail  string `json:"detail,omitzero"`

	// These are as in the metadata.
	CaughtUpMs   int64 `json:"caught_up_ms,omitzero"`
	SkippedFrom  int64 `json:"skipped_from,omitzero"`
	SkippedTo    int64 `json:"skipped_to,omitzero"`
	WritableFrom int64 `json:"writable_from,omitzero"`
}

// MirroredACL is one of Kafka's access rules.
type MirroredACL struct {
	ResourceType kmsg.ACLResourceType        `json:"resource_type,omitzero"`
	ResourceName string                      `json:"resource_name,omitzero"`
	PatternType  kmsg.ACLResourcePatternType `json:"pattern_type,omitzero"`
	Principal    string                      `json:"principal,omitzero"`
	Host         string                      `json:"host,omitzero"`
	Operation    kmsg.ACLOperation           `json:"operation,omitzero"`
	Permission   kmsg.ACLPermissionType      `json:"permission,omitzero"`
}

// MirrorOutcome is the result of AlterMirror.
type MirrorOutcome struct {
	// Topics are those that the action applied to, or would apply to.
	Topics []string `json:"topics,omitzero"`
	// Notes say what was left out, and what the operator should know.
	Notes []string `json:"notes,omitzero"`
	// WaitMs, in the dry run of a promotion, is how much longer the source's ends have to stand still.
	WaitMs int64 `json:"wait_ms,omitzero"`
	// Coordinated lists, for MirrorCopyOffsets, the partitions of __consumer_offsets whose groups were copied.
	Coordinated []int32 `json:"coordinated,omitzero"`
}

// DescribeMirrorsArgs names one mirror, or none for all.
type DescribeMirrorsArgs struct {
	Mirror string `json:"mirror,omitzero"`
}

func (DescribeMirrorsArgs) key() int16 { return 10014 }

// Mirrors is the result of DescribeMirrors.
type Mirrors struct {
	Mirrors []Mirror        `json:"mirrors,omitzero"`
	Missing []MissingBroker `json:"missing,omitzero"`
}

// Mirror is the state of one mirror.
type Mirror struct {
	Name string `json:"name"`
	// Source is empty if a file in mirror.sources.dir names it.
	Source       string `json:"source"`
	ClusterID    string `json:"source_cluster_id"`
	TopicPattern string `json:"topic_pattern"`
	GroupPattern string `json:"group_pattern"`
	ACLs         bool   `json:"acls"`
	// State is that of its topics. If they differ, it is the one that needs attention most.
	State string `json:"state"`
	MirrorLag
	// Problems say what keeps new topics, settings, group offsets or ACLs from being copied. Notes say what is left out by rule.
	Problems []string      `json:"problems,omitzero"`
	Notes    []string      `json:"notes,omitzero"`
	Topics   []MirrorTopic `json:"topics"`
}

// MirrorLag is how far a copy is behind its source. A field is nil if that is not known, or if nothing is being copied any more.
type MirrorLag struct {
	// Records counts the offsets between the committed end here and the source's, as that was last heard.
	Records *int64 `json:"lag_records"`
	// Seconds is the time since the copy last had all that the source had. Until it has, it is the age of the last record copied.
	Seconds *float64 `json:"lag_seconds"`
}

// MirrorTopic is the state of one topic of a mirror.
type MirrorTopic struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Failure string `json:"failure,omitzero"`
	Detail  string `json:"detail,omitzero"`
	MirrorLag
	Partitions []MirrorPartition `json:"partitions"`
}

// MirrorPartition is the state of one mirrored partition, as its leader here knows it.
type MirrorPartition struct {
	Partition int32 `json:"partition"`
	Leader    int32 `json:"leader"`
	// End is the high watermark here, and SourceEnd the source's.
	End       *int64 `json:"end"`
	SourceEnd *int64 `json:"source_end"`
	MirrorLag
	// StillMs is for how long the source's end is known not to have moved.
	StillMs          int64 `json:"still_ms,omitzero"`
	OpenTransactions bool  `json:"open_transactions,omitzero"`
	// Obstacle says why nothing is being copied for now. The mirror keeps trying.
	Obstacle string `json:"obstacle,omitzero"`

	// Skipped counts the offsets that the source deleted before they were copied. The other two bound the last run of them.
	Skipped     int64 `json:"skipped,omitzero"`
	SkippedFrom int64 `json:"skipped_from,omitzero"`
	SkippedTo   int64 `json:"skipped_to,omitzero"`
}

// Remark returns what an operator should know of the partition, or "".
func (p MirrorPartition) Remark() string {
	var remarks []string
	if p.Obstacle != "" {
		remarks = append(remarks, p.Obstacle)
	}
	if p.Skipped > 0 {
		remarks = append(remarks, fmt.Sprintf("skipped %d offsets that the source had deleted, the last from %d to %d",
			p.Skipped, p.SkippedFrom, p.SkippedTo-1))
	}
	return strings.Join(remarks, "; ")
}
