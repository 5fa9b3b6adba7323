package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/clientconfig"
)

func (a *app) profileCommand() *cobra.Command {
	return commandGroup("profile", "Keep the address and the login of a cluster under a name",
		a.profileCreate(), a.profileList(), a.profileUse(), a.profileDelete())
}

func (a *app) profileCreate() *cobra.Command {
	var replace bool
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Save what the flags and variables say as a profile", Args: argCount(1, 1),
		Long: "Save what the flags and variables say as a profile, in a file that only you can read.\n" +
			"A password or client secret is saved if you give one. Otherwise its variable supplies it each time, as it does a token.",
		Example: "  klamm profile create prod -b kafka.example.com:9092 --tls --user alice\n" +
			"  klamm profile create test --command-config client.properties",
	}
	cmd.Flags().BoolVar(&replace, "replace", false, "overwrite a profile of that name")
	a.addJSONFlag(cmd)
	a.connection.addClusterFlags(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		name := args[0]
		path, err := a.profiles().path(name)
		if err != nil {
			return err
		}
		if _, err := os.Lstat(path); err == nil && !replace {
			return fmt.Errorf("the profile %q exists already; add --replace to overwrite it", name)
		}

		values, err := a.newProfileSettings()
		if err != nil {
			return err
		}
		if err := a.profiles().write(path, values); err != nil {
			return err
		}
		if _, variable := missingSecret(values); variable != "" {
			a.remark("The profile has no secret, so give that in $%s each time.", variable)
		}
		return a.print(summarizeProfile(name, path, values), sentenceTable("Saved profile %s in %s.", name, path))
	}
	return cmd
}

// newProfileSettings returns checked settings that mean the same in any directory.
func (a *app) newProfileSettings() (values map[string]string, err error) {
	// A new profile starts from another only if a flag says so.
	var source string
	if a.connection.profile != "" || a.connection.commandConfig != "" {
		values, source, err = a.readConnectionFile()
	}
	if err == nil {
		values, err = a.connection.settings(values, a.Getenv)
	}
	if err != nil {
		return nil, err
	}

	// A token soon expires, and placeholders have been expanded already.
	delete(values, clientconfig.TokenSetting)
	dropSettings(values, "config.providers")
	if err := makePathsAbsolute(values); err != nil {
		return nil, err
	}
	if err := a.maybeAskForSecret(values); err != nil {
		return nil, err
	}

	complete := maps.Clone(values)
	addSecrets(complete, func(string) string { return "to be given later" })
	if err := checkSecrets(complete); err != nil {
		return nil, err
	}
	_, err = a.newClientConfig(complete, source)
	return values, err
}

func (a *app) maybeAskForSecret(values map[string]string) error {
	setting, variable := missingSecret(values)
	if !a.InTerminal || setting == "" || setting == clientconfig.TokenSetting {
		return nil
	}
	fmt.Fprintf(a.Err, "Secret to save (none leaves it to $%s): ", variable)
	secret, err := a.ReadSecret()
	fmt.Fprintln(a.Err)
	if len(secret) > 0 {
		values[setting] = string(secret)
	}
	return err
}

// profileSummary is what may be shown of a profile.
type profileSummary struct {
	Name      string `json:"name"`
	Default   bool   `json:"default"`
	File      string `json:"file"`
	Brokers   string `json:"brokers"`
	Protocol  string `json:"protocol"`
	Mechanism string `json:"mechanism,omitempty"`
	User      string `json:"user,omitempty"`
}

func summarizeProfile(name, path string, values map[string]string) profileSummary {
	return profileSummary{
		Name: name, File: path, Brokers: values[brokersSetting],
		Protocol: values[protocolSetting], Mechanism: clientconfig.Mechanism(values),
		User: cmp.Or(settingOrOption(values, userSetting, "username"), settingOrOption(values, clientconfig.ClientIDSetting, "clientId")),
	}
}

func (a *app) profileList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List profiles", Aliases: []string{"ls"}, Args: argCount(0, 0), Example: "  klamm profile list",
	}
	a.addJSONFlag(cmd)

	cmd.RunE = func(*cobra.Command, []string) error {
		store := a.profiles()
		names, namesErr := store.names()
		defaultName, defaultErr := store.defaultName()
		errs := []error{namesErr, defaultErr}

		summaries, rows := []profileSummary{}, newTable("PROFILE", "DEFAULT", "BROKERS", "PROTOCOL", "MECHANISM", "USER")
		for _, name := range names {
			// One profile that cannot be read does not hide the others.
			values, path, err := store.read(name)
			errs = append(errs, err)
			p := summarizeProfile(name, path, values)
			p.Default = name == defaultName
			summaries = append(summaries, p)
			rows.add(p.Name, map[bool]string{true: "yes"}[p.Default], p.Brokers, p.Protocol, p.Mechanism, p.User)
		}
		return errors.Join(append(errs, a.print(summaries, rows))...)
	}
	return cmd
}

func (a *app) profileUse() *cobra.Command {
	var none bool
	cmd := &cobra.Command{
		Use: "use NAME", Short: "Make a profile the default, for commands that name no cluster", Args: argCount(0, 1),
		Example: "  klamm profile use prod\n  klamm profile use --none",
	}
	cmd.Flags().BoolVar(&none, "none", false, "have no default profile")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if none == (len(args) == 1) {
			return usageError(cmd, errors.New("give a profile's name, or --none"))
		}
		name, outcome := "", sentenceTable("No profile is the default.")
		if !none {
			name, outcome = args[0], sentenceTable("Profile %s is the default.", args[0])
			if _, _, err := a.profiles().read(name); err != nil {
				return err
			}
		}
		if err := a.profiles().setDefault(name); err != nil {
			return err
		}
		return a.print(nil, outcome)
	}
	return cmd
}

func (a *app) profileDelete() *cobra.Command {
	return &cobra.Command{
		Use: "delete NAME", Short: "Delete a profile", Aliases: []string{"rm"}, Args: argCount(1, 1),
		Example: "  klamm profile delete test",
		RunE: func(_ *cobra.Command, args []string) error {
			store, name := a.profiles(), args[0]
			path, _, err := store.find(name)
			if err != nil {
				return err
			}
			defaultName, err := store.defaultName()
			if err == nil && defaultName == name {
				err = store.setDefault("")
			}
			if err == nil {
				err = os.Remove(path)
			}
			if err != nil {
				return err
			}
			return a.print(nil, sentenceTable("Deleted profile %s.", name))
		},
	}
}
