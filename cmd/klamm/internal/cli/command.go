package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// commandGroup makes a command that only holds others, such as "klamm topic". It also answers to its plural, and its help shows
// the first example of each member.
func commandGroup(use, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        use,
		Short:                      short,
		Aliases:                    []string{use + "s"},
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %s %s?", args[0], cmd.CommandPath(), near[0])
			}
			return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
		},
	}

	var examples []string
	for _, member := range members {
		first, _, _ := strings.Cut(member.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.AddCommand(members...)
	return cmd
}

// action is the body of a command that talks to brokers. It gets a session that has reached one.
type action func(ctx context.Context, s *session, args []string) error

// onlineCommand gives cmd the connection flags and a body that must end within --timeout. Call it after adding the command's own
// flags, so that those come first in the help.
func (a *app) onlineCommand(cmd *cobra.Command, do action) *cobra.Command {
	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		ctx, cancel := s.withTimeout(ctx)
		defer cancel()
		return do(ctx, s, args)
	})
}

// longRunningCommand is onlineCommand for a body that may stream records or wait for the user. Its context has no deadline, so the
// body must bound each exchange with session.withTimeout.
func (a *app) longRunningCommand(cmd *cobra.Command, do action) *cobra.Command {
	a.addJSONFlag(cmd)
	a.connection.addFlags(cmd)
	readIntegersAsDecimal(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := a.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer s.client.Close()
		return s.explain(do(cmd.Context(), s, args))
	}
	return cmd
}

// addJSONFlag leaves alone a command that has declared --json with a help text of its own.
func (a *app) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	if cmd.Flags().Lookup("json") == nil {
		cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	}
}

// interruptible returns a context that Ctrl-C ends. A second Ctrl-C ends the process.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
