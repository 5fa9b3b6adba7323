package console

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/internal/admin/manage"
)

func quotaRoutes() []route {
	const gauge = "M4.5 18a9 9 0 1 1 15 0M12 13l4-4"
	return []route{
		{path: "quotas", title: "Quotas", icon: gauge, page: (*pageRequest).quotasPage},
		{path: "set-quota", under: "quotas", form: (*pageRequest).setQuotaForm, plan: (*pageRequest).setQuota},
		{path: "delete-quota", under: "quotas", plan: (*pageRequest).deleteQuota},
	}
}

// quotaRow is a quota with the parts of its entity, and its rates, as they are shown.
type quotaRow struct {
	quota              manage.Quota
	User, ClientID, IP string
	Rates              []string
}

func newQuotaRow(q manage.Quota) quotaRow {
	bytes := func(rate *int64) string {
		if rate == nil {
			return ""
		}
		return formatBytes(*rate) + "/s"
	}
	row := quotaRow{quota: q, Rates: []string{
		bytes(q.Produce), bytes(q.Consume),
		manage.FormatQuotaNumber(q.RequestTime, "%"), manage.FormatQuotaNumber(q.Mutations, "/s"),
		manage.FormatQuotaNumber(q.Connections, "/s"),
	}}
	row.User, row.ClientID, row.IP = q.Names()
	return row
}

// Link names the entity to an action. A default has a parameter of its own, since a client ID may be any text.
func (row quotaRow) Link(action string) string {
	var params []string
	for _, part := range row.quota.Entity() {
		if part.Name == nil {
			params = append(params, "default-"+part.Type, "on")
		} else {
			params = append(params, part.Type, *part.Name)
		}
	}
	return linkTo(action, params...)
}

func (r *pageRequest) quotasPage() (any, error) {
	quotas, err := manage.ListQuotas(r.Context(), r.admin(), nil, false)
	if err != nil {
		return nil, err
	}
	rows := make([]quotaRow, len(quotas))
	for i, q := range quotas {
		rows[i] = newQuotaRow(q)
	}
	return newTable(r, rows, tableSpec[quotaRow]{
		noun: "quotas",
		columns: []column[quotaRow]{
			sortedColumn("User", func(row quotaRow) string { return row.User }),
			sortedColumn("Client ID", func(row quotaRow) string { return row.ClientID }),
			sortedColumn("Address", func(row quotaRow) string { return row.IP }),
			numberColumn("Produce", func(row quotaRow) int64 { return rateOrZero(row.quota.Produce) }),
			numberColumn("Consume", func(row quotaRow) int64 { return rateOrZero(row.quota.Consume) }),
			numberColumn("Request time", func(row quotaRow) float64 { return rateOrZero(row.quota.RequestTime) }),
			numberColumn("Mutations", func(row quotaRow) float64 { return rateOrZero(row.quota.Mutations) }),
			numberColumn("Connections", func(row quotaRow) float64 { return rateOrZero(row.quota.Connections) }),
			linkColumn[quotaRow]("Actions"),
		},
		search: func(row quotaRow) string { return row.User + " " + row.ClientID + " " + row.IP },
	})
}

func rateOrZero[T int64 | float64](rate *T) T {
	if rate == nil {
		return 0
	}
	return *rate
}

// quotaField is the input for one rate. One without a unit takes a size.
type quotaField struct{ key, label, unit, help string }

func quotaFields() []quotaField {
	return []quotaField{
		{manage.ProducerByteRate, "Produce", "", "Bytes a second on each broker, such as 10MiB."},
		{manage.ConsumerByteRate, "Consume", "", "Bytes a second on each broker."},
		{manage.RequestPercentage, "Request time", "%", "Percent of one core's time on each broker."},
		{manage.ControllerMutationRate, "Mutations", "/s", "Partitions a second that may be created or deleted in the cluster."},
		{manage.ConnectionCreationRate, "Connections", "/s", "New connections a second to each broker. This alone is for an address."},
	}
}

// parse returns 0 for off.
func (f quotaField) parse(typed string) (float64, error) {
	if f.unit != "" {
		return manage.ParseQuotaNumber(typed, f.unit)
	}
	bytes, err := balancing.ParseRate(typed)
	return float64(bytes), err
}

func (r *pageRequest) setQuotaForm() (*form, error) {
	f := &form{
		Title: "Set a quota", Submit: "Set", Back: "quotas",
		Intro: "A quota is for a user, a client ID or both, or for an address. An empty rate stays as it is, and off removes it.",
	}
	for _, part := range [][2]string{{manage.UserEntity, "User"}, {manage.ClientIDEntity, "Client ID"}, {manage.IPEntity, "IP address"}} {
		name, label := part[0], part[1]
		f.Fields = append(f.Fields,
			formField{Name: name, Label: label, Value: r.FormValue(name)},
			formField{Name: "default-" + name, Label: label + ": the default", Kind: "checkbox", Value: r.text("default-" + name)},
		)
	}
	for _, field := range quotaFields() {
		f.Fields = append(f.Fields, formField{Name: field.key, Label: field.label, Help: field.help})
	}
	return f, nil
}

// quotaEntity returns the entity that the parameters name. nameOf reads one of them.
func (r *pageRequest) quotaEntity(nameOf func(string) string) (entity kadm.ClientQuotaEntity, err error) {
	for _, part := range []string{manage.UserEntity, manage.ClientIDEntity, manage.IPEntity} {
		switch name, isDefault := nameOf(part), r.text("default-"+part) != ""; {
		case name != "" && isDefault:
			return nil, badField(part, "Give a name or choose the default, but not both.")
		case name != "":
			entity = append(entity, kadm.ClientQuotaEntityComponent{Type: part, Name: &name})
		case isDefault:
			entity = append(entity, kadm.ClientQuotaEntityComponent{Type: part})
		}
	}
	if len(entity) == 0 {
		return nil, badField(manage.UserEntity, "Say whom the quota is for.")
	}
	return entity, nil
}

func (r *pageRequest) setQuota() (*change, error) {
	entity, err := r.quotaEntity(r.text)
	if err != nil {
		return nil, err
	}
	for _, part := range entity {
		if part.Name != nil && part.Type == manage.UserEntity {
			*part.Name = strings.TrimPrefix(manage.Principal(*part.Name), auth.UserPrefix)
		}
		// In an ACL this is everyone, but a quota would take it for a name and so limit nobody.
		if part.Name != nil && *part.Name == "*" {
			return nil, badField(part.Type, "A quota has no wildcard. Choose the default instead.")
		}
	}

	var ops []kadm.AlterClientQuotaOp
	for _, field := range quotaFields() {
		if typed := r.text(field.key); typed != "" {
			value, err := field.parse(typed)
			if err != nil {
				return nil, badField(field.key, "%v", err)
			}
			ops = append(ops, kadm.AlterClientQuotaOp{Key: field.key, Value: value, Remove: value == 0})
		}
	}
	if len(ops) == 0 {
		return nil, badField(manage.ProducerByteRate, "Give at least one rate.")
	}
	apply := func() error { return manage.AlterQuota(r.Context(), r.admin(), entity, ops) }
	return &change{apply: apply, done: fmt.Sprintf("Set the quota for %s.", entity), Next: "quotas"}, nil
}

func (r *pageRequest) deleteQuota() (*change, error) {
	entity, err := r.quotaEntity(r.FormValue)
	if err != nil {
		return nil, err
	}
	quotas, err := manage.ListQuotas(r.Context(), r.admin(), entity, true)
	if err != nil {
		return nil, err
	}
	if len(quotas) == 0 {
		return nil, statusError{http.StatusNotFound, fmt.Sprintf("There is no quota for %s.", entity)}
	}

	planned := &change{
		Question: fmt.Sprintf("Delete the quota for %s?", entity), Confirm: "Delete the quota",
		Rows:  [][]string{newQuotaRow(quotas[0]).Rates},
		apply: func() error { return manage.AlterQuota(r.Context(), r.admin(), entity, manage.QuotaRemovals()) },
		done:  fmt.Sprintf("Deleted the quota for %s.", entity), Next: "quotas",
	}
	for _, field := range quotaFields() {
		planned.Columns = append(planned.Columns, field.label)
	}
	return planned, nil
}
