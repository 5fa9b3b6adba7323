package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// formatLevels is the cluster's format level, and what its brokers could run at.
type formatLevels struct {
	Level int16 `json:"level"`
	// Target is the highest level that every broker is known to support, and Level if one of them does not say.
	Target  int16           `json:"target"`
	Brokers []brokerRelease `json:"brokers"`

	shareVersion int16 // It is the finalized share.version.
}

type brokerRelease struct {
	ID      int32  `json:"id"`
	Release string `json:"release"`   // It is empty if the broker does not say.
	Min     int16  `json:"min_level"` // Min and Max are 0 if it does not answer.
	Max     int16  `json:"max_level"`
}

// formatLevels asks each broker for its supported and finalized features (KIP-584). The reports add the releases, and may be nil.
func (s *session) formatLevels(ctx context.Context, cluster clusterInfo, reports map[int32]*health.Report) formatLevels {
	versions := s.requestEachBroker(ctx, func() kmsg.Request {
		req := kmsg.NewPtrApiVersionsRequest()
		req.ClientSoftwareName, req.ClientSoftwareVersion = private.SoftwareName, private.SoftwareVersion()
		return req
	})

	var levels formatLevels
	for _, b := range cluster.brokers {
		row := brokerRelease{ID: b.NodeID}
		if report := reports[b.NodeID]; report != nil {
			row.Release = report.Release
		}
		if resp, ok := versions[b.NodeID].(*kmsg.ApiVersionsResponse); ok {
			for _, f := range resp.SupportedFeatures {
				if f.Name == image.FormatVersion {
					row.Min, row.Max = f.MinVersion, f.MaxVersion
				}
			}
			// A broker may not have heard of an upgrade yet, so the highest level counts.
			for _, f := range resp.FinalizedFeatures {
				if f.Name == image.FormatVersion {
					levels.Level = max(levels.Level, f.MaxVersionLevel)
				}
				if f.Name == image.ShareVersion {
					levels.shareVersion = max(levels.shareVersion, f.MaxVersionLevel)
				}
			}
		}
		levels.Brokers = append(levels.Brokers, row)
	}

	levels.Target = levels.Level
	if len(levels.Brokers) > 0 {
		lowest := slices.MinFunc(levels.Brokers, func(a, b brokerRelease) int { return cmp.Compare(a.Max, b.Max) })
		levels.Target = max(levels.Level, lowest.Max)
	}
	return levels
}

// checkUpgradable says why the level cannot rise to the highest that any broker supports, or returns nil.
func (l formatLevels) checkUpgradable() error {
	someAreNewer := slices.ContainsFunc(l.Brokers, func(b brokerRelease) bool { return b.Max > l.Level })
	for _, b := range l.Brokers {
		if b.Max == 0 {
			return fmt.Errorf("broker %d does not answer, so its levels are not known; start it, or remove it from the cluster", b.ID)
		}
		if someAreNewer && b.Max <= l.Level {
			return fmt.Errorf("broker %d supports no level above %d; restart it on the new release first", b.ID, l.Level)
		}
	}
	return nil
}

// raisesShareVersion reports whether only the upgrade stands before dead letters. At 0, the operator has turned share groups off.
func (l formatLevels) raisesShareVersion() bool {
	return l.shareVersion == image.ShareDeadLetters-1 && format.Level(l.Target).Allows(format.DeadLetters)
}

func (l formatLevels) tables() []*table {
	brokers := newTable("BROKER", "RELEASE", "LEVELS")
	for _, b := range l.Brokers {
		supported := ""
		if b.Max > 0 {
			supported = fmt.Sprintf("%d to %d", b.Min, b.Max)
		}
		brokers.add(b.ID, cmp.Or(b.Release, "not reported"), supported)
	}

	plan := fmt.Sprintf("This raises the format level from %d to %d. Earlier releases cannot run afterwards.", l.Level, l.Target)
	if l.Target == l.Level {
		plan = fmt.Sprintf("The cluster is at format level %d.", l.Level)
	}
	if l.raisesShareVersion() {
		plan += fmt.Sprintf(" This raises %s to %d, which allows dead letters.", image.ShareVersion, image.ShareDeadLetters)
	}
	return []*table{brokers, sentenceTable("%s", plan)}
}

func (a *app) clusterUpgrade() *cobra.Command {
	var confirmation confirmFlags
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Show each broker's release, and raise the format level",
		Args:  argCount(0, 0),
		Long: "Show each broker's release and format levels, and raise the cluster to the highest level that all support.\n" +
			"Until then an upgraded cluster can go back to the release before. It shows the change, and asks.",
		Example: "  klamm cluster upgrade --dry-run\n  klamm cluster upgrade --yes",
	}

	confirmation.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		levels, err := s.planUpgrade(ctx)
		if err != nil {
			return err
		}
		if err := a.print(levels, levels.tables()...); err != nil {
			return err
		}
		if levels.Target == levels.Level && !levels.raisesShareVersion() {
			if err := levels.checkUpgradable(); err != nil && !confirmation.dryRun {
				return err
			}
			return nil
		}

		if proceed, err := a.confirm(confirmation); !proceed {
			return err
		}
		if levels.Target > levels.Level {
			if err := s.raiseFeature(ctx, image.FormatVersion, levels.Target); err != nil {
				return err
			}
			a.remark("The cluster is now at format level %d.", levels.Target)
		}
		if levels.raisesShareVersion() {
			if err := s.raiseFeature(ctx, image.ShareVersion, image.ShareDeadLetters); err != nil {
				return fmt.Errorf("%s stays at %d, until this is run again: %w", image.ShareVersion, levels.shareVersion, err)
			}
			a.remark("The cluster is now at %s %d.", image.ShareVersion, image.ShareDeadLetters)
		}
		return nil
	})
}

func (s *session) planUpgrade(ctx context.Context) (formatLevels, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	cluster, err := s.describeCluster(ctx)
	if err != nil {
		return formatLevels{}, err
	}
	levels := s.formatLevels(ctx, cluster, s.healthReports(ctx))
	if levels.Level == 0 {
		return levels, errors.New("no broker names a format level; is this a Klamm cluster?")
	}
	return levels, nil
}

// raiseFeature uses UpdateFeatures. For the format level, that cannot be undone.
func (s *session) raiseFeature(ctx context.Context, name string, level int16) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	const upgrade = 1 // The other types of update are the downgrades.
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: name, MaxVersionLevel: level, UpgradeType: upgrade},
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	return responseError(resp.ErrorCode, resp.ErrorMessage)
}
