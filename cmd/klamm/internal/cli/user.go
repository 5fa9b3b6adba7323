package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/internal/textfile"
)

func (a *app) userCommand() *cobra.Command {
	create := a.setPasswordCommand(&cobra.Command{
		Use:               "create NAME",
		Short:             "Add a user",
		ValidArgsFunction: cobra.NoFileCompletions,
		Example:           "  klamm user create alice\n  klamm user create alice --if-not-exists < password.txt",
	}, true)

	password := a.setPasswordCommand(&cobra.Command{
		Use:               "password NAME",
		Short:             "Change a user's password",
		ValidArgsFunction: a.completeFromCluster(userNames),
		Example:           "  klamm user password alice\n  klamm user password alice < password.txt",
	}, false)
	return commandGroup("user", "Manage the users who log in with SCRAM", create, a.userList(), password, a.userDelete())
}

func userNames(ctx context.Context, s *session) (names []string, err error) {
	users, err := s.admin.DescribeUserSCRAMs(ctx)
	for _, u := range byName(users) {
		names = append(names, u.User)
	}
	return names, err
}

// readNewPassword asks on a terminal, and otherwise reads standard input. There is no flag for it, since ps and the shell's history
// would show that.
func (a *app) readNewPassword(name string) (string, error) {
	if a.InTerminal {
		return a.promptForPassword(name)
	}

	// The limit leaves room for CRLF and one more byte, so that a password that is too long is refused and not cut short.
	limited := io.LimitReader(textfile.NewReader(a.In), manage.MaxPasswordBytes+3)
	line, err := bufio.NewReader(limited).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	password := strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
	if strings.TrimSpace(password) != password {
		a.remark("klamm: the line starts or ends with white space, which becomes part of the password")
	}
	return checkPassword(password)
}

func (a *app) promptForPassword(name string) (string, error) {
	var typed [2]string
	for i, prompt := range []string{"New password for " + escape(name, "") + ": ", "Once more: "} {
		fmt.Fprint(a.Err, prompt)
		secret, err := a.ReadSecret()
		fmt.Fprintln(a.Err) // The terminal did not show the user's Enter either.
		if err != nil {
			return "", err
		}
		typed[i] = string(secret)
	}

	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ; nothing was changed")
	}
	return checkPassword(typed[0])
}

func checkPassword(password string) (string, error) {
	if password == "" || len(password) > manage.MaxPasswordBytes {
		return "", fmt.Errorf("the password must have 1 to %d bytes; type it at the prompt, or give it on standard input",
			manage.MaxPasswordBytes)
	}
	return password, nil
}

// setPasswordCommand completes "user create" or "user password". Kafka has one request for both, so the command itself checks
// whether the user exists.
func (a *app) setPasswordCommand(cmd *cobra.Command, create bool) *cobra.Command {
	var ifNotExists bool
	cmd.Args = argCount(1, 1)
	cmd.Long = cmd.Short + `. The password is asked for, or is the first line of standard input.
It works with both SCRAM-SHA-256 and SCRAM-SHA-512.`
	if create {
		cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "leave a user who exists as they are, and succeed")
	}

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		name := args[0]
		describeCtx, cancel := s.withTimeout(ctx)
		defer cancel()
		users, err := s.admin.DescribeUserSCRAMs(describeCtx)
		if err != nil {
			return err
		}

		var results outcomes
		_, exists := users[name]
		switch {
		case exists && ifNotExists:
			results.done(name, "exists", "User %s exists already.", name)
			return s.report(ctx, &results)
		case exists && create:
			return fmt.Errorf("user %q exists already; use klamm user password, or add --if-not-exists", name)
		case !exists && !create:
			return resourceError("user", name, kerr.ResourceNotFound, "")
		case create:
			results.done(name, "created", "Created user %s.", name)
		default:
			results.done(name, "altered", "Changed the password of user %s.", name)
		}
		if err := s.setPassword(ctx, name); err != nil {
			return err
		}
		return s.report(ctx, &results)
	})
}

func (s *session) setPassword(ctx context.Context, name string) error {
	password, err := s.readNewPassword(name)
	if err != nil {
		return err
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return resourceError("user", name, manage.SetPassword(ctx, s.admin, name, password, s.loginMechanism()), "")
}

// loginMechanism returns the mechanism with which this session logs in, if it uses SCRAM.
func (s *session) loginMechanism() kadm.ScramMechanism {
	if normalize(s.config.mechanism) == "scram-sha-512" {
		return kadm.ScramSha512
	}
	return kadm.ScramSha256
}

type userSummary struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

func (a *app) userList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List users", Aliases: []string{"ls"}, Args: argCount(0, 0), Example: "  klamm user list"}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		users, err := s.admin.DescribeUserSCRAMs(ctx)
		if err != nil {
			return err
		}
		list := []userSummary{}
		rows := newTable("USER", "MECHANISMS")
		for _, u := range byName(users) {
			summary := userSummary{Name: u.User}
			for _, c := range u.CredInfos {
				summary.Mechanisms = append(summary.Mechanisms, c.Mechanism.String())
			}
			slices.Sort(summary.Mechanisms)
			list = append(list, summary)
			rows.add(u.User, strings.Join(summary.Mechanisms, ","))
		}
		return a.print(list, rows)
	})
}

func (a *app) userDelete() *cobra.Command {
	var ifExists bool
	cmd := &cobra.Command{
		Use:               "delete NAME...",
		Short:             "Delete users",
		Aliases:           []string{"rm"},
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(userNames),
		Long: "Delete users, which closes their connections. " +
			"Their ACLs stay, and klamm acl delete --principal NAME removes them.",
		Example: "  klamm user delete alice",
	}

	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a user does not exist")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, names []string) error {
		users, err := s.admin.DescribeUserSCRAMs(ctx)
		if err != nil {
			return err
		}
		var results outcomes
		for _, name := range unique(names) {
			user, exists := users[name]
			switch {
			case !exists && ifExists:
				results.done(name, "absent", "There is no user %s.", name)
			case !exists:
				results.failed(name, resourceError("user", name, kerr.ResourceNotFound, ""))
			default:
				if err := manage.DeleteUser(ctx, s.admin, user, s.loginMechanism()); err != nil {
					results.failed(name, resourceError("user", name, err, ""))
				} else {
					results.done(name, "deleted", "Deleted user %s.", name)
				}
			}
		}
		return s.report(ctx, &results)
	})
}
