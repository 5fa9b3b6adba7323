package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/config"
)

func (a *app) schemaAdopt() *cobra.Command {
	var confirm confirmFlags
	cmd := &cobra.Command{
		Use:   "adopt",
		Short: "Take over the topic _schemas from another registry, with its IDs",
		Long: `Take over the topic _schemas from another registry, with its IDs. Stop that registry first:
afterwards only Klamm can write to the topic.`,
		Example: "  klamm schema adopt --dry-run\n  klamm schema adopt --yes",
		Args:    argCount(0, 0),
	}
	confirm.addFlags(cmd)
	a.addRegistryFlag(cmd) // It is accepted, so that one set of flags serves every schema command.
	_ = cmd.Flags().MarkHidden("registry")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		found, err := s.surveySchemas(ctx)
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("%s in %s, with IDs up to %d",
			plural(found.Versions, "version"), plural(found.Subjects, "subject"), found.HighestID)
		if found.Unreadable > 0 {
			s.remark("klamm: the registry will pass over %s that no registry has written", plural(found.Unreadable, "record"))
		}
		s.remark("%s holds %s. Klamm's registry will serve them, and no other will be able to write there.", config.SchemasTopic, summary)
		if ok, err := s.confirm(confirm); !ok {
			return err
		}

		if err := s.markSchemaStore(ctx); err != nil {
			return err
		}
		return s.print(found, sentenceTable("Adopted %s.", summary))
	})
}

func (s *session) markSchemaStore(ctx context.Context) error {
	var changes []kadm.AlterConfig
	for name, value := range config.SchemaStoreSettings() {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	results, err := s.admin.AlterTopicConfigs(ctx, changes, config.SchemasTopic)
	for _, result := range results {
		err = resourceError("topic", result.Name, result.Err, result.ErrMessage)
	}
	return err
}

// schemaSurvey is what the topic holds. It counts soft-deleted versions too.
type schemaSurvey struct {
	Subjects   int   `json:"subjects"`
	Versions   int   `json:"versions"`
	HighestID  int32 `json:"highest_id"`
	Unreadable int   `json:"unreadable_records"`

	versions     map[schemaKey]bool
	associations map[string]bool
}

type schemaKey struct {
	Type    string `json:"keytype"`
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// surveySchemas reads the whole topic, and refuses one that the registry would not serve as the old one did.
func (s *session) surveySchemas(ctx context.Context) (*schemaSurvey, error) {
	start, end, err := s.schemasBounds(ctx)
	if err != nil {
		return nil, err
	}
	consumer, err := s.newClient(kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{config.SchemasTopic: {0: kgo.NewOffset().At(start)}}))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()

	survey := &schemaSurvey{versions: map[schemaKey]bool{}, associations: map[string]bool{}}
	for next := start; next < end; {
		pollCtx, cancel := s.withTimeout(ctx)
		fetches := consumer.PollFetches(pollCtx)
		cancel()
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read %s at offset %d: %w", config.SchemasTopic, next, err)
		}
		for r := range fetches.RecordsAll() {
			survey.add(r)
			next = r.Offset + 1
		}
	}
	return survey, survey.finish()
}

func (s *session) schemasBounds(ctx context.Context) (start, end int64, err error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	var bounds [2]int64
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){s.admin.ListStartOffsets, s.admin.ListEndOffsets} {
		offsets, err := list(ctx, config.SchemasTopic)
		if err == nil {
			err = resourceError("topic", config.SchemasTopic, offsets.Error(), "")
		}
		if err != nil {
			return 0, 0, err
		}
		if n := len(offsets[config.SchemasTopic]); n != 1 {
			return 0, 0, fmt.Errorf("%s has %d partitions, and a registry's topic has one", config.SchemasTopic, n)
		}
		bounds[i] = offsets[config.SchemasTopic][0].Offset
	}
	return bounds[0], bounds[1], nil
}

func (s *schemaSurvey) add(r *kgo.Record) {
	var (
		key   schemaKey
		value struct{ ID int32 }
	)
	switch {
	case r.Attrs.IsControl():
	case json.Unmarshal(r.Key, &key) != nil || key.Type == "" || r.Value != nil && !json.Valid(r.Value):
		s.Unreadable++
	case key.Type == "ASSOC":
		s.associations[string(r.Key)] = r.Value != nil
	case key.Type != "SCHEMA":
	case r.Value == nil:
		delete(s.versions, key)
	case json.Unmarshal(r.Value, &value) != nil:
		s.Unreadable++
	default:
		s.versions[key], s.HighestID = true, max(s.HighestID, value.ID)
	}
}

func (s *schemaSurvey) finish() error {
	for key, exists := range s.associations {
		if exists {
			return fmt.Errorf("%s has associations, by which serializers would pick other subjects than they do with Klamm; "+
				"delete them in the old registry first. One is %.300s", config.SchemasTopic, key)
		}
	}
	names := map[string]bool{}
	for key := range s.versions {
		names[key.Subject] = true
	}
	s.Subjects, s.Versions = len(names), len(s.versions)
	return nil
}
