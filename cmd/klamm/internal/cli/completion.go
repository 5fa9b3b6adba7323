package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
)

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
