package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/internal/admin/manage"
)

// These are the protocol's names for the parts of a quota's entity, and for its rates.
const (
	userEntity       = "user"
	clientIDEntity   = "client-id"
	producerByteRate = "producer_byte_rate"
	consumerByteRate = "consumer_byte_rate"
)

func (a *app) quotaCommand() *cobra.Command {
	return commandGroup("quota", "Limit how fast users and client IDs produce and consume", a.quotaSet(), a.quotaList(), a.quotaDelete())
}

// quotaFlags say whom a quota is for. A user is named by --principal, as in klamm acl, since --user is the one who logs in.
type quotaFlags struct {
	principal, clientID               string
	defaultPrincipal, defaultClientID bool
}

func (f *quotaFlags) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.principal, "principal", "", "for a user's `NAME`, or a certificate's subject")
	flags.BoolVar(&f.defaultPrincipal, "default-principal", false, "for each user who has no quota by name")
	flags.StringVar(&f.clientID, "client-id", "", "for the client `ID`")
	flags.BoolVar(&f.defaultClientID, "default-client-id", false, "for each client ID that has no quota by name")
	cmd.MarkFlagsMutuallyExclusive("principal", "default-principal")
	cmd.MarkFlagsMutuallyExclusive("client-id", "default-client-id")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("principal", a.completeFromCluster(userNames)))
}

// entity is empty if no flag was given. In it, a nil name stands for the default.
func (f *quotaFlags) entity(cmd *cobra.Command) (entity kadm.ClientQuotaEntity, err error) {
	user := strings.TrimPrefix(manage.Principal(f.principal), "User:")
	for flag, name := range map[string]string{"principal": user, "client-id": f.clientID} {
		if cmd.Flags().Changed(flag) && name == "" {
			return nil, fmt.Errorf("--%s is empty; give it a value, or leave it out", flag)
		}
		// In an ACL this is everyone, but a quota would take it for a name and so limit nobody.
		if name == "*" && cmd.Name() == "set" {
			return nil, fmt.Errorf("a quota has no wildcard; use --default-%s", flag)
		}
	}

	add := func(entityType, name string, isDefault bool) {
		if isDefault {
			entity = append(entity, kadm.ClientQuotaEntityComponent{Type: entityType})
		} else if name != "" {
			entity = append(entity, kadm.ClientQuotaEntityComponent{Type: entityType, Name: &name})
		}
	}
	add(userEntity, user, f.defaultPrincipal)
	add(clientIDEntity, f.clientID, f.defaultClientID)
	return entity, nil
}

func (f *quotaFlags) requiredEntity(cmd *cobra.Command) (kadm.ClientQuotaEntity, error) {
	entity, err := f.entity(cmd)
	if err == nil && len(entity) == 0 {
		err = usageError(cmd, errors.New("say for whom, with --principal, --client-id, --default-principal or --default-client-id"))
	}
	return entity, err
}

// quota is one row of klamm quota list. Its rates are in bytes a second on each broker, and null where it sets none.
type quota struct {
	Principal        string `json:"principal,omitempty"`
	DefaultPrincipal bool   `json:"default_principal,omitempty"`
	ClientID         string `json:"client_id,omitempty"`
	DefaultClientID  bool   `json:"default_client_id,omitempty"`
	Produce          *int64 `json:"producer_byte_rate"`
	Consume          *int64 `json:"consumer_byte_rate"`
}

func newQuota(described kadm.DescribedClientQuota) (q quota) {
	for _, part := range described.Entity {
		switch part.Type {
		case userEntity:
			q.Principal, q.DefaultPrincipal = stringOrEmpty(part.Name), part.Name == nil
		case clientIDEntity:
			q.ClientID, q.DefaultClientID = stringOrEmpty(part.Name), part.Name == nil
		}
	}
	for _, value := range described.Values {
		rate := int64(math.MaxInt64) // As a float64 this is 2^63, which would overflow.
		if value.Value < math.MaxInt64 {
			rate = int64(value.Value)
		}
		switch value.Key {
		case producerByteRate:
			q.Produce = &rate
		case consumerByteRate:
			q.Consume = &rate
		}
	}
	return q
}

func (q quota) cells() []any {
	name := func(name string, isDefault bool) string {
		if isDefault {
			return "<default>"
		}
		return name
	}
	rate := func(rate *int64) string {
		if rate == nil {
			return ""
		}
		return byteSize(*rate) + "/s"
	}
	return []any{name(q.Principal, q.DefaultPrincipal), name(q.ClientID, q.DefaultClientID), rate(q.Produce), rate(q.Consume)}
}

// listQuotas returns the quotas whose entities have these parts, and with exact no others.
func (s *session) listQuotas(ctx context.Context, parts kadm.ClientQuotaEntity, exact bool) ([]quota, error) {
	var filter []kadm.DescribeClientQuotaComponent
	for _, part := range parts {
		match := kadm.DescribeClientQuotaComponent{Type: part.Type, MatchName: part.Name, MatchType: kmsg.QuotasMatchTypeExact}
		if part.Name == nil {
			match.MatchType = kmsg.QuotasMatchTypeDefault
		}
		filter = append(filter, match)
	}

	described, err := s.admin.DescribeClientQuotas(ctx, exact, filter)
	quotas := []quota{}
	for _, d := range described {
		quotas = append(quotas, newQuota(d))
	}
	slices.SortFunc(quotas, func(a, b quota) int { return strings.Compare(fmt.Sprintln(a.cells()...), fmt.Sprintln(b.cells()...)) })
	return quotas, err
}

func (a *app) printQuotas(quotas []quota) error {
	rows := newTable("PRINCIPAL", "CLIENT-ID", "PRODUCE", "CONSUME")
	for _, q := range quotas {
		rows.add(q.cells()...)
	}
	return a.print(quotas, rows)
}

func (s *session) alterQuota(ctx context.Context, entity kadm.ClientQuotaEntity, ops []kadm.AlterClientQuotaOp) error {
	altered, err := kadm.FirstE(s.admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: ops}}))
	if err := cmp.Or(err, manage.Refusal(altered.Err, altered.ErrMessage)); err != nil {
		return err
	}
	s.awaitMetadata(ctx)
	return nil
}

func (a *app) quotaList() *cobra.Command {
	var whom quotaFlags
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List quotas",
		Aliases: []string{"ls"},
		Args:    argCount(0, 0),
		Example: "  klamm quota list\n  klamm quota list --principal shop",
	}

	whom.addFlags(a, cmd)

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		entity, err := whom.entity(cmd)
		if err != nil {
			return err
		}
		quotas, err := s.listQuotas(ctx, entity, false)
		if err != nil {
			return err
		}
		return a.printQuotas(quotas)
	})
}

func (a *app) quotaSet() *cobra.Command {
	var whom quotaFlags
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Set a quota",
		Args:  argCount(0, 0),
		Long:  "Set a quota for a user, a client ID or both. It holds on each broker. A rate that is left out stays as it is.",
		Example: `  klamm quota set --principal shop --produce 10MiB --consume 20MiB
  klamm quota set --default-client-id --produce 1MiB
  klamm quota set --principal shop --consume off`,
	}

	whom.addFlags(a, cmd)
	rates := []struct{ flag, key string }{{"produce", producerByteRate}, {"consume", consumerByteRate}}
	for _, rate := range rates {
		cmd.Flags().String(rate.flag, "", "the `BYTES` a second to "+rate.flag+", such as 10MiB; or off, which removes this rate")
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		entity, err := whom.requiredEntity(cmd)
		if err != nil {
			return err
		}
		var ops []kadm.AlterClientQuotaOp
		for _, rate := range rates {
			if flag := cmd.Flag(rate.flag); flag.Changed {
				bytes, err := balancing.ParseRate(flag.Value.String())
				if err != nil {
					return fmt.Errorf("--%s %w", rate.flag, err)
				}
				ops = append(ops, kadm.AlterClientQuotaOp{Key: rate.key, Value: float64(bytes), Remove: bytes == 0})
			}
		}
		if len(ops) == 0 {
			return usageError(cmd, errors.New("say what to limit, with --produce or --consume"))
		}

		if err := s.alterQuota(ctx, entity, ops); err != nil {
			return err
		}
		quotas, err := s.listQuotas(ctx, entity, true)
		if err != nil {
			return fmt.Errorf("the quota was set, but cannot be shown: %w", err)
		}
		return a.printQuotas(quotas)
	})
}

func (a *app) quotaDelete() *cobra.Command {
	var whom quotaFlags
	cmd := &cobra.Command{
		Use:     "delete",
		Short:   "Delete a quota",
		Aliases: []string{"rm"},
		Args:    argCount(0, 0),
		Long:    "Delete the one quota that is for exactly this user, client ID or pair, and show what it was.",
		Example: "  klamm quota delete --principal shop\n  klamm quota delete --principal shop --client-id importer",
	}

	whom.addFlags(a, cmd)

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		entity, err := whom.requiredEntity(cmd)
		if err != nil {
			return err
		}
		quotas, err := s.listQuotas(ctx, entity, true)
		if err != nil {
			return err
		}
		if len(quotas) == 0 {
			return fmt.Errorf("there is no quota for %s; klamm quota list shows those that exist", entity)
		}

		removals := []kadm.AlterClientQuotaOp{{Key: producerByteRate, Remove: true}, {Key: consumerByteRate, Remove: true}}
		if err := s.alterQuota(ctx, entity, removals); err != nil {
			return err
		}
		a.remark("Deleted this quota:")
		return a.printQuotas(quotas)
	})
}
