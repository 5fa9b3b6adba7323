package cli

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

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
