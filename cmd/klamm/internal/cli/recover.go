package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage/offline"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// offlineCommand gives cmd a body that works on the data directory of a stopped broker, which is its one argument. The directory is
// locked meanwhile, so the broker cannot start.
func (a *app) offlineCommand(cmd *cobra.Command, do func(dir string, data *offline.Dir) error) *cobra.Command {
	a.addJSONFlag(cmd)
	cmd.Args = argCount(1, 1)
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		data, err := offline.Open(args[0])
		if errors.Is(err, vfs.ErrLocked) {
			return fmt.Errorf("%s is in use; stop its broker first", args[0])
		}
		if err != nil {
			return err
		}
		defer data.Close()
		return do(args[0], data)
	}
	return cmd
}

// checkOwner keeps sudo from leaving files that the broker's own user cannot open.
func checkOwner(dir string) error {
	info, err := os.Stat(filepath.Join(dir, "klamm.meta"))
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
		return fmt.Errorf("the files in %s belong to user %d; run this as that user, so that the broker can use what it writes", dir, owner)
	}
	return nil
}

// recoveryPlan is what klamm cluster recover would give up. Term and Index let the user pick the survivor with the newest metadata.
type recoveryPlan struct {
	ClusterID  string              `json:"cluster_id"`
	Node       int32               `json:"node"`
	Term       uint64              `json:"term"`
	Index      uint64              `json:"index"`
	Voters     []int32             `json:"voters"`
	Lost       []int32             `json:"lost"`
	Survivors  []int32             `json:"survivors"`
	Partitions int                 `json:"partitions"`
	Affected   []affectedPartition `json:"harmed_partitions"`
	Damage     string              `json:"damage,omitempty"`
}

// affectedPartition is a partition that may have had committed records on the lost nodes only.
type affectedPartition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
	Fate      string  `json:"fate"`
}

const (
	fateGone   = "gone"   // No replica is left.
	fateBehind = "behind" // No replica that is left is known to have every committed record.
)

func planRecovery(stored *lifecycle.Stored, node int32, lost []int32) recoveryPlan {
	all, voters := stored.Members()
	p := recoveryPlan{
		ClusterID: stored.Image.ClusterID(), Node: node, Term: stored.Term, Index: stored.Index,
		Voters: voters, Lost: lost, Survivors: without(all, lost), Partitions: stored.Image.PartitionCount(),
	}
	if stored.Damage != nil {
		p.Damage = stored.Damage.Error()
	}

	var gone, behind []affectedPartition
	for _, t := range controller.SortedTopics(stored.Image) {
		for i, state := range t.Partitions {
			// An eligible leader replica (KIP-966) has left the ISR, but still has every committed record.
			complete := slices.Concat(state.ISR, state.ELR)
			switch {
			case len(without(complete, lost)) > 0:
				// One of them survives, so nothing is lost.
			case len(without(state.Replicas, lost)) == 0:
				gone = append(gone, affectedPartition{t.Name, int32(i), state.Replicas, fateGone})
			default:
				behind = append(behind, affectedPartition{t.Name, int32(i), state.Replicas, fateBehind})
			}
		}
	}
	p.Affected = orEmpty(slices.Concat(gone, behind))
	return p
}

func (p recoveryPlan) tables() []*table {
	head := newTable("Cluster", p.ClusterID).
		add("Metadata", fmt.Sprintf("term %d, index %d", p.Term, p.Index)).
		add("Voters", fmt.Sprintf("%s -> %d", formatCell(p.Voters), p.Node)).
		add("Lost", p.Lost).
		add("Survivors", p.Survivors).
		add("Partitions", fmt.Sprintf("%d, of which %d had a survivor in sync", p.Partitions, p.Partitions-len(p.Affected)))
	if p.Damage != "" {
		head.add("Damage", p.Damage+"; its newest changes may be lost")
	}

	fates := map[string]string{fateGone: "no copy is left", fateBehind: "may lack its newest records"}
	affected := newTable("PARTITION", "REPLICAS", "FATE")
	for _, row := range p.Affected {
		affected.add(partitionID{row.Topic, row.Partition}, row.Replicas, fates[row.Fate])
	}
	return []*table{head, affected.dropIfEmpty().truncate(maxListedPartitions)}
}

// clusterRecover overrides Raft's rule that only a majority may change the voters, and so can lose committed metadata. Hence it first
// shows what is given up. It writes nothing until the user has agreed.
func (a *app) clusterRecover() *cobra.Command {
	var (
		confirmation confirmFlags
		lostFlag     []string
	)
	cmd := &cobra.Command{
		Use:   "recover DATA-DIR [--lost NODE,...]",
		Short: "Rebuild the quorum from one stopped node, after most voters are lost for good",
		Long: `Make one stopped node the cluster's only voter, after a majority of the voters are lost for good.
Whatever only the lost nodes had is given up. It shows what that is, and asks.

Stop every node first. Run this on one survivor only: that for which --dry-run shows the highest
term, and then index. A lost node must never start again on its old data.

Without --lost, it lets a lone broker whose metadata is damaged go on with what can still be read.`,
		Example: "  klamm cluster recover /var/lib/klamm --lost 2,3\n  klamm cluster recover /var/lib/klamm --lost 2,3 --dry-run",
	}

	cmd.Flags().StringArrayVar(&lostFlag, "lost", nil, "every node whose data is gone, as `NODE,...`")
	confirmation.addFlags(cmd)

	return a.offlineCommand(cmd, func(dir string, data *offline.Dir) error {
		lost := []int32{}
		if len(lostFlag) > 0 {
			var err error
			lost, err = parseIDs(lostFlag...)
			if err != nil {
				return fmt.Errorf("--lost: %w", err)
			}
		}

		stored, err := lifecycle.ReadStored(dir)
		if errors.Is(err, raftstore.ErrDamaged) {
			return fmt.Errorf("%w\nNo recovery can start from this directory: use another survivor, or restore a backup", err)
		}
		if err != nil {
			return err
		}
		if len(lost) == 0 && stored.Damage == nil {
			return errors.New("--lost is required, as this node's own metadata is whole")
		}
		if err := stored.CheckRecovery(lost); err != nil {
			return err
		}

		p := planRecovery(stored, data.Identity.NodeID, lost)
		if err := a.print(p, p.tables()...); err != nil || confirmation.dryRun {
			return err
		}
		if err := checkOwner(dir); err != nil {
			return err
		}
		if proceed, err := a.confirm(confirmation); !proceed {
			return err
		}

		if err := stored.Recover(lost); err != nil {
			return fmt.Errorf("recover %s: %w", dir, err)
		}
		if len(lost) == 0 {
			a.remark("Node %d can start again. Check its topics, settings, users and ACLs.", p.Node)
			return nil
		}
		a.remark("Node %d is now the only voter. Start it, then any other survivors, and then nodes %s on empty directories.",
			p.Node, formatCell(lost))
		return nil
	})
}

// backUpIdentity copies klamm.meta in with the metadata that is about to be set aside, so that a rejoin can be undone.
func backUpIdentity(dir string) error {
	identity, err := os.ReadFile(filepath.Join(dir, "klamm.meta"))
	if err != nil {
		return err
	}
	err = vfs.ReplaceFile(vfs.OS(), filepath.Join(dir, raftstore.DirName, "klamm.meta"), identity)
	if errors.Is(err, fs.ErrNotExist) { // There is no metadata to set aside.
		return nil
	}
	return err
}

// clusterRejoin is needed because an old copy has forgotten its later votes and records, and must not be trusted as the node that it
// was. It sets the metadata aside and gives the directory a new ID, so the cluster treats it as a new disk.
func (a *app) clusterRejoin() *cobra.Command {
	var confirmation confirmFlags
	cmd := &cobra.Command{
		Use:   "rejoin DATA-DIR",
		Short: "Prepare an old copy of one node to return to its running cluster",
		Long: `Prepare an old copy of one node's data directory to return to its cluster, which must have a controller.
The node keeps its records and fetches what is newer. It votes and leads only once it has caught up.`,
		Example: "  klamm cluster rejoin /var/lib/klamm",
	}

	confirmation.addFlags(cmd)

	return a.offlineCommand(cmd, func(dir string, data *offline.Dir) error {
		id := data.Identity
		if id.ClusterID == "" {
			return errors.New("this node has never joined a cluster; start it as it is")
		}

		result := map[string]any{"cluster_id": id.ClusterID, "node": id.NodeID}
		plan := []*table{sentenceTable("Node %d will take its metadata from the other nodes of cluster %s.", id.NodeID, id.ClusterID)}
		// Metadata that cannot be read is no obstacle: it is about to be replaced.
		if stored, err := lifecycle.ReadStored(dir); err == nil {
			if all, _ := stored.Members(); len(all) == 1 {
				plan = append(plan,
					sentenceTable("This copy is of a lone broker. Go on only if its cluster has since grown, and start it with --peers."))
			}
		}
		if err := a.print(result, plan...); err != nil || confirmation.dryRun {
			return err
		}
		if err := checkOwner(dir); err != nil {
			return err
		}
		if proceed, err := a.confirm(confirmation); !proceed {
			return err
		}

		if err := backUpIdentity(dir); err != nil {
			return err
		}
		aside, err := lifecycle.Rejoin(dir, id.ClusterID, id.NodeID, func() ([16]byte, error) {
			err := data.RenewID()
			return data.Identity.DirectoryID, err
		})
		if err != nil {
			return fmt.Errorf("prepare %s: %w (run the command again)", dir, err)
		}
		a.remark("Start the node with its usual flags.")
		if aside != "" {
			a.remark("Once it is ready, delete its old metadata, %s.", aside)
		}
		return nil
	})
}
