package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// completionTimeout keeps the shell from hanging on the Tab key when no broker answers.
const completionTimeout = 2 * time.Second

// completeFromCluster completes arguments with names from the cluster. After an error it offers nothing, since the shell has no
// good place to show one.
func (a *app) completeFromCluster(listNames func(context.Context, *session) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		s, err := a.connect(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer s.client.Close()

		var matches []string
		names, _ := listNames(ctx, s)
		for _, name := range names {
			// The shell prints these, so one that is not plain text is left out.
			if strings.HasPrefix(name, prefix) && escape(name, "") == name {
				matches = append(matches, name)
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFlag offers fixed choices for a flag, which must have been declared.
func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}
