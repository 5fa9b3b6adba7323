package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
)

// aclFlags describe rules to create, or to look for.
type aclFlags struct {
	principals, allow, deny, hosts   []string
	topics, groups, transactionalIDs []string
	cluster, prefix                  bool
	// notCluster and notPrefix are set by --cluster=false and --prefix=false, which narrow a filter where a flag left out does not.
	notCluster, notPrefix bool
}

func (f *aclFlags) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	// Names of principals and groups may hold commas, so only the other lists are split at them.
	flags.StringArrayVar(&f.principals, "principal", nil, "a user's `NAME`, or a certificate's subject; repeatable")
	flags.StringSliceVar(&f.allow, "allow", nil, "what is allowed, as `OPERATION,...`")
	flags.StringSliceVar(&f.deny, "deny", nil, "what is denied, as `OPERATION,...`; a denial wins")
	flags.StringSliceVar(&f.topics, "topic", nil, "on these topics, as `NAME,...`")
	flags.StringArrayVar(&f.groups, "group", nil, "on the group `NAME`; repeatable")
	flags.StringArrayVar(&f.transactionalIDs, "transactional-id", nil, "on the transactional `ID`; repeatable")
	flags.BoolVar(&f.cluster, "cluster", false, "on the cluster")
	flags.BoolVar(&f.prefix, "prefix", false, "take the names as prefixes")
	flags.StringSliceVar(&f.hosts, "host", nil, "only from these, as `IP,...`")
	cmd.PreRun = func(*cobra.Command, []string) {
		f.notCluster = flags.Changed("cluster") && !f.cluster
		f.notPrefix = flags.Changed("prefix") && !f.prefix
	}

	completeFlag(cmd, "allow", manage.OperationNames()...)
	completeFlag(cmd, "deny", manage.OperationNames()...)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("principal", a.completeFromCluster(userNames)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("topic", a.completeFromCluster(topicNames)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("group", a.completeFromCluster(groupNames)))
}

// grant is what a rule allows or denies.
type grant struct {
	permission kmsg.ACLPermissionType
	operation  kmsg.ACLOperation
}

func (f *aclFlags) grants() (grants []grant, err error) {
	typed := map[kmsg.ACLPermissionType][]string{kmsg.ACLPermissionTypeAllow: f.allow, kmsg.ACLPermissionTypeDeny: f.deny}
	for permission, names := range typed {
		for _, name := range names {
			op, err := kmsg.ParseACLOperation(name)
			// The operations below "all" are "unknown" and "any", which no rule can have.
			if err != nil || op < kmsg.ACLOperationAll {
				return nil, fmt.Errorf("--%s %q: want %s", manage.Keyword(permission), name, strings.Join(manage.OperationNames(), ", "))
			}
			grants = append(grants, grant{permission, op})
		}
	}
	return grants, nil
}

type resource struct {
	kind kmsg.ACLResourceType
	name string
}

func (f *aclFlags) resources() (resources []resource) {
	for _, name := range f.topics {
		resources = append(resources, resource{kmsg.ACLResourceTypeTopic, strings.TrimSpace(name)})
	}
	for _, name := range f.groups {
		resources = append(resources, resource{kmsg.ACLResourceTypeGroup, name})
	}

	for _, name := range f.transactionalIDs {
		resources = append(resources, resource{kmsg.ACLResourceTypeTransactionalId, name})
	}
	if f.cluster {
		// The cluster resource has this name in every cluster.
		resources = append(resources, resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"})
	}
	return resources
}

// users returns the principals in Kafka's form, "User:NAME". The flag takes them with or without that prefix.
func (f *aclFlags) users() (principals []string) {
	for _, name := range f.principals {
		principals = append(principals, manage.Principal(name))
	}
	return principals
}

func (f *aclFlags) addresses() (hosts []string) {
	for _, host := range f.hosts {
		hosts = append(hosts, strings.TrimSpace(host))
	}
	return hosts
}

// rules returns an ACL for every combination of resource, principal, host and operation.
func (f *aclFlags) rules() (acls []acl, err error) {
	grants, err := f.grants()
	if err != nil {
		return nil, err
	}
	hosts := f.addresses()
	if len(hosts) == 0 {
		hosts = []string{"*"}
	}

	for _, r := range f.resources() {
		rule := acl{ResourceType: r.kind, ResourceName: r.name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral}
		if f.prefix && r.kind != kmsg.ACLResourceTypeCluster {
			rule.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
		}
		// Kafka would take the star as it is, and the rule would silently match nothing.
		if strings.HasSuffix(r.name, "*") && (f.prefix || r.name != "*") {
			return nil, fmt.Errorf("%q is not a pattern; use '*' alone for all, or --prefix and a name without the star", r.name)
		}

		for _, principal := range f.users() {
			for _, host := range hosts {
				for _, g := range grants {
					rule.Principal, rule.Host = principal, host
					rule.PermissionType, rule.Operation = g.permission, g.operation
					acls = append(acls, rule)
				}
			}
		}
	}

	if len(acls) == 0 || slices.Contains(f.users(), "User:") {
		return nil, errors.New(
			"say who (--principal), what (--allow or --deny) and where (--topic, --group, --transactional-id or --cluster)")
	}
	return acls, nil
}

// filter returns the test for the ACLs that the flags describe. A flag that is left out matches anything.
func (f *aclFlags) filter() (func(acl) bool, error) {
	grants, err := f.grants()
	users, hosts, resources := f.users(), f.addresses(), f.resources()
	return func(r acl) bool {
		onCluster := r.ResourceType == kmsg.ACLResourceTypeCluster
		prefixed := r.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed
		// A rule on the cluster is always literal, so "--cluster --prefix" finds it, just as those flags would create it.
		prefixApplies := !onCluster || !f.cluster
		switch {
		case f.notCluster && onCluster, f.notPrefix && prefixed:
			return false
		case f.prefix && !prefixed && prefixApplies:
			return false
		}
		return matchesAny(users, r.Principal) && matchesAny(hosts, r.Host) && matchesAny(grants, grant{r.PermissionType, r.Operation}) &&
			matchesAny(resources, resource{r.ResourceType, r.ResourceName})
	}, err
}

// namesNothing reports whether the flags name no principal, operation, resource or host.
func (f *aclFlags) namesNothing() bool {
	return len(f.principals)+len(f.allow)+len(f.deny)+len(f.hosts)+len(f.resources()) == 0
}

// matchesAny takes an empty list as a wildcard.
func matchesAny[T comparable](wanted []T, value T) bool {
	return len(wanted) == 0 || slices.Contains(wanted, value)
}
