package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/internal/admin/manage"
)

func (a *app) quotaCommand() *cobra.Command {
	return commandGroup("quota", "Limit what users, client IDs and addresses may use", a.quotaSet(), a.quotaList(), a.quotaDelete())
}

// quotaFlags say whom a quota is for. A user is named by --principal, as in klamm acl, since --user is the one who logs in.
type quotaFlags struct{ manage.Quota }

func (f *quotaFlags) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Principal, "principal", "", "for a user's `NAME`, or a certificate's subject")
	flags.BoolVar(&f.DefaultPrincipal, "default-principal", false, "for each user who has no quota by name")
	flags.StringVar(&f.ClientID, "client-id", "", "for the client `ID`")
	flags.BoolVar(&f.DefaultClientID, "default-client-id", false, "for each client ID that has no quota by name")
	flags.StringVar(&f.IP, "ip", "", "for the IP `ADDRESS`")
	flags.BoolVar(&f.DefaultIP, "default-ip", false, "for each address that has no quota by name")
	cmd.MarkFlagsMutuallyExclusive("principal", "default-principal", "ip", "default-ip")
	cmd.MarkFlagsMutuallyExclusive("client-id", "default-client-id", "ip", "default-ip")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("principal", a.completeFromCluster(userNames)))
}

// entity is empty if no flag was given. In it, a nil name stands for the default.
func (f *quotaFlags) entity(cmd *cobra.Command) (entity kadm.ClientQuotaEntity, err error) {
	user := strings.TrimPrefix(manage.Principal(f.Principal), "User:")
	for flag, name := range map[string]string{"principal": user, "client-id": f.ClientID, "ip": f.IP} {
		if cmd.Flags().Changed(flag) && name == "" {
			return nil, fmt.Errorf("--%s is empty; give it a value, or leave it out", flag)
		}
		// In an ACL this is everyone, but a quota would take it for a name and so limit nobody.
		if name == "*" && cmd.Name() == "set" {
			return nil, fmt.Errorf("a quota has no wildcard; use --default-%s", flag)
		}
	}

	whom := f.Quota
	whom.Principal = user
	return whom.Entity(), nil
}

func (f *quotaFlags) requiredEntity(cmd *cobra.Command) (kadm.ClientQuotaEntity, error) {
	entity, err := f.entity(cmd)
	if err == nil && len(entity) == 0 {
		err = usageError(cmd, errors.New("say for whom, with --principal, --client-id, --ip or one of the --default flags"))
	}
	return entity, err
}

// printQuotas leaves out the columns after the byte rates if no row has them.
func (a *app) printQuotas(quotas []manage.Quota) error {
	columns := []any{"PRINCIPAL", "CLIENT-ID", "PRODUCE", "CONSUME", "REQUEST-TIME", "MUTATIONS", "IP", "CONNECTIONS"}
	if !slices.ContainsFunc(quotas, func(q manage.Quota) bool { return cmp.Or(q.RequestTime, q.Mutations, q.Connections) != nil }) {
		columns = columns[:4]
	}
	bytes := func(rate *int64) string {
		if rate == nil {
			return ""
		}
		return byteSize(*rate) + "/s"
	}

	rows := newTable(columns...)
	for _, q := range quotas {
		principal, clientID, ip := q.Names()
		cells := []any{
			principal, clientID, bytes(q.Produce), bytes(q.Consume), manage.FormatQuotaNumber(q.RequestTime, "%"),
			manage.FormatQuotaNumber(q.Mutations, "/s"), ip, manage.FormatQuotaNumber(q.Connections, "/s"),
		}
		rows.add(cells[:len(columns)]...)
	}
	return a.print(quotas, rows)
}

func (s *session) alterQuota(ctx context.Context, entity kadm.ClientQuotaEntity, ops []kadm.AlterClientQuotaOp) error {
	if err := manage.AlterQuota(ctx, s.admin, entity, ops); err != nil {
		return err
	}
	s.awaitMetadata(ctx)
	return nil
}

// rateFlag is a flag of klamm quota set. One without a unit takes a size.
type rateFlag struct{ name, key, unit, help string }

func rateFlags() []rateFlag {
	return []rateFlag{
		{"produce", manage.ProducerByteRate, "", "the `BYTES` a second to produce, such as 10MiB"},
		{"consume", manage.ConsumerByteRate, "", "the `BYTES` a second to consume"},
		{"request-percentage", manage.RequestPercentage, "%", "the `PERCENT` of one core's time that requests may take"},
		{"controller-mutation-rate", manage.ControllerMutationRate, "/s", "the `PARTITIONS` a second to create or delete, in the cluster"},
		{"connection-creation-rate", manage.ConnectionCreationRate, "/s", "the `CONNECTIONS` a second that an address may open"},
	}
}

// parse returns 0 for off.
func (f rateFlag) parse(typed string) (float64, error) {
	if f.unit != "" {
		return manage.ParseQuotaNumber(typed, f.unit)
	}
	bytes, err := balancing.ParseRate(typed)
	return float64(bytes), err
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
		quotas, err := manage.ListQuotas(ctx, s.admin, entity, false)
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
		Long:  "Set a quota for a user, a client ID or both, or for an address. A rate left out stays as it is; off removes it.",
		Example: `  klamm quota set --principal shop --produce 10MiB --consume 20MiB
  klamm quota set --default-client-id --produce 1MiB
  klamm quota set --default-principal --request-percentage 50 --controller-mutation-rate 10
  klamm quota set --default-ip --connection-creation-rate 20
  klamm quota set --principal shop --consume off`,
	}

	whom.addFlags(a, cmd)
	for _, rate := range rateFlags() {
		cmd.Flags().String(rate.name, "", rate.help)
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		entity, err := whom.requiredEntity(cmd)
		if err != nil {
			return err
		}
		var ops []kadm.AlterClientQuotaOp
		for _, rate := range rateFlags() {
			if flag := cmd.Flag(rate.name); flag.Changed {
				value, err := rate.parse(flag.Value.String())
				if err != nil {
					return fmt.Errorf("--%s %w", rate.name, err)
				}
				ops = append(ops, kadm.AlterClientQuotaOp{Key: rate.key, Value: value, Remove: value == 0})
			}
		}
		if len(ops) == 0 {
			return usageError(cmd, errors.New("say what to limit, with a flag such as --produce or --consume"))
		}

		if err := s.alterQuota(ctx, entity, ops); err != nil {
			return err
		}
		quotas, err := manage.ListQuotas(ctx, s.admin, entity, true)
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
		Long:    "Delete the one quota that is for exactly this user, client ID, pair or address, and show what it was.",
		Example: "  klamm quota delete --principal shop\n  klamm quota delete --principal shop --client-id importer",
	}

	whom.addFlags(a, cmd)

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		entity, err := whom.requiredEntity(cmd)
		if err != nil {
			return err
		}
		quotas, err := manage.ListQuotas(ctx, s.admin, entity, true)
		if err != nil {
			return err
		}
		if len(quotas) == 0 {
			return fmt.Errorf("there is no quota for %s; klamm quota list shows those that exist", entity)
		}

		if err := s.alterQuota(ctx, entity, manage.QuotaRemovals()); err != nil {
			return err
		}
		a.remark("Deleted this quota:")
		return a.printQuotas(quotas)
	})
}
