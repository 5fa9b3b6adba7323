package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/internal/textfile"
)

// schemaFlags describe a schema that is read from a file.
type schemaFlags struct {
	format     string
	references []string
	normalize  bool
}

func (f *schemaFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.format, "type", "", "the `TYPE`: avro, protobuf or json (default: by the file's name, .avsc, .proto or .json)")
	cmd.Flags().StringArrayVar(&f.references, "reference", nil, "a schema that this one uses, as `NAME=SUBJECT[:VERSION]`; repeatable")
	cmd.Flags().BoolVar(&f.normalize, "normalize", false, "ignore the order of what has none, such as Protobuf's fields")
	completeFlag(cmd, "type", "avro", "protobuf", "json")
}

// readSchema reads the schema in a file, or for "-" on standard input.
func (a *app) readSchema(f schemaFlags, subject, path string) (s subjects.Schema, err error) {
	input := a.In
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return s, err
		}
		defer file.Close()
		input = file
	}
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(input), schema.MaxBytes+1))
	if err != nil {
		return s, err
	}
	if len(text) > schema.MaxBytes || strings.TrimSpace(string(text)) == "" {
		return s, fmt.Errorf("%s must hold a schema of up to %s", path, byteSize(schema.MaxBytes))
	}

	format, err := f.formatOf(path, string(text))
	s = subjects.Schema{Subject: subject, Format: string(format), Text: string(text)}
	for _, typed := range f.references {
		ref, refErr := parseReference(typed)
		s.References, err = append(s.References, ref), errors.Join(err, refErr)
	}
	return s, err
}

func (f schemaFlags) formatOf(path, text string) (schema.Format, error) {
	switch extension := normalize(filepath.Ext(path)); {
	case f.format != "":
		return schema.ParseFormat(normalize(f.format))
	case extension == ".avsc" || extension == ".avro":
		return schema.Avro, nil
	case extension == ".proto":
		return schema.Protobuf, nil
	case extension == ".json" && strings.Contains(text, `"record"`) && strings.Contains(text, `"fields"`):
		return "", fmt.Errorf("%s may be Avro or JSON Schema: add --type avro or --type json", path)
	case extension == ".json":
		return schema.JSON, nil
	}
	return "", errors.New("say what the schema is, with --type avro, protobuf or json")
}

// parseReference takes the last "=" for the end of the name, which may be a URL. A subject's context has colons of its own.
func parseReference(typed string) (subjects.Reference, error) {
	equals := strings.LastIndex(typed, "=")
	if equals < 1 || equals == len(typed)-1 {
		return subjects.Reference{}, fmt.Errorf("--reference %q: want NAME=SUBJECT[:VERSION], such as money.proto=money:1", typed)
	}
	ref := subjects.Reference{Name: typed[:equals], Subject: typed[equals+1:], Version: subjects.Latest}
	if colon := strings.LastIndex(ref.Subject, ":"); colon > 0 {
		if number, err := versionArg([]string{ref.Subject[colon+1:]}, 0); err == nil {
			ref.Subject, ref.Version = ref.Subject[:colon], number
		}
	}
	return ref, nil
}

func (a *app) schemaCheck() *cobra.Command {
	var flags schemaFlags
	cmd := &cobra.Command{
		Use:     "check SUBJECT FILE",
		Short:   "Tell whether a schema is compatible with a subject, and fail if not",
		Example: "  klamm schema check orders-value order.avsc",
		Args:    argCount(2, 2),
	}
	flags.addFlags(cmd)
	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) error {
		s, err := a.readSchema(flags, args[0], args[1])
		if err != nil {
			return err
		}
		reasons, err := registry.Check(ctx, s, flags.normalize)
		if err != nil {
			return err
		}

		result := map[string]any{"subject": s.Subject, "compatible": len(reasons) == 0, "reasons": orEmpty(reasons)}
		if len(reasons) == 0 {
			return a.print(result, sentenceTable("The schema is compatible with %s.", s.Subject))
		}
		refusal := fmt.Errorf("the schema is not compatible with %s:\n  %s", s.Subject, strings.Join(reasons, "\n  "))
		return errors.Join(a.print(result), refusal)
	})
}

func (a *app) schemaRegister() *cobra.Command {
	var (
		flags       schemaFlags
		id, version int32
	)
	cmd := &cobra.Command{
		Use:     "register SUBJECT FILE",
		Aliases: []string{"create"},
		Short:   "Add a schema to a subject, unless it is there already",
		Long:    `Add a schema to a subject, unless it is there already. The file "-" is standard input.`,
		Example: "  klamm schema register orders-value order.avsc\n" +
			"  klamm schema register orders-value order.proto --reference money.proto=money:1",
		Args: argCount(2, 2),
	}
	flags.addFlags(cmd)
	cmd.Flags().Int32Var(&id, "id", 0, "in IMPORT mode, the `ID` that the schema has had elsewhere")
	cmd.Flags().Int32Var(&version, "version", 0, "in IMPORT mode, the `VERSION` that it has had")

	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) error {
		if err := checkPositive(cmd, "id", "version"); err != nil {
			return err
		}
		s, err := a.readSchema(flags, args[0], args[1])
		if err != nil {
			return err
		}
		s.ID, s.Version = id, version
		s, err = registry.Register(ctx, s, flags.normalize)
		if err != nil {
			return err
		}
		if s.Version == 0 { // Older registries reply with the ID alone.
			return a.print(s, sentenceTable("The schema is in %s, with ID %d.", s.Subject, s.ID))
		}
		return a.print(s, sentenceTable("The schema is version %d of %s, with ID %d.", s.Version, s.Subject, s.ID))
	})
}

func (a *app) schemaDelete() *cobra.Command {
	var (
		confirm   confirmFlags
		permanent bool
	)
	cmd := &cobra.Command{
		Use:     "delete SUBJECT [VERSION]",
		Aliases: []string{"rm"},
		Short:   "Delete a subject or one of its versions",
		Long: `Delete a subject or one of its versions. Consumers can still read its records, until a second
delete with --permanent removes the schemas for good.`,
		Example: "  klamm schema delete orders-value 1\n  klamm schema delete orders-value --permanent",
		Args:    argCount(1, 2),
	}
	cmd.Flags().BoolVar(&permanent, "permanent", false, "remove for good what is soft-deleted")
	confirm.addFlags(cmd)

	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) error {
		versions, err := versionsToDelete(ctx, registry, args, permanent)
		if err != nil {
			return err
		}
		consequence := "Consumers can still read records that use them."
		if permanent {
			consequence = "Records that use them cannot be read any more, unless another subject has the same schema."
		}
		a.remark("This deletes the versions %s of %s. %s", formatCell(versions), args[0], consequence)
		if ok, err := a.confirm(confirm); !ok {
			return err
		}

		if len(args) == 1 {
			versions, err = registry.DeleteSubject(ctx, args[0], permanent)
		} else {
			err = registry.DeleteVersion(ctx, args[0], versions[0], permanent)
		}
		if subjects.HasCode(err, subjects.SubjectNotSoftDeleted, subjects.VersionNotSoftDeleted) {
			return fmt.Errorf("%w\nRun the command without --permanent first", err)
		}
		if err != nil {
			return err
		}
		result := map[string]any{"subject": args[0], "versions": versions, "permanent": permanent}
		return a.print(result, sentenceTable("Deleted %s of %s.", plural(len(versions), "version"), args[0]))
	})
}

// versionsToDelete turns "latest" into a number, so that what is deleted is what the user has agreed to.
func versionsToDelete(ctx context.Context, registry *subjects.Client, args []string, permanent bool) ([]int32, error) {
	if len(args) == 1 {
		return registry.Versions(ctx, args[0], permanent)
	}
	number, err := versionArg(args, 1)
	if err != nil {
		return nil, err
	}
	found, err := registry.Version(ctx, args[0], number)
	return []int32{found.Version}, err
}

// inherit is the value of --set that takes a subject's own level or mode away.
const inherit = "inherit"

// settingCommand completes a command that shows a setting of a subject or of the registry, after changing it if --set is given.
func (a *app) settingCommand(
	cmd *cobra.Command, choices []string,
	get func(*subjects.Client, context.Context, string) (string, error), set func(*subjects.Client, context.Context, string, string) error,
) *cobra.Command {
	var value string
	cmd.Args = argCount(0, 1)
	cmd.Flags().StringVar(&value, "set", "", "the new `VALUE`: "+strings.Join(choices, ", ")+" or "+inherit)
	completeFlag(cmd, "set", append(choices, inherit)...)

	return a.registryCommand(cmd, func(ctx context.Context, registry *subjects.Client, args []string) (err error) {
		subject := append(args, "")[0]
		switch {
		case len(args) == 1 && subject == "" || cmd.Flags().Changed("set") && value == "":
			err = errors.New("the subject or --set is empty; give it a value, or leave it out")
		case normalize(value) == inherit:
			err = set(registry, ctx, subject, "")
		case value != "":
			err = set(registry, ctx, subject, strings.ToUpper(strings.ReplaceAll(normalize(value), "-", "_")))
		}
		if err != nil {
			return err
		}
		inForce, err := get(registry, ctx, subject)
		if err != nil {
			return err
		}
		return a.print(map[string]string{"subject": subject, cmd.Name(): inForce}, newTable(inForce))
	})
}

func (a *app) schemaLevel() *cobra.Command {
	return a.settingCommand(&cobra.Command{
		Use:     "level [SUBJECT]",
		Aliases: []string{"compatibility"},
		Short:   "Show or set the compatibility level of a subject, or of the registry",
		Example: "  klamm schema level orders-value --set FULL\n  klamm schema level",
	}, subjects.Levels(), (*subjects.Client).Level, (*subjects.Client).SetLevel)
}

func (a *app) schemaMode() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "mode [SUBJECT]",
		Short:   "Show or set the mode of a subject, or of the registry",
		Example: "  klamm schema mode orders-value --set READONLY\n  klamm schema mode --set IMPORT",
	}
	force := cmd.Flags().Bool("force", false, "allow IMPORT although there are schemas already")
	set := func(registry *subjects.Client, ctx context.Context, subject, mode string) error {
		err := registry.SetMode(ctx, subject, mode, *force)
		if mode == "IMPORT" && !*force && subjects.HasCode(err, subjects.NotPermitted) {
			return fmt.Errorf("%w\nWith this command, that is --force", err)
		}
		return err
	}
	return a.settingCommand(cmd, []string{"READWRITE", "READONLY", "IMPORT"}, (*subjects.Client).Mode, set)
}
