package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
)

// remoteDescription is a partition's place in the bucket. What only its leader knows is null if that has not answered.
type remoteDescription struct {
	Copy         bool   `json:"copy"`
	Start        int64  `json:"start_offset"`
	End          int64  `json:"end_offset"`
	RemoteBytes  int64  `json:"remote_bytes"`
	LocalStart   *int64 `json:"local_start_offset"`
	LocalBytes   *int64 `json:"local_bytes"`
	PendingBytes *int64 `json:"pending_bytes"`
	UploadLagMs  *int64 `json:"upload_lag_ms"`
	Obstacle     string `json:"obstacle,omitempty"`
}

// describeRemote adds to the partitions what the bucket holds of them. It does not ask about a topic that cannot have anything there,
// so that it says nothing against a broker that lacks the call.
func (s *session) describeRemote(ctx context.Context, desc *topicDescription, settingsKnown bool) {
	enables := func(s setting) bool { return s.Name == config.RemoteStorageEnable && s.Value == "true" }
	isEnabled := slices.ContainsFunc(desc.Settings, enables)
	if !isEnabled && settingsKnown && desc.Name != systopic.Offsets && desc.Name != config.SchemasTopic {
		return
	}
	tiering, err := (&private.DescribeTiering{Args: private.DescribeTieringArgs{Topic: desc.Name}}).Send(ctx, s.client)
	if err != nil && isEnabled {
		s.remark("What the bucket holds is left out: %v", err)
	}
	for _, p := range tiering.Partitions {
		remote := &remoteDescription{Copy: p.Copy, Start: p.Start, End: p.End, RemoteBytes: p.RemoteBytes}
		if leader := p.Leader; leader != nil {
			remote.LocalStart, remote.LocalBytes, remote.Obstacle = &leader.LocalStart, &leader.LocalBytes, leader.Obstacle
			remote.PendingBytes, remote.UploadLagMs = &leader.PendingBytes, &leader.LagMs
		}
		if int(p.Partition) < len(desc.Partitions) {
			desc.Partitions[p.Partition].Remote = remote
		}
	}
}

func (desc topicDescription) remoteTable() *table {
	size := func(bytes *int64) string {
		if bytes == nil {
			return ""
		}
		return byteSize(*bytes)
	}
	rows := newTable("PARTITION", "LOCAL-START", "LOCAL", "REMOTE-END", "REMOTE", "TO-UPLOAD", "UPLOAD-LAG", "OBSTACLE")
	for _, p := range desc.Partitions {
		r := p.Remote
		if r == nil {
			continue
		}
		lag, obstacle := "", "the leader does not answer"
		if r.UploadLagMs != nil {
			lag, obstacle = (time.Duration(*r.UploadLagMs) * time.Millisecond).Round(time.Second).String(), r.Obstacle
		}
		rows.add(p.Partition, r.LocalStart, size(r.LocalBytes), r.End, byteSize(r.RemoteBytes), size(r.PendingBytes), lag, obstacle)
	}
	return rows.dropIfEmpty()
}

// wholeUntil shows the time before which nothing is missing.
func wholeUntil(ms int64) string {
	if ms <= 0 {
		return "unknown"
	}
	return time.UnixMilli(ms).UTC().Format(time.RFC3339)
}

func (a *app) topicRestore() *cobra.Command {
	var as string
	cmd := &cobra.Command{
		Use:               "restore TOPIC [--as NEW]",
		Short:             "Bring a deleted topic back from the bucket",
		Args:              argCount(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Bring back a topic that had remote.storage.enable=true and was deleted within remote.delete.delay.ms.
It has its partitions, its settings and the records that had been uploaded, at their old offsets.`,
		Example: "  klamm topic restore orders\n  klamm topic restore orders --as orders-before",
	}
	cmd.Flags().StringVar(&as, "as", "", "give the topic this `NAME`")
	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		restored, err := (&private.RestoreTopic{Args: private.RestoreTopicArgs{Topic: args[0], As: as}}).Send(ctx, s.client)
		if errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("topic %q exists already; choose another name with --as", cmp.Or(as, args[0]))
		}
		if err != nil {
			return err
		}
		rows := newTable("PARTITION", "START", "END", "WHOLE-UNTIL")
		for i, p := range restored.Partitions {
			rows.add(i, p.Start, p.End, wholeUntil(p.WholeMs))
		}
		return a.print(restored, sentenceTable("Restored topic %s.", restored.Topic), rows)
	})
}

func (a *app) clusterClaim() *cobra.Command {
	var args private.ClaimBucketArgs
	cmd := &cobra.Command{
		Use:   "claim",
		Short: "Make this cluster the one that writes to its bucket",
		Args:  argCount(0, 0),
		Long: `Let a cluster upload and delete again, after another with its ID has claimed the bucket, or after a restore with --read-only.
Any other cluster with that ID then stops doing so. The claim is refused if the bucket lacks records that this cluster needs.

After a claim or a restore, all that the bucket had is kept, since the other cluster may still read it. Once that one is gone for
good, say so with --alone.`,
		Example: "  klamm cluster claim\n  klamm cluster claim --alone",
	}
	cmd.Flags().BoolVar(&args.Force, "force", false, "claim the bucket even if it has lost some of this cluster's records")
	cmd.Flags().BoolVar(&args.Alone, "alone", false, "no other cluster with this ID will run again: delete what was kept for one")
	cmd.MarkFlagsMutuallyExclusive("force", "alone")
	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		if _, err := (&private.ClaimBucket{Args: args}).Send(ctx, s.client); err != nil {
			return err
		}
		if args.Alone {
			return a.print(map[string]bool{"alone": true}, sentenceTable("The bucket now keeps only what this cluster needs."))
		}
		return a.print(map[string]bool{"claimed": true}, sentenceTable("This cluster now writes to the bucket."))
	})
}

// restoreFlags are those of klamm cluster restore. The settings are given as they are to klamm serve.
type restoreFlags struct {
	confirmFlags
	clusterID, file string
	settings        []string
	nodeID          int32
	readOnly        bool
}

func (a *app) clusterRestore() *cobra.Command {
	var flags restoreFlags
	cmd := &cobra.Command{
		Use:   "restore DATA-DIR --cluster-id ID",
		Short: "Make a data directory from a cluster's bucket, after every disk is lost",
		Long: `Fill an empty directory from the newest copy of a cluster's metadata in its bucket. It shows up to what time each topic is
whole, and asks. Give it the settings that the broker will have, which name the bucket.

The result is a lone broker. Start it, and then the other nodes on empty directories: the topics regain their replicas.
If the old cluster still runs, it stops uploading and deleting. With --read-only it is left alone, and the new one never writes
to the bucket.`,
		Example: "  klamm cluster restore /var/lib/klamm --cluster-id 5L6g3nShT-eMCtK--X86sw --config server.properties --dry-run",
		Args:    argCount(1, 1), ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := flags.brokerConfig(args[0], cmd.Flags().Changed("node-id"))
			if err != nil {
				return err
			}
			return a.restoreCluster(cmd.Context(), cfg, flags)
		},
	}
	cmd.Flags().StringVar(&flags.clusterID, "cluster-id", "", "the `ID` of the cluster; without it, those in the bucket are listed")
	cmd.Flags().StringVar(&flags.file, "config", "", "the broker's server.properties `FILE`")
	cmd.Flags().StringArrayVar(&flags.settings, "set", nil, "a broker setting, as `KEY=VALUE`; repeatable")
	cmd.Flags().Int32Var(&flags.nodeID, "node-id", 0, "the `ID` of the node that is to use the directory (default 1)")
	cmd.Flags().BoolVar(&flags.readOnly, "read-only", false, "make a cluster that never writes to the bucket, for a drill")
	flags.addFlags(cmd)
	a.addJSONFlag(cmd)
	return cmd
}

func (f *restoreFlags) brokerConfig(dir string, hasNodeID bool) (broker.Config, error) {
	// Restoring turns tiered storage on by its nature, so the bucket's settings alone are enough.
	cfg := broker.Config{
		DataDir: dir, File: f.file, Environ: os.Environ(), Settings: map[string]string{"remote.log.storage.system.enable": "true"},
	}
	if dir == "" {
		return cfg, errors.New("the data directory's name is empty")
	}
	for _, pair := range f.settings {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return cfg, fmt.Errorf("--set %q: want KEY=VALUE, such as remote.s3.bucket=klamm", pair)
		}
		cfg.Settings[key] = value
	}
	if hasNodeID {
		cfg.Settings["node.id"] = strconv.Itoa(int(f.nodeID))
	}
	return cfg, nil
}

func (a *app) restoreCluster(ctx context.Context, cfg broker.Config, flags restoreFlags) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	cfg.Env = a.Broker
	restore, err := broker.PlanRestore(ctx, cfg, strings.TrimSpace(flags.clusterID), flags.readOnly)
	if err != nil {
		return err
	}
	defer restore.Close()
	report := restore.Report()
	if err := a.print(report, restoreTables(report)...); err != nil {
		return err
	}
	if proceed, err := a.confirm(flags.confirmFlags); !proceed {
		return err
	}
	if err := restore.Run(ctx); err != nil {
		return fmt.Errorf("%w; empty %s before you try again", err, cfg.DataDir)
	}
	a.remark("Restored cluster %s. Start node %d on %s with the same settings, and then any other nodes on empty directories.",
		report.ClusterID, report.Node, cfg.DataDir)
	return nil
}

func restoreTables(report broker.RestoreReport) []*table {
	head := newTable("Cluster", report.ClusterID).add("Node", report.Node).
		add("Metadata", "topics, settings, users, ACLs and quotas are whole until "+wholeUntil(report.MetadataWholeMs))
	if report.ReadOnly {
		head.add("Bucket", "only read")
	} else {
		head.add("Bucket", "claimed; if the old cluster still runs, it stops uploading and deleting")
	}
	for _, reason := range report.PassedOver {
		head.add("Damage", "a newer snapshot is passed over: "+reason)
	}
	topics := newTable("TOPIC", "PARTITIONS", "HOLDS", "OFFSETS", "SIZE", "DOWNLOADED", "WHOLE-UNTIL")
	for _, t := range report.Topics {
		downloaded, whole := "no", wholeUntil(t.WholeMs)
		if t.Downloaded {
			downloaded = "yes"
		}
		if t.Holds == "nothing" {
			whole = "returns empty, as it was not in the bucket"
		}
		topics.add(t.Topic, t.Partitions, t.Holds, t.Offsets, byteSize(t.Bytes), downloaded, whole)
	}
	return []*table{head, topics.dropIfEmpty()}
}
