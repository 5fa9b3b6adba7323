// Command klamm is a Kafka-compatible broker, and the tool that operates it.
//
// This package has the commands that concern the process itself: serve, ready and version. It turns flags and signals into calls
// on package broker. The commands that operate a cluster are in internal/cli.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), newRootCommand(), cli.ProcessEnv(), os.Args[1:]))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "klamm",
		Short: "Klamm is a Kafka-compatible broker in one binary",
		Example: `  klamm serve
  klamm topic create greetings
  echo hello | klamm produce greetings
  klamm consume greetings --exit`,
		Version: version(),
	}
	root.SetVersionTemplate("klamm {{.Version}}\n")
	root.AddCommand(newServeCommand(), newReadyCommand(), newVersionCommand())
	return root
}
