package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
)

func (a *app) aclCommand() *cobra.Command {
	return commandGroup("acl", "Manage who may do what", a.aclCreate(), a.aclList(), a.aclDelete())
}

type acl = manage.ACL

type aclDescription struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Resource   string `json:"resource"`
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	Host       string `json:"host"`
}

// printACLs sorts the rules and prints each once, although repeated flags may have named one twice.
func (a *app) printACLs(acls []acl) error {
	list := []aclDescription{}
	for _, r := range acls {
		list = append(list, aclDescription{
			Principal:  r.Principal,
			Permission: manage.Keyword(r.PermissionType),
			Operation:  manage.Keyword(r.Operation),
			Resource:   manage.Keyword(r.ResourceType),
			Name:       r.ResourceName,
			Pattern:    manage.Keyword(r.ResourcePatternType),
			Host:       r.Host,
		})
	}
	slices.SortFunc(list, func(a, b aclDescription) int {
		return cmp.Or(
			cmp.Compare(a.Principal, b.Principal),
			cmp.Compare(a.Resource, b.Resource),
			cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Pattern, b.Pattern),
			cmp.Compare(a.Permission, b.Permission),
			cmp.Compare(a.Operation, b.Operation),
			cmp.Compare(a.Host, b.Host),
		)
	})
	list = slices.Compact(list)

	rows := newTable("PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST")
	for _, d := range list {
		rows.add(d.Principal, d.Permission, d.Operation, d.Resource, d.Name, d.Pattern, d.Host)
	}
	return a.print(list, rows)
}

func (a *app) aclCreate() *cobra.Command {
	var opts aclFlags
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Allow or deny operations",
		Args:  argCount(0, 0),
		Long: "Allow or deny operations. Each principal gets each operation on each resource. A name of '*' means all.\n\n" +
			"Operations: " + strings.Join(manage.OperationNames(), ", "),
		Example: `  klamm acl create --principal alice --allow write --topic orders
  klamm acl create --principal bob --allow read --topic orders --group billing
  klamm acl create --principal shop --allow all --topic shop. --transactional-id shop. --prefix
  klamm acl create --principal '*' --deny delete --topic '*'`,
	}

	opts.addFlags(a, cmd)

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		acls, err := opts.rules()
		if err != nil {
			return usageError(cmd, err)
		}
		resp, err := (&kmsg.CreateACLsRequest{Creations: acls}).RequestWith(ctx, s.client)
		if err != nil {
			return err
		}

		// The results are in the order of the request. Those that succeeded are shown even if others failed.
		var created []acl
		for i, result := range resp.Results[:min(len(acls), len(resp.Results))] {
			if result.ErrorCode == 0 {
				created = append(created, acls[i])
			}
			code, message := kerr.ErrorForCode(result.ErrorCode), stringOrEmpty(result.ErrorMessage)
			err = cmp.Or(err, resourceError("ACL for", acls[i].Principal, code, message))
		}
		if len(created) == 0 {
			return err
		}
		s.awaitMetadata(ctx)
		return errors.Join(a.printACLs(created), err)
	})
}

// matchingACLs fetches every ACL and filters them here, because a DescribeACLs filter takes only one value for each field.
func (s *session) matchingACLs(ctx context.Context, f *aclFlags) (acls []acl, err error) {
	matches, err := f.filter()
	if err != nil {
		return nil, err
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	all, err := manage.ListACLs(ctx, s.client)
	return slices.DeleteFunc(all, func(rule acl) bool { return !matches(rule) }), err
}

func (a *app) aclList() *cobra.Command {
	var opts aclFlags
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the ACLs that match the flags",
		Aliases: []string{"ls"},
		Args:    argCount(0, 0),
		Long:    "List the ACLs that match the flags. Names are compared as written, so --topic orders does not find a rule for '*'.",
		Example: "  klamm acl list\n  klamm acl list --principal alice --topic orders",
	}

	opts.addFlags(a, cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		acls, err := s.matchingACLs(ctx, &opts)
		if err != nil {
			return err
		}
		return a.printACLs(acls)
	})
}

func (a *app) aclDelete() *cobra.Command {
	var (
		opts         aclFlags
		confirmation confirmFlags
	)
	cmd := &cobra.Command{
		Use:     "delete",
		Short:   "Delete the ACLs that match the flags",
		Aliases: []string{"rm"},
		Args:    argCount(0, 0),
		Long:    "Delete the ACLs that klamm acl list shows for the same flags. It shows them, and asks.",
		Example: "  klamm acl delete --principal alice\n  klamm acl delete --principal bob --allow read --topic orders --yes",
	}

	opts.addFlags(a, cmd)
	confirmation.addFlags(cmd)
	cmd.MarkFlagsOneRequired("principal", "allow", "deny", "topic", "group", "transactional-id", "cluster", "host")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		if opts.namesNothing() {
			return usageError(cmd, errors.New("the filter is empty; say which ACLs to delete, as with --principal or --topic"))
		}
		acls, err := s.matchingACLs(ctx, &opts)
		if err != nil {
			return err
		}
		if err := a.printACLs(acls); err != nil || len(acls) == 0 {
			a.remark("No ACL was deleted.")
			return err
		}

		if proceed, err := a.confirm(confirmation); !proceed {
			return err
		}
		if err := s.deleteACLs(ctx, acls); err != nil {
			return err
		}
		s.awaitMetadata(ctx)
		a.remark("Deleted %s.", plural(len(acls), "ACL"))
		return nil
	})
}

// deleteACLs sends no more filters in a request than a broker takes.
func (s *session) deleteACLs(ctx context.Context, acls []acl) error {
	const maxFilters = 1000
	deleted := 0
	for some := range slices.Chunk(acls, maxFilters) {
		err := s.deleteExactACLs(ctx, some)
		if err != nil && deleted > 0 {
			return fmt.Errorf("%w (at least %d of the %d ACLs were deleted)", err, deleted, len(acls))
		}
		if err != nil {
			return err
		}
		deleted += len(some)
	}
	return nil
}

func (s *session) deleteExactACLs(ctx context.Context, acls []acl) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return manage.DeleteACLs(ctx, s.client, acls)
}
