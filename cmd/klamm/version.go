package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/release"
)

func version() string {
	return fmt.Sprintf("%s (%s, %s/%s)", release.Name(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print Klamm's version",
		Example: "  klamm version",
		Args:    cobra.NoArgs,
		Run:     func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "klamm", version()) },
	}
}
