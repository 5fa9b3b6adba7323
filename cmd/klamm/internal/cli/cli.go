// Package cli holds the commands that operate a cluster. All but the offline ones
// use only Kafka's protocol.
//
// Results go to standard output; progress and remarks go to standard error.
// Whatever came from a broker or a file reaches a terminal only through escape.
package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// Env is the process around a command.
type Env struct {
	In       io.Reader
	Out, Err io.Writer
	// InTerminal, OutTerminal and ErrTerminal say which streams have a person at the other end.
	InTerminal, OutTerminal, ErrTerminal bool
	Getenv                               func(string) string
	// ReadSecret reads a line from the terminal without showing it.
	ReadSecret func() ([]byte, error)
}

// ProcessEnv returns this process's Env.
func ProcessEnv() Env {
	terminal := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	return Env{
		In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv,
		InTerminal: terminal(os.Stdin), OutTerminal: terminal(os.Stdout), ErrTerminal: terminal(os.Stderr),
		ReadSecret: func() ([]byte, error) { return term.ReadPassword(int(os.Stdin.Fd())) },
	}
}

// app is one run of one command.
type app struct {
	Env
	connection connection
	json       bool
}

// Run adds the commands to root, runs the one that args name, and returns the exit status.
func Run(ctx context.Context, root *cobra.Command, env Env, args []string) int {
	a := &app{Env: env}
	root.AddCommand(a.topicCommand(), a.produceCommand(), a.consumeCommand(), a.groupCommand(), a.clusterCommand(), a.userCommand(), a.aclCommand(), a.logCommand())
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetFlagErrorFunc(usageError)
	root.PersistentPreRunE = refuseEmptyFlags
	root.SetGlobalNormalizationFunc(acceptKafkaNames)
	root.SetOut(env.Out)
	root.SetErr(env.Err)
	root.SetArgs(args)
	if err := root.ExecuteContext(ctx); err != nil {
		a.remark("klamm: %s", strings.TrimSpace(err.Error()))
		return 1
	}
	return 0
}

// acceptKafkaNames lets fingers that know Kafka's scripts find the same flags.
func acceptKafkaNames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "bootstrap-server":
		name = "brokers"
	case "replication-factor":
		name = "replicas"
	case "max-messages":
		name = "count"
	}
	return pflag.NormalizedName(name)
}

// refuseEmptyFlags keeps an unset shell variable from passing for a flag that was left out, which would widen a filter to
// everything or aim the command at another cluster or directory.
func refuseEmptyFlags(cmd *cobra.Command, _ []string) (err error) {
	needValues := []string{"brokers", "group", "key-separator", "delimiter", "data", "config"}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		list, isList := f.Value.(pflag.SliceValue)
		if isList && len(list.GetSlice()) == 0 || f.Value.String() == "" && slices.Contains(needValues, f.Name) {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", f.Name)
		}
	})
	return err
}

// readIntegersAsDecimal makes the command's integer flags take "010" as ten. pflag would take it as eight, and so a script that pads
// its numbers would get another partition or count than it asked for.
func readIntegersAsDecimal(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if strings.HasPrefix(f.Value.Type(), "int") {
			f.Value = decimalValue{f.Value}
		}
	})
}

// decimalValue is a flag that holds an integer or a list of them, and ignores their leading zeros.
type decimalValue struct{ pflag.Value }

func (v decimalValue) Set(typed string) error {
	leadingZeros := regexp.MustCompile(`\b0+(\d)`)
	return v.Value.Set(leadingZeros.ReplaceAllString(typed, "$1"))
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

// many is takes' upper bound for a list.
const many = int(^uint(0) >> 1)

// takes checks the number of arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, fmt.Errorf("an argument is missing: %s %s", cmd.Parent().CommandPath(), cmd.Use))
		case len(args) > most:
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[most]))
		}
		return nil
	}
}

// family makes a command that only holds others. Its examples are their first ones.
func family(use, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Aliases: []string{use + "s"}, SuggestionsMinimumDistance: 2,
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

// action is the body of a command that talks to brokers.
type action func(ctx context.Context, s *session, args []string) error

// online completes a command that ends within --timeout. Call it after adding the command's own flags.
func (a *app) online(cmd *cobra.Command, do action) *cobra.Command {
	return a.lasting(cmd, func(ctx context.Context, s *session, args []string) error {
		ctx, cancel := s.step(ctx)
		defer cancel()
		return do(ctx, s, args)
	})
}

// lasting completes a command that may run for long, and so bounds each of its steps itself.
func (a *app) lasting(cmd *cobra.Command, do action) *cobra.Command {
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

// consent holds the flags of a command that shows what it would do, and asks.
type consent struct{ yes, dryRun bool }

func (c *consent) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would change, and stop")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "go ahead without asking")
}

// confirm reports whether to go ahead. A refusal is an error; a dry run is not.
func (a *app) confirm(c consent) (bool, error) {
	if c.dryRun || c.yes {
		return !c.dryRun, nil
	}
	if !a.InTerminal {
		return false, errors.New("nothing was changed; add --yes to go ahead, or --dry-run only to look")
	}
	fmt.Fprint(a.Err, "Go ahead? [y/N] ")
	line, _ := bufio.NewReader(a.In).ReadString('\n')
	if answer := normal(line); answer != "y" && answer != "yes" {
		return false, errors.New("nothing was changed")
	}
	return true, nil
}

// normal makes a typed keyword comparable.
func normal(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

// completing completes arguments with names from the cluster.
func (a *app) completing(names func(context.Context, *session) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var matches []string
		if s, err := a.connect(ctx); err == nil {
			defer s.client.Close()
			all, _ := names(ctx, s)
			for _, name := range all {
				// The shell prints these, so one that is not plain text is left out.
				if strings.HasPrefix(name, prefix) && escape(name, "") == name {
					matches = append(matches, name)
				}
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}
