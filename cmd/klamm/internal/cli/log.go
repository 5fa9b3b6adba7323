package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/storage/offline"
)

func (a *app) logCommand() *cobra.Command {
	return commandGroup("log", "Check and read the files of a stopped broker or a backup", a.logVerify(), a.logDump())
}

// verification is the result of klamm log verify. Its lists are never nil, so that JSON has [] for them.
type verification struct {
	ClusterID string        `json:"cluster_id"`
	Node      int32         `json:"node"`
	Damage    []string      `json:"damage"`
	TornTails []string      `json:"torn_tails"`
	Logs      []verifiedLog `json:"logs"`
}

// verifiedLog is what was found in one partition. State is "ok", "torn tail" or "damaged".
type verifiedLog struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start_offset"`
	End       int64  `json:"end_offset"`
	Records   int64  `json:"records"`
	Bytes     int64  `json:"bytes"`
	State     string `json:"state"`
}

func (a *app) logVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify DATA-DIR",
		Short: "Check every record in a data directory",
		Long: `Check the metadata and every record in a data directory, and that no file is missing, short or an old copy.
It changes nothing. It fails on damage, but not on a torn tail, which a crash leaves and the next start cuts.`,
		Example: "  klamm log verify /var/lib/klamm\n  klamm log verify /mnt/backup/node-1 --json",
	}

	return a.offlineCommand(cmd, func(dir string, data *offline.Dir) error {
		v := a.verify(dir, data)
		if err := a.print(v, v.tables()...); err != nil || len(v.Damage) == 0 {
			return err
		}
		return fmt.Errorf("%s is damaged; restore the files from a backup, or see Damage in docs/storage-format.md", dir)
	})
}

// verify checks the metadata and then every log. It goes on after damage, so that one run finds all of it.
func (a *app) verify(dir string, data *offline.Dir) verification {
	v := verification{
		ClusterID: data.Identity.ClusterID, Node: data.Identity.NodeID, Damage: []string{}, TornTails: []string{}, Logs: []verifiedLog{},
	}
	for _, err := range lifecycle.Verify(dir) {
		v.Damage = append(v.Damage, err.Error())
	}

	progress, read := a.newProgress(), int64(0)
	logs, err := data.Verify(func(bytes int) {
		read += int64(bytes)
		if progress.due() {
			progress.update("%s checked", byteSize(read))
		}
	})

	progress.clear()
	if err != nil {
		v.Damage = append(v.Damage, err.Error())
	}
	for _, l := range logs {
		state := "ok"
		if l.TornTail != nil {
			state = "torn tail"
			v.TornTails = append(v.TornTails, l.TornTail.Error())
		}
		for _, fault := range l.Damage {
			state = "damaged"
			v.Damage = append(v.Damage, fault.Error())
		}
		v.Logs = append(v.Logs, verifiedLog{l.ID.Topic, l.ID.Partition, l.Start, l.End, l.Records, l.Bytes, state})
	}
	return v
}

func (v verification) tables() []*table {
	var records, bytes int64
	logs, findings := newTable("PARTITION", "START", "END", "RECORDS", "SIZE", "STATE"), new(table)
	for _, l := range v.Logs {
		records += l.Records
		bytes += l.Bytes
		// Sound logs that were never written to would only crowd the table.
		if l.End > 0 || l.State != "ok" {
			logs.add(partitionID{l.Topic, l.Partition}, l.Start, l.End, l.Records, byteSize(l.Bytes), l.State)
		}
	}

	for _, tail := range v.TornTails {
		findings.add("Torn tail: " + tail)
	}
	for _, damage := range v.Damage {
		findings.add("Damage: " + damage)
	}

	verdict := "no damage"
	if len(v.Damage) > 0 {
		verdict = "damage in " + plural(len(v.Damage), "place")
	}
	summary := sentenceTable("Checked %s (%s) of node %d, and found %s.", plural(records, "record"), byteSize(bytes), v.Node, verdict)
	return []*table{logs.dropIfEmpty(), findings, summary}
}
