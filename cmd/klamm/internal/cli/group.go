package cli

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

func (a *app) groupCommand() *cobra.Command {
	return commandGroup("group", "Inspect and manage consumer and share groups",
		a.groupList(), a.groupDescribe(), a.groupCreate(), a.groupAlter(), a.groupReset(), a.groupRedrive(), a.groupDelete())
}

func groupNames(ctx context.Context, s *session) ([]string, error) {
	groups, err := s.admin.ListGroups(ctx)
	return groups.Groups(), err
}

// groupSummary is one row of klamm group list. Coordinator is a broker's ID.
type groupSummary struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
}

func (a *app) groupList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List groups",
		Aliases: []string{"ls"},
		Args:    argCount(0, 0),
		Example: "  klamm group list\n  klamm group list --json | jq -r '.[] | select(.state == \"Empty\") | .name'",
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		groups, err := s.admin.ListGroups(ctx)
		if err != nil {
			return err
		}
		list := []groupSummary{}
		rows := newTable("GROUP", "TYPE", "STATE", "COORDINATOR")
		for _, g := range byName(groups) {
			list = append(list, groupSummary{g.Group, normalize(g.GroupType), g.State, g.Coordinator})
			rows.add(g.Group, normalize(g.GroupType), g.State, g.Coordinator)
		}
		return a.print(list, rows)
	})
}

func (a *app) groupDelete() *cobra.Command {
	var ifExists bool
	cmd := &cobra.Command{
		Use:               "delete GROUP...",
		Short:             "Delete groups that have no members, and their offsets",
		Aliases:           []string{"rm"},
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(groupNames),
		Example:           "  klamm group delete billing\n  klamm group delete billing audit --if-exists",
	}

	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a group does not exist")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, groups []string) error {
		// The groups may have different coordinators, so an error from one can come with results from the others.
		deleted, left := kadm.DeleteGroupResponses{}, unique(groups)
		err := untilCoordinatorFound(ctx, func() error {
			answered, err := s.admin.DeleteGroups(ctx, left...)
			maps.Copy(deleted, answered)
			left = slices.DeleteFunc(left, func(name string) bool { return answered[name].Group != "" })
			return err
		})
		var results outcomes
		for _, g := range byName(deleted) {
			switch {
			case g.Err == nil:
				results.done(g.Group, "deleted", "Deleted group %s.", g.Group)
			case ifExists && errors.Is(g.Err, kerr.GroupIDNotFound):
				results.done(g.Group, "absent", "There is no group %s.", g.Group)
			default:
				results.failed(g.Group, resourceError("group", g.Group, g.Err, g.ErrMessage))
			}
		}
		return errors.Join(err, s.report(ctx, &results))
	})
}
