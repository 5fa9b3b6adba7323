package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// loggerLevel is one row of klamm broker log-level.
type loggerLevel struct {
	Broker int32  `json:"broker"`
	Logger string `json:"logger"`
	Level  string `json:"level"`
}

func (a *app) brokerLogLevel() *cobra.Command {
	var set, unset []string
	cmd := &cobra.Command{
		Use:               "log-level [BROKER...]",
		Short:             "Show or change brokers' log levels",
		Aliases:           []string{"log-levels"},
		ValidArgsFunction: a.completeFromCluster(brokerIDs),
		Long:              "Show or change the log levels of some brokers, or of all that run. A change lasts until its broker restarts.",
		Example: `  klamm broker log-level 1 --set klamm.groups=debug
  klamm broker log-level --set root=warn
  klamm broker log-level 1 --unset klamm.groups`,
	}

	cmd.Flags().StringArrayVarP(&set, "set", "c", nil, "a level, as `LOGGER=LEVEL`, such as root=debug; repeatable")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "have the `LOGGER` follow root again; repeatable")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		changes, err := parseLevelChanges(set, unset)
		if err != nil {
			return err
		}
		cluster, err := s.describeCluster(ctx)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			args = []string{formatCell(cluster.runningBrokers())}
		}
		targets, err := cluster.brokerTargets(kmsg.ConfigResourceTypeBrokerLogger, unique(args))
		if err != nil {
			return err
		}

		var failures []error
		levels, rows := []loggerLevel{}, newTable("BROKER", "LOGGER", "LEVEL")
		for _, target := range targets {
			loggers, err := s.changeLevels(ctx, target, changes)
			failures = append(failures, err)
			for _, logger := range loggers {
				level := loggerLevel{target.via, logger.Name, stringOrEmpty(logger.Value)}
				levels = append(levels, level)
				rows.add(level.Broker, level.Logger, level.Level)
			}
		}
		return errors.Join(append(failures, a.print(levels, rows.dropIfEmpty()))...)
	})
}

func parseLevelChanges(set, unset []string) (map[string]*string, error) {
	for _, pair := range set {
		if !strings.Contains(pair, "=") {
			return nil, fmt.Errorf("--set %q: want LOGGER=LEVEL, such as root=debug", pair)
		}
	}
	changes, err := parseConfigChanges(set, unset)
	for _, level := range changes {
		if level != nil {
			*level = strings.ToUpper(*level)
		}
	}
	return changes, err
}

// changeLevels makes the changes, if there are any, and returns the levels that are then in effect.
func (s *session) changeLevels(ctx context.Context, target configTarget, changes map[string]*string) ([]brokerSetting, error) {
	if len(changes) > 0 && !target.down {
		if err := s.alterConfigs(ctx, target, changes); err != nil {
			return nil, err
		}
	}
	return s.describeConfigs(ctx, target)
}
