package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/adopt"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// maxListedDropped bounds each list of a plan on a terminal.
const maxListedDropped = 50

// adoptCommand does not ask before it acts, since it only fills a directory that was empty.
func (a *app) adoptCommand() *cobra.Command {
	options := adopt.Options{FS: vfs.OS()}
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "adopt KAFKA_DIR... --data DIR",
		Short: "Turn a stopped Kafka broker's data into Klamm's",
		Long: `Turn a stopped Kafka broker's data into Klamm's: records, topics, settings, group offsets, transactions,
users, ACLs and quotas. Kafka's files are never changed, and an interrupted run can be repeated.

Stop every node of Kafka first, and give all of the broker's log.dirs. In a cluster, run it for each broker
with the same --metadata: that of the controller whose copy has the highest epoch, and then offset.`,
		Example: `  klamm adopt /var/lib/kafka --data /var/lib/klamm --dry-run
  klamm adopt /var/lib/kafka --data /var/lib/klamm --link
  klamm adopt /disk1/kafka /disk2/kafka --data /var/lib/klamm --metadata /mnt/controller-1`,
		Args:              argCount(1, 1024),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}

	flags := cmd.Flags()
	flags.StringVar(&options.DataDir, "data", "", "the new, empty `DIR` for Klamm")
	flags.StringVar(&options.MetadataDir, "metadata", "", "the `DIR` that holds __cluster_metadata-0 (default: the broker's own)")
	flags.BoolVar(&options.Link, "link", false, "share Kafka's closed segments by hard links, in place of copying them")
	flags.StringSliceVar(&options.Skip, "skip", nil, "go on without `WHAT` Klamm would drop: "+strings.Join(adopt.Kinds(), ", "))
	flags.BoolVar(&dryRun, "dry-run", false, "show the plan, and stop")
	a.addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options.KafkaDirs = args
		if options.DataDir == "" {
			return usageError(cmd, errors.New("--data is required"))
		}
		for i, kind := range options.Skip {
			options.Skip[i] = strings.ToLower(strings.TrimSpace(kind))
			if !slices.Contains(adopt.Kinds(), options.Skip[i]) {
				return fmt.Errorf("--skip %q: want %s", kind, strings.Join(adopt.Kinds(), ", "))
			}
		}

		plan, err := adopt.NewPlan(options)
		if err != nil {
			return err
		}
		if err := a.print(plan, adoptionTables(plan)...); err != nil {
			return err
		}
		if len(plan.Brokers) > 1 && options.MetadataDir == "" {
			a.remark("This is the broker's own copy of the metadata. Every broker needs the same digest, so give each the same --metadata.")
		}
		if err := plan.CheckSkipped(); err != nil || dryRun {
			return err
		}
		return a.runAdoption(cmd.Context(), plan)
	}
	return cmd
}

func adoptionTables(p *adopt.Plan) []*table {
	retention, acls := "known for every topic", fmt.Sprint(p.ACLs)
	if p.UnknownRetention > 0 {
		retention = fmt.Sprintf("unknown for %s: no record is deleted there until Klamm is given log.retention.hours",
			plural(p.UnknownRetention, "topic"))
	}
	if p.ACLs > 0 {
		acls += ", so Klamm starts only with authorizer.class.name"
	}
	head := newTable("Cluster", p.ClusterID).
		add("Broker", fmt.Sprintf("%d, of %s", p.Node, formatCell(p.Brokers))).
		add("Metadata", fmt.Sprintf("%s, metadata.version %d, in %s", p.MetadataEnd, p.MetadataVersion, p.MetadataDir)).
		add("Digest", p.Digest).
		add("Topics", fmt.Sprintf("%d, with %s", p.Topics, plural(p.Partitions, "partition"))).
		add("Settings", p.Settings).
		add("Retention", retention).
		add("Users", p.Users).
		add("ACLs", acls).
		add("Quotas", p.Quotas).
		add("Replicas", fmt.Sprintf("%d: %s to copy, %s to link", p.Replicas, byteSize(p.CopyBytes), byteSize(p.LinkBytes))).
		add("Into", p.DataDir)

	dropped := newTable("SKIP", "DROPPED", "REASON")
	for _, d := range p.Dropped {
		dropped.add(d.Kind, d.Name, d.Reason)
	}
	strays := newTable("LEFT BEHIND, SINCE THE METADATA DOES NOT GIVE IT TO THIS BROKER")
	for _, path := range p.Strays {
		strays.add(path)
	}
	return []*table{head, dropped.dropIfEmpty().truncate(maxListedDropped), strays.dropIfEmpty().truncate(maxListedDropped)}
}

func (a *app) runAdoption(ctx context.Context, plan *adopt.Plan) error {
	ctx, stop := interruptible(ctx)
	defer stop()

	bar, began, total := a.newProgress(), time.Now(), plan.CopyBytes+plan.LinkBytes
	err := plan.Run(ctx, func(done int64) {
		if bar.due() {
			bar.update("%s", progressBar(done, total, time.Since(began)))
		}
	})
	bar.clear()
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; Kafka's files are unchanged, and the command can be run again")
	}
	if err != nil {
		return err
	}

	if plan.Done {
		a.remark("%s was adopted already, so nothing was changed.", plan.DataDir)
	} else {
		a.remark("%s", progressBar(total, total, time.Since(began)))
	}
	serve := fmt.Sprintf("klamm serve --config server.properties --data %s --node-id %d", storage.QuotePath(plan.DataDir), plan.Node)
	if len(plan.Brokers) > 1 {
		serve += " --peers ID@HOST:PORT,..."
	}
	a.remark("Start Klamm with Kafka's settings. Its data does not hold them, and they decide retention and who may connect:\n  %s", serve)
	return nil
}

// progressBar gives "[#####---------------]  25%  1.0 GiB of 4.0 GiB, 30s left".
func progressBar(done, total int64, elapsed time.Duration) string {
	const width = 20
	share, tail := 1.0, " in "+elapsed.Round(10*time.Millisecond).String()
	if done < total {
		share = float64(done) / float64(total)
		left := time.Duration(float64(elapsed) * float64(total-done) / float64(max(done, 1)))
		tail = fmt.Sprintf(" of %s, %s left", byteSize(total), left.Round(time.Second))
	}
	filled := int(share * width)
	bar := strings.Repeat("#", filled) + strings.Repeat("-", width-filled)
	return fmt.Sprintf("[%s] %3d%%  %s%s", bar, int(share*100), byteSize(done), tail)
}
