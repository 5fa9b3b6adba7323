package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

func (a *app) schemaCommand() *cobra.Command {
	return commandGroup("schema", "Manage the subjects of the schema registry",
		a.schemaList(), a.schemaShow(), a.schemaDiff(), a.schemaCheck(), a.schemaRegister(), a.schemaDelete(),
		a.schemaLevel(), a.schemaMode(), a.schemaAdopt())
}

// versionArg reads the version at a place among the arguments, and returns subjects.Latest if there is none.
func versionArg(args []string, i int) (int32, error) {
	if i >= len(args) || normalize(args[i]) == "latest" {
		return subjects.Latest, nil
	}
	number, err := strconv.ParseInt(normalize(args[i]), 10, 32)
	if err != nil || number < 1 {
		return 0, fmt.Errorf("%q is not a version: want a number from 1 up, or latest", args[i])
	}
	return int32(number), nil
}

func formatOf(s subjects.Schema) string { return cmp.Or(s.Format, string(schema.Avro)) }

func (a *app) schemaList() *cobra.Command {
	var deleted bool
	cmd := &cobra.Command{
		Use:     "list [SUBJECT]",
		Aliases: []string{"ls", "versions"},
		Short:   "List the subjects with their latest versions, or all versions of one",
		Example: "  klamm schema list\n  klamm schema list orders-value --deleted",
		Args:    argCount(0, 1),
	}
	cmd.Flags().BoolVar(&deleted, "deleted", false, "include what is soft-deleted")

	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) (err error) {
		var versions []subjects.Schema
		if len(args) == 0 {
			versions, err = registry.LatestOfEach(ctx, deleted)
		} else {
			versions, err = allVersions(ctx, registry, args[0], deleted)
		}
		if err != nil {
			return err
		}

		t := newTable("SUBJECT", "VERSION", "ID", "TYPE", "REGISTERED", "STATE")
		for _, v := range versions {
			registered, state := "", "active"
			if v.CreatedMs > 0 {
				registered = time.UnixMilli(v.CreatedMs).UTC().Format(time.RFC3339)
			}
			if v.Deleted {
				state = "deleted"
			}
			t.add(v.Subject, v.Version, v.ID, formatOf(v), registered, state)
		}
		return a.print(orEmpty(versions), t)
	})
}

func allVersions(ctx context.Context, registry *subjects.Client, subject string, deleted bool) ([]subjects.Schema, error) {
	numbers, err := registry.Versions(ctx, subject, deleted)
	versions := make([]subjects.Schema, len(numbers))
	for i := 0; i < len(numbers) && err == nil; i++ {
		versions[i], err = registry.Version(ctx, subject, numbers[i])
	}
	return versions, err
}

func (a *app) schemaShow() *cobra.Command {
	var id int32
	cmd := &cobra.Command{
		Use:     "show SUBJECT [VERSION]",
		Aliases: []string{"describe", "get"},
		Short:   "Print a schema",
		Long: "Print a schema: the latest version of a subject, a given one, or the one with an ID.\n" +
			"All else about it goes to standard error.",
		Example: "  klamm schema show orders-value\n  klamm schema show orders-value 2 > order.avsc\n  klamm schema show --id 7",
		Args:    argCount(0, 2),
	}
	cmd.Flags().Int32Var(&id, "id", 0, "show the schema with this `ID`; a subject then only picks the context")

	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) error {
		number, err := versionArg(args, 1)
		var found subjects.Schema
		switch byID := cmd.Flags().Changed("id"); {
		case err != nil:
		case byID && len(args) < 2:
			found, err = registry.ByID(ctx, id, append(args, "")[0])
		case !byID && len(args) > 0:
			found, err = registry.Version(ctx, args[0], number)
		default:
			err = usageError(cmd, errors.New("give either a subject, perhaps with a version, or --id"))
		}
		if err != nil {
			return err
		}
		if a.json {
			return a.print(found)
		}
		a.remarkOnSchema(found)
		_, err = io.WriteString(a.Out, a.forStdout(subjects.Pretty(found.Text), layoutControls))
		return err
	})
}

func (a *app) remarkOnSchema(s subjects.Schema) {
	heading := fmt.Sprintf("ID %d, %s", s.ID, formatOf(s))
	if s.Subject != "" {
		heading = fmt.Sprintf("%s version %d: %s", s.Subject, s.Version, heading)
	}
	if s.Deleted {
		heading += ", soft-deleted"
	}
	a.remark("%s", heading)
	for _, ref := range s.References {
		a.remark("refers to %s: %s version %d", ref.Name, ref.Subject, ref.Version)
	}
}

func (a *app) schemaDiff() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "diff SUBJECT [FROM [TO]]",
		Aliases: []string{"compare"},
		Short:   "Show how two versions of a subject differ",
		Long:    "Show how two versions of a subject differ. TO is the latest, and FROM the one before it, unless they are given.",
		Example: "  klamm schema diff orders-value\n  klamm schema diff orders-value 1 3",
		Args:    argCount(1, 3),
	}
	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) error {
		old, next, err := versionsToCompare(ctx, registry, args)
		if err != nil {
			return err
		}
		name := func(s subjects.Schema) string { return fmt.Sprintf("%s version %d", s.Subject, s.Version) }
		differences := subjects.Diff(name(old), old, name(next), next)
		if a.json {
			return a.print(map[string]any{"from": old, "to": next, "diff": differences})
		}
		if differences == "" {
			a.remark("Versions %d and %d are the same.", old.Version, next.Version)
		}
		_, err = io.WriteString(a.Out, a.forStdout(differences, layoutControls))
		return err
	})
}

func versionsToCompare(ctx context.Context, registry *subjects.Client, args []string) (old, next subjects.Schema, err error) {
	from, fromErr := versionArg(args, 1)
	to, toErr := versionArg(args, 2)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return old, next, err
	}
	if len(args) == 1 {
		numbers, err := registry.Versions(ctx, args[0], false)
		if err != nil {
			return old, next, err
		}
		if len(numbers) < 2 {
			return old, next, fmt.Errorf("subject %q has only one version", args[0])
		}
		from, to = numbers[len(numbers)-2], numbers[len(numbers)-1]
	}

	old, err = registry.Version(ctx, args[0], from)
	if err == nil {
		next, err = registry.Version(ctx, args[0], to)
	}
	return old, next, err
}
