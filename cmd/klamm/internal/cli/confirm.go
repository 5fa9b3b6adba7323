package cli

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// confirmFlags holds the flags of a command that shows what it would do, and asks.
type confirmFlags struct{ yes, dryRun bool }

func (c *confirmFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would change, and stop")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "go ahead without asking")
}

// confirm reports whether to go ahead. A refusal is an error, so that a script notices it, but a dry run is not.
func (a *app) confirm(c confirmFlags) (bool, error) {
	switch {
	case c.dryRun:
		return false, nil
	case c.yes:
		return true, nil
	case !a.InTerminal:
		return false, errors.New("nothing was changed; add --yes to go ahead, or --dry-run only to look")
	}

	fmt.Fprint(a.Err, "Go ahead? [y/N] ")
	line, _ := bufio.NewReader(a.In).ReadString('\n')
	if answer := normalize(line); answer != "y" && answer != "yes" {
		return false, errors.New("nothing was changed")
	}
	return true, nil
}
