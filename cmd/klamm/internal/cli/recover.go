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

	"github.com/klamm-mq/klamm/raftmeta"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// offline completes a command whose first argument is the data directory of a stopped broker.
func (a *app) offline(cmd *cobra.Command, do func(dir string, data *storage.Offline) error) *cobra.Command {
	a.addJSONFlag(cmd)
	cmd.Args = takes(1, 1)
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		data, err := storage.OpenOffline(args[0])
		if errors.Is(err, vfs.ErrLocked) {
			return fmt.Errorf("%s is in use; stop its broker first", args[0])
		} else if err != nil {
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

type recoveryPlan struct {
	ClusterID  string            `json:"cluster_id"`
	Node       int32             `json:"node"`
	Term       uint64            `json:"term"`
	Index      uint64            `json:"index"`
	Voters     []int32           `json:"voters"`
	Lost       []int32           `json:"lost"`
	Survivors  []int32           `json:"survivors"`
	Partitions int               `json:"partitions"`
	Harmed     []harmedPartition `json:"harmed_partitions"`
	Damage     string            `json:"damage,omitempty"`
}

type harmedPartition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
	// Fate is "gone" if no replica is left, and "behind" if none that is left was in sync.
	Fate string `json:"fate"`
}

func planRecovery(stored *raftmeta.Stored, node int32, lost []int32) recoveryPlan {
	all, voters := stored.Members()
	p := recoveryPlan{
		ClusterID: stored.Image.ClusterID(), Node: node, Term: stored.Term, Index: stored.Index,
		Voters: voters, Lost: lost, Survivors: without(all, lost), Partitions: stored.Image.PartitionCount(), Harmed: []harmedPartition{},
	}
	if stored.Damage != nil {
		p.Damage = stored.Damage.Error()
	}
	for _, fate := range []string{"gone", "behind"} {
		for _, t := range controller.SortedTopics(stored.Image) {
			for i, state := range t.Partitions {
				gone := len(without(state.Replicas, lost)) == 0
				if gone == (fate == "gone") && len(without(slices.Concat(state.ISR, state.ELR), lost)) == 0 {
					p.Harmed = append(p.Harmed, harmedPartition{t.Name, int32(i), state.Replicas, fate})
				}
			}
		}
	}
	return p
}

func (p recoveryPlan) tables() []*table {
	head := newTable("Cluster", p.ClusterID).add("Metadata", fmt.Sprintf("term %d, index %d", p.Term, p.Index)).
		add("Voters", fmt.Sprintf("%s -> %d", cell(p.Voters), p.Node)).add("Lost", p.Lost).add("Survivors", p.Survivors).
		add("Partitions", fmt.Sprintf("%d, of which %d had a survivor in sync", p.Partitions, p.Partitions-len(p.Harmed)))
	if p.Damage != "" {
		head.add("Damage", p.Damage+"; its newest changes may be lost")
	}
	harmed := newTable("PARTITION", "REPLICAS", "FATE")
	for _, h := range p.Harmed {
		harmed.add(partitionID{h.Topic, h.Partition}, h.Replicas, map[string]string{"gone": "no copy is left", "behind": "may lack its newest records"}[h.Fate])
	}
	return []*table{head, harmed.orNothing().atMost(listedPartitions)}
}

func (a *app) clusterRecover() *cobra.Command {
	var (
		c     consent
		typed []string
	)
	cmd := &cobra.Command{
		Use: "recover DATA-DIR [--lost NODE,...]", Short: "Rebuild the quorum from one stopped node, after most voters are lost for good",
		Long: `Make one stopped node the cluster's only voter, after a majority of the voters are lost for good.
Whatever only the lost nodes had is given up. It shows what that is, and asks.

Stop every node first. Run this on one survivor only: that for which --dry-run shows the highest
term, and then index. A lost node must never start again on its old data.

Without --lost, it lets a lone broker whose metadata is damaged go on with what can still be read.`,
		Example: "  klamm cluster recover /var/lib/klamm --lost 2,3\n  klamm cluster recover /var/lib/klamm --lost 2,3 --dry-run",
	}
	cmd.Flags().StringArrayVar(&typed, "lost", nil, "every node whose data is gone, as `NODE,...`")
	c.addFlags(cmd)
	return a.offline(cmd, func(dir string, data *storage.Offline) error {
		lost := []int32{}
		if len(typed) > 0 {
			var err error
			lost, err = parseIDs(typed...)
			if err != nil {
				return fmt.Errorf("--lost: %w", err)
			}
		}
		stored, err := raftmeta.ReadStored(dir)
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
		if err := a.print(p, p.tables()...); err != nil || c.dryRun {
			return err
		}
		if err := checkOwner(dir); err != nil {
			return err
		}
		if proceed, err := a.confirm(c); !proceed {
			return err
		}
		if err := stored.Recover(lost); err != nil {
			return fmt.Errorf("recover %s: %w", dir, err)
		}
		if len(lost) == 0 {
			a.remark("Node %d can start again. Check its topics, settings, users and ACLs.", p.Node)
			return nil
		}
		a.remark("Node %d is now the only voter. Start it, then any other survivors, and then nodes %s on empty directories.", p.Node, cell(lost))
		return nil
	})
}

// keepIdentity copies klamm.meta in with the metadata that is about to be set aside, so that a rejoin can be undone.
func keepIdentity(dir string) error {
	identity, err := os.ReadFile(filepath.Join(dir, "klamm.meta"))
	if err != nil {
		return err
	}
	err = vfs.ReplaceFile(vfs.OS(), filepath.Join(dir, raftmeta.DirName, "klamm.meta"), identity)
	if errors.Is(err, fs.ErrNotExist) { // there is no metadata to set aside
		return nil
	}
	return err
}

func (a *app) clusterRejoin() *cobra.Command {
	var c consent
	cmd := &cobra.Command{
		Use: "rejoin DATA-DIR", Short: "Prepare an old copy of one node to return to its running cluster",
		Long: `Prepare an old copy of one node's data directory to return to its cluster, which must have a controller.
The node keeps its records and fetches what is newer. It votes and leads only once it has caught up.`,
		Example: "  klamm cluster rejoin /var/lib/klamm",
	}
	c.addFlags(cmd)
	return a.offline(cmd, func(dir string, data *storage.Offline) error {
		id := data.Identity
		if id.ClusterID == "" {
			return errors.New("this node has never joined a cluster; start it as it is")
		}
		result := map[string]any{"cluster_id": id.ClusterID, "node": id.NodeID}
		plan := []*table{line("Node %d will take its metadata from the other nodes of cluster %s.", id.NodeID, id.ClusterID)}
		// Metadata that cannot be read is no obstacle: it is about to be replaced.
		if stored, err := raftmeta.ReadStored(dir); err == nil {
			if all, _ := stored.Members(); len(all) == 1 {
				plan = append(plan, line("This copy is of a lone broker. Go on only if its cluster has since grown, and start it with --peers."))
			}
		}
		if err := a.print(result, plan...); err != nil || c.dryRun {
			return err
		}
		if err := checkOwner(dir); err != nil {
			return err
		}
		if proceed, err := a.confirm(c); !proceed {
			return err
		}
		if err := keepIdentity(dir); err != nil {
			return err
		}
		aside, err := raftmeta.Rejoin(dir, id.ClusterID, id.NodeID, func() ([16]byte, error) {
			err := data.Renew()
			return data.Identity.DirectoryID, err
		})
		if err != nil {
			return fmt.Errorf("prepare %s: %w (run the command again)", dir, err)
		}
		if a.remark("Start the node with its usual flags."); aside != "" {
			a.remark("Once it is ready, delete its old metadata, %s.", aside)
		}
		return nil
	})
}
