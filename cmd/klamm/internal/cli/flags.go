package cli

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// acceptKafkaNames takes the flag names of Kafka's shell scripts as aliases.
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
// everything, aim the command at another cluster or directory, or send a password without TLS.
func refuseEmptyFlags(cmd *cobra.Command, _ []string) (err error) {
	needValues := []string{"brokers", "group", "key-separator", "delimiter", "data", "config", "tls-ca", "tls-cert", "tls-key", "registry"}
	needValues = append(needValues, "profile", "command-config", "token-url", "as")
	cmd.Flags().Visit(func(f *pflag.Flag) {
		list, isList := f.Value.(pflag.SliceValue)
		emptyList := isList && len(list.GetSlice()) == 0
		emptyText := f.Value.String() == "" && slices.Contains(needValues, f.Name)
		if emptyList || emptyText {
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

// unlimited is the upper bound for a command that takes a list of arguments.
const unlimited = math.MaxInt

// argCount checks the number of arguments. Unlike those of cobra.RangeArgs, its errors say what is missing or unexpected.
func argCount(least, most int) cobra.PositionalArgs {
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

// normalize makes a keyword that the user typed comparable.
func normalize(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

// checkPositive refuses a count of 0 or less, which the protocol would take for something else.
func checkPositive(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		f := cmd.Flag(name)
		value := f.Value.String()
		if f.Changed && (value == "0" || strings.HasPrefix(value, "-")) {
			return fmt.Errorf("--%s must be at least 1", name)
		}
	}
	return nil
}
