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

	"github.com/klamm-mq/klamm/internal/textfile"
)

const (
	scramIterations  = 4096
	maxPasswordBytes = 4096
)

func (a *app) userCommand() *cobra.Command {
	create := a.userSet(&cobra.Command{
		Use: "create NAME", Short: "Add a user", ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  klamm user create alice\n  klamm user create alice --if-not-exists < password.txt",
	}, true)
	password := a.userSet(&cobra.Command{
		Use: "password NAME", Short: "Change a user's password", ValidArgsFunction: a.completing(userNames),
		Example: "  klamm user password alice\n  klamm user password alice < password.txt",
	}, false)
	return family("user", "Manage the users who log in with SCRAM", create, a.userList(), password, a.userDelete())
}

func userNames(ctx context.Context, s *session) (names []string, err error) {
	users, err := s.admin.DescribeUserSCRAMs(ctx)
	for _, u := range byName(users) {
		names = append(names, u.User)
	}
	return names, err
}

// newPassword takes none from a flag, where ps and the shell's history would show it.
func (a *app) newPassword(name string) (string, error) {
	if !a.InTerminal {
		line, err := bufio.NewReader(io.LimitReader(textfile.NewReader(a.In), maxPasswordBytes+3)).ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		password := strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		if strings.TrimSpace(password) != password {
			a.remark("klamm: the line starts or ends with white space, which becomes part of the password")
		}
		return checkPassword(password)
	}
	var typed [2]string
	for i, prompt := range []string{"New password for " + escape(name, "") + ": ", "Once more: "} {
		fmt.Fprint(a.Err, prompt)
		secret, err := a.ReadSecret()
		if fmt.Fprintln(a.Err); err != nil {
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
	if password == "" || len(password) > maxPasswordBytes {
		return "", fmt.Errorf("the password must have 1 to %d bytes; type it at the prompt, or give it on standard input", maxPasswordBytes)
	}
	return password, nil
}

func (a *app) userSet(cmd *cobra.Command, create bool) *cobra.Command {
	var ifNotExists bool
	cmd.Args = takes(1, 1)
	cmd.Long = cmd.Short + `. The password is asked for, or is the first line of standard input.
It works with both SCRAM-SHA-256 and SCRAM-SHA-512.`
	if create {
		cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "leave a user who exists as they are, and succeed")
	}
	return a.lasting(cmd, func(ctx context.Context, s *session, args []string) error {
		name := args[0]
		step, cancel := s.step(ctx)
		defer cancel()
		users, err := s.admin.DescribeUserSCRAMs(step)
		var o outcomes
		switch _, exists := users[name]; {
		case err != nil:
			return err
		case exists && ifNotExists:
			o.done(name, "exists", "User %s exists already.", name)
			return s.report(ctx, &o)
		case exists && create:
			return fmt.Errorf("user %q exists already; use klamm user password, or add --if-not-exists", name)
		case !exists && !create:
			return failure("user", name, kerr.ResourceNotFound, "")
		case create:
			o.done(name, "created", "Created user %s.", name)
		default:
			o.done(name, "altered", "Changed the password of user %s.", name)
		}
		if err := s.setPassword(ctx, name); err != nil {
			return err
		}
		return s.report(ctx, &o)
	})
}

// setPassword sends a request for each mechanism, since one may name a user only once.
func (s *session) setPassword(ctx context.Context, name string) error {
	password, err := s.newPassword(name)
	if err != nil {
		return err
	}
	ctx, cancel := s.step(ctx)
	defer cancel()
	for _, mechanism := range s.ownLast(kadm.ScramSha256, kadm.ScramSha512) {
		altered, err := s.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: name, Mechanism: mechanism, Iterations: scramIterations, Password: password}})
		if err = errors.Join(err, failure("user", name, altered[name].Err, altered[name].ErrMessage)); err != nil {
			return err
		}
	}
	return nil
}

// ownLast keeps the session able to log in while its own user's credentials change one by one.
func (s *session) ownLast(mechanisms ...kadm.ScramMechanism) []kadm.ScramMechanism {
	slices.Sort(mechanisms)
	if normal(s.settled.mechanism) != "scram-sha-512" {
		slices.Reverse(mechanisms)
	}
	return mechanisms
}

type userSummary struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

func (a *app) userList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List users", Aliases: []string{"ls"}, Args: takes(0, 0), Example: "  klamm user list"}
	return a.online(cmd, func(ctx context.Context, s *session, _ []string) error {
		users, err := s.admin.DescribeUserSCRAMs(ctx)
		if err != nil {
			return err
		}
		list, rows := []userSummary{}, newTable("USER", "MECHANISMS")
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
		Use: "delete NAME...", Short: "Delete users", Aliases: []string{"rm"}, Args: takes(1, many), ValidArgsFunction: a.completing(userNames),
		Long:    "Delete users, which closes their connections. Their ACLs stay, and klamm acl delete --principal NAME removes them.",
		Example: "  klamm user delete alice",
	}
	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a user does not exist")
	return a.online(cmd, func(ctx context.Context, s *session, names []string) error {
		users, err := s.admin.DescribeUserSCRAMs(ctx)
		if err != nil {
			return err
		}
		var o outcomes
		for _, name := range unique(names) {
			if u, exists := users[name]; !exists && ifExists {
				o.done(name, "absent", "There is no user %s.", name)
			} else if !exists {
				o.failed(name, failure("user", name, kerr.ResourceNotFound, ""))
			} else if err := s.deleteUser(ctx, u); err != nil {
				o.failed(name, err)
			} else {
				o.done(name, "deleted", "Deleted user %s.", name)
			}
		}
		return s.report(ctx, &o)
	})
}

func (s *session) deleteUser(ctx context.Context, u kadm.DescribedUserSCRAM) error {
	var mechanisms []kadm.ScramMechanism
	for _, c := range u.CredInfos {
		mechanisms = append(mechanisms, c.Mechanism)
	}
	for _, mechanism := range s.ownLast(mechanisms...) {
		altered, err := s.admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: u.User, Mechanism: mechanism}}, nil)
		if err = errors.Join(err, failure("user", u.User, altered[u.User].Err, altered[u.User].ErrMessage)); err != nil {
			return err
		}
	}
	return nil
}
