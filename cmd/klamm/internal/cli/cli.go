package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/klamm-mq/klamm/broker"
)

// Env is the process around a command. Tests supply their own.
type Env struct {
	In       io.Reader
	Out, Err io.Writer
	// InTerminal, OutTerminal and ErrTerminal say which streams have a person at the other end.
	InTerminal, OutTerminal, ErrTerminal bool

	// Getenv returns an environment variable, or "".
	Getenv func(string) string
	// ReadSecret reads a line from the terminal without showing it.
	ReadSecret func() ([]byte, error)

	// Broker is how klamm cluster restore reaches the disk and the bucket. The zero value uses the real ones.
	Broker broker.Env
}

// ProcessEnv returns this process's Env.
func ProcessEnv() Env {
	isTerminal := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	return Env{
		In:          os.Stdin,
		Out:         os.Stdout,
		Err:         os.Stderr,
		InTerminal:  isTerminal(os.Stdin),
		OutTerminal: isTerminal(os.Stdout),
		ErrTerminal: isTerminal(os.Stderr),
		Getenv:      os.Getenv,
		ReadSecret:  func() ([]byte, error) { return term.ReadPassword(int(os.Stdin.Fd())) },
	}
}

// app is one run of one command. All the commands bind their shared flags to the same app, which is safe because only one runs.
type app struct {
	Env
	connection connectionFlags
	registry   string // This is --registry.
	json       bool   // This is --json.
}

// statusError is a result that scripts must be able to tell from a failure, whose exit status is 1.
type statusError struct {
	error
	status int
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.topicCommand(),
		a.produceCommand(),
		a.consumeCommand(),
		a.groupCommand(),
		a.scheduleCommand(),
		a.schemaCommand(),
		a.mirrorCommand(),
		a.clusterCommand(),
		a.topCommand(),
		a.connectionsCommand(),
		a.brokerCommand(),
		a.partitionCommand(),
		a.transactionCommand(),
		a.quotaCommand(),
		a.userCommand(),
		a.auditCommand(),
		a.aclCommand(),
		a.profileCommand(),
		a.logCommand(),
		a.adoptCommand(),
	}
}

// Run adds the commands to root, runs the one that args name, and returns the exit status.
func Run(ctx context.Context, root *cobra.Command, env Env, args []string) int {
	a := &app{Env: env}
	// Root's own commands do without the others, whose flags would take memory for as long as a broker runs.
	if len(args) == 0 || !slices.ContainsFunc(root.Commands(), func(own *cobra.Command) bool { return own.Name() == args[0] }) {
		root.AddCommand(a.commands()...)
	}

	// Errors are printed below, where they are escaped, and without the usage text that would bury them.
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetFlagErrorFunc(usageError)
	root.PersistentPreRunE = refuseEmptyFlags
	root.SetGlobalNormalizationFunc(acceptKafkaNames)
	root.SetOut(env.Out)
	root.SetErr(env.Err)
	root.SetArgs(args)

	if err := root.ExecuteContext(ctx); err != nil {
		a.remark("klamm: %s", strings.TrimSpace(err.Error()))
		if coded, ok := errors.AsType[statusError](err); ok {
			return coded.status
		}
		return 1
	}
	return 0
}
