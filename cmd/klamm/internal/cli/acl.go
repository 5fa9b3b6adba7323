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
)

func (a *app) aclCommand() *cobra.Command {
	return commandGroup("acl", "Manage who may do what", a.aclCreate(), a.aclList(), a.aclDelete())
}

// acl is one rule: a principal, from a host, is allowed or denied an operation on the resources that a name and a pattern match.
type acl = kmsg.CreateACLsRequestCreation

type aclDescription struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Resource   string `json:"resource"`
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	Host       string `json:"host"`
}

// aclKeyword spells one of the protocol's names as the flags take it: IDEMPOTENT_WRITE becomes idempotent-write.
func aclKeyword(name fmt.Stringer) string {
	return strings.ReplaceAll(normalize(name.String()), "_", "-")
}

// printACLs sorts the rules and prints each once, although repeated flags may have named one twice.
func (a *app) printACLs(acls []acl) error {
	list := []aclDescription{}
	for _, r := range acls {
		list = append(list, aclDescription{
			Principal:  r.Principal,
			Permission: aclKeyword(r.PermissionType),
			Operation:  aclKeyword(r.Operation),
			Resource:   aclKeyword(r.ResourceType),
			Name:       r.ResourceName,
			Pattern:    aclKeyword(r.ResourcePatternType),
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
			"Operations: " + strings.Join(operationNames(), ", "),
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
	resp, err := (&kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}).RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}

	for _, resource := range resp.Resources {
		for _, r := range resource.ACLs {
			rule := acl{
				ResourceType: resource.ResourceType, ResourceName: resource.ResourceName, ResourcePatternType: resource.ResourcePatternType,
				Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.PermissionType,
			}
			if matches(rule) {
				acls = append(acls, rule)
			}
		}
	}
	return acls, responseError(resp.ErrorCode, resp.ErrorMessage)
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

// deleteExactACLs sends a filter for each ACL that matches only that one. So no ACL is deleted that the user was not shown, even if
// it was created in the meantime.
func (s *session) deleteExactACLs(ctx context.Context, acls []acl) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	var req kmsg.DeleteACLsRequest
	for _, r := range acls {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: r.ResourceType, ResourceName: &r.ResourceName, ResourcePatternType: r.ResourcePatternType,
			Principal: &r.Principal, Host: &r.Host, Operation: r.Operation, PermissionType: r.PermissionType,
		})
	}

	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	for _, result := range resp.Results {
		err = cmp.Or(err, responseError(result.ErrorCode, result.ErrorMessage))
		for _, match := range result.MatchingACLs {
			err = cmp.Or(err, responseError(match.ErrorCode, match.ErrorMessage))
		}
	}
	return err
}
