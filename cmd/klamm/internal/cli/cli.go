// Package cli holds the commands that operate a cluster. All but the offline ones
// use only Kafka's protocol.
//
// Results go to standard output; progress and remarks go to standard error.
// Whatever came from a broker or a file reaches a terminal only through escape.
package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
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
