package console

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/manage"
)

func aclRoutes() []route {
	const shield = "M12 3l8 3v6c0 4.5-3.2 7.8-8 9-4.8-1.2-8-4.5-8-9V6zM9 12l2 2 4-4"
	return []route{
		{path: "acls", title: "ACLs", icon: shield, page: (*pageRequest).aclsPage},
		{path: "create-acl", under: "acls", form: (*pageRequest).createACLForm, plan: (*pageRequest).createACLs},
		{path: "delete-acl", under: "acls", plan: (*pageRequest).deleteACL},
	}
}

// aclColumns names an ACL's parts, in the order of aclRow. In lower case they are also the parameters of its link.
func aclColumns() []string {
	return []string{"Principal", "Permission", "Operation", "Resource", "Name", "Pattern", "Host"}
}

// aclRow is an ACL in the words of the CLI.
type aclRow []string

func newACLRow(a manage.ACL) aclRow {
	return aclRow{
		a.Principal, manage.Keyword(a.PermissionType), manage.Keyword(a.Operation), manage.Keyword(a.ResourceType), a.ResourceName,
		manage.Keyword(a.ResourcePatternType), a.Host,
	}
}

// DeleteLink names the ACL by all its parts, since it has no ID.
func (row aclRow) DeleteLink() string {
	var params []string
	for i, name := range aclColumns() {
		params = append(params, strings.ToLower(name), row[i])
	}
	return linkTo("delete-acl", params...)
}

// aclsPage has no content while the brokers have no authorizer.
func (r *pageRequest) aclsPage() (any, error) {
	acls, err := manage.ListACLs(r.Context(), r.client())
	if errors.Is(err, kerr.SecurityDisabled) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	rows := make([]aclRow, len(acls))
	for i, acl := range acls {
		rows[i] = newACLRow(acl)
	}
	slices.SortFunc(rows, slices.Compare)

	spec := tableSpec[aclRow]{noun: "ACLs", order: "principal", search: func(row aclRow) string { return strings.Join(row, " ") }}
	for i, name := range aclColumns() {
		spec.columns = append(spec.columns, sortedColumn(name, func(row aclRow) string { return row[i] }))
	}
	spec.columns = append(spec.columns, linkColumn[aclRow]("Actions"))
	return newTable(r, rows, spec)
}

func (r *pageRequest) createACLForm() (*form, error) {
	return &form{Title: "Create ACLs", Submit: "Create", Back: "acls", Fields: []formField{
		{Name: "principal", Label: "Principal", Required: true, Help: "A user's name, a certificate's subject, or * for everyone."},
		{Name: "permission", Label: "Permission", Kind: "select", Choices: []string{"allow", "deny"}, Help: "A denial wins."},
		{
			Name: "operation", Label: "Operations", Kind: "checkboxes", Choices: manage.OperationNames(),
			Help: "A producer needs write on the topic. A consumer needs read on the topic and on its group.",
		},
		{Name: "resource", Label: "Resource", Kind: "select", Choices: []string{"topic", "group", "transactional-id", "cluster"}},
		{Name: "name", Label: "Name", Help: "Use * for all. The cluster needs no name."},
		{Name: "prefix", Label: "Take the name as a prefix", Kind: "checkbox"},
		{Name: "host", Label: "Host", Placeholder: "*", Help: "An IP address. Leave it empty for any."},
	}}, nil
}

// typedACLs returns an ACL for each operation that the form has chosen.
func (r *pageRequest) typedACLs() (acls []manage.ACL, err error) {
	rule := manage.ACL{
		Principal: manage.Principal(r.text("principal")), Host: cmp.Or(r.text("host"), "*"), ResourceName: r.text("name"),
		ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
	}
	// A word that these do not know becomes "unknown", which is refused below or by the broker.
	rule.PermissionType, _ = kmsg.ParseACLPermissionType(r.text("permission"))
	rule.ResourceType, _ = kmsg.ParseACLResourceType(r.text("resource"))
	isPrefix := r.text("prefix") != ""

	switch {
	case rule.Principal == auth.UserPrefix:
		return nil, badField("principal", "Say whom the ACL is for.")
	case len(r.PostForm["operation"]) == 0:
		return nil, badField("operation", "Choose at least one operation.")
	case rule.ResourceType == kmsg.ACLResourceTypeCluster:
		rule.ResourceName = auth.ClusterName
	case rule.ResourceName == "":
		return nil, badField("name", "Give a name, or * for all.")
	case strings.HasSuffix(rule.ResourceName, "*") && (isPrefix || rule.ResourceName != "*"):
		// Kafka would take the star as it is, and the rule would silently match nothing.
		return nil, badField("name", "This is not a pattern. Use * alone for all, or a prefix without the star.")
	case isPrefix:
		rule.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	}

	for _, name := range slices.Compact(slices.Sorted(slices.Values(r.PostForm["operation"]))) {
		if !slices.Contains(manage.OperationNames(), name) {
			return nil, badField("operation", "%q is not an operation.", name)
		}
		rule.Operation, _ = kmsg.ParseACLOperation(name)
		acls = append(acls, rule)
	}
	return acls, nil
}

// createACLs asks before a denial, which can lock out clients that work now, and the user too.
func (r *pageRequest) createACLs() (*change, error) {
	acls, err := r.typedACLs()
	if err != nil {
		return nil, err
	}
	planned := &change{done: "Created " + plural(len(acls), "ACL") + ".", Next: "acls"}
	if acls[0].PermissionType == kmsg.ACLPermissionTypeDeny {
		planned.Question, planned.Confirm, planned.Columns = "Deny these operations?", "Deny them", aclColumns()
		planned.Notes = []string{"A denial wins over every ACL that allows, and applies at once to clients that are connected."}
		for _, acl := range acls {
			planned.Rows = append(planned.Rows, newACLRow(acl))
		}
	}
	planned.apply = func() error {
		resp, err := (&kmsg.CreateACLsRequest{Creations: acls}).RequestWith(r.Context(), r.client())
		if err != nil {
			return err
		}
		for _, result := range resp.Results {
			err = cmp.Or(err, manage.ResponseError(result.ErrorCode, result.ErrorMessage))
		}
		return err
	}
	return planned, nil
}

// deleteACL looks its ACL up, so that the parameters can never act as a filter that matches more.
func (r *pageRequest) deleteACL() (*change, error) {
	var wanted aclRow
	for _, name := range aclColumns() {
		wanted = append(wanted, r.FormValue(strings.ToLower(name)))
	}
	acls, err := manage.ListACLs(r.Context(), r.client())
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(acls, func(acl manage.ACL) bool { return slices.Equal(newACLRow(acl), wanted) })
	if i < 0 {
		return nil, statusError{http.StatusNotFound, "There is no such ACL."}
	}
	return &change{
		Question: "Delete this ACL?", Confirm: "Delete the ACL", Columns: aclColumns(), Rows: [][]string{wanted},
		Notes: []string{"That applies at once to clients that are connected."},
		apply: func() error { return manage.DeleteACLs(r.Context(), r.client(), acls[i:i+1]) },
		done:  "Deleted the ACL.", Next: "acls",
	}, nil
}
