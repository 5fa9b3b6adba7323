package console

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
)

// maxSettings bounds the lines of a form's settings. No topic has nearly as many.
const maxSettings = 200

func topicActions() []route {
	return []route{
		{path: "topic-settings", title: "Settings", under: "topics", page: (*pageRequest).topicSettingsPage},
		{path: "create-topic", under: "topics", form: (*pageRequest).createTopicForm, plan: (*pageRequest).createTopic},
		{path: "alter-topic", under: "topics", form: (*pageRequest).alterTopicForm, plan: (*pageRequest).alterTopic},
		{path: "delete-topic", under: "topics", plan: (*pageRequest).deleteTopic},
		{path: "produce", under: "topics", form: (*pageRequest).produceForm, plan: (*pageRequest).produce},
	}
}

type settingsPage struct {
	Name     string
	Settings *table[settingRow]
}

// settingRow is a topic's setting in effect. Source is "topic", "broker" or "default".
type settingRow struct{ Name, Value, Source string }

// topicSettingsPage lists every setting of a topic, with those that the topic sets itself first.
func (r *pageRequest) topicSettingsPage() (any, error) {
	topic, err := r.findTopic(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	r.title = "Settings of " + topic.Name
	described, err := kadm.FirstE(r.admin().DescribeTopicConfigs(r.Context(), topic.Name))
	if err := cmp.Or(err, manage.Refusal(described.Err, described.ErrMessage)); err != nil {
		return nil, err
	}

	var rows []settingRow
	for _, config := range described.Configs {
		row := settingRow{Name: config.Key, Value: config.MaybeValue(), Source: "broker"}
		switch config.Source {
		case kmsg.ConfigSourceDynamicTopicConfig:
			row.Source = "topic"
		case kmsg.ConfigSourceDefaultConfig:
			row.Source = "default"
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b settingRow) int { return cmp.Compare(a.Name, b.Name) })
	settings, err := newTable(r, rows, tableSpec[settingRow]{
		noun: "settings", order: "set_by",
		columns: []column[settingRow]{
			sortedColumn("Name", func(s settingRow) string { return s.Name }),
			sortedColumn("Value", func(s settingRow) string { return s.Value }),
			sortedColumn("Set by", func(s settingRow) int { return slices.Index([]string{"topic", "broker", "default"}, s.Source) }),
		},
		search: func(s settingRow) string { return s.Name },
	})
	return settingsPage{Name: topic.Name, Settings: settings}, err
}

func (r *pageRequest) createTopicForm() (*form, error) {
	return &form{Title: "Create a topic", Submit: "Create", Back: "topics", Fields: []formField{
		{Name: "name", Label: "Name", Required: true, Help: "Letters, digits, dots, dashes and underscores."},
		{Name: "partitions", Label: "Partitions", Kind: "number", Help: "Leave it empty for the broker's num.partitions."},
		{Name: "replicas", Label: "Replicas", Kind: "number", Help: "Leave it empty for 3, or fewer in a smaller cluster."},
		{Name: "settings", Label: "Settings", Kind: "textarea", Placeholder: "cleanup.policy=compact", Help: "One KEY=VALUE on each line."},
	}}, nil
}

func (r *pageRequest) createTopic() (*change, error) {
	name := r.text("name")
	partitions, partitionsErr := r.countField("partitions", math.MaxInt32)
	replicas, replicasErr := r.countField("replicas", math.MaxInt16)
	settings, settingsErr := r.settingsField("settings")
	if err := cmp.Or(partitionsErr, replicasErr, settingsErr); err != nil {
		return nil, err
	}

	planned := &change{Next: linkTo("topic", "name", name)}
	planned.apply = func() error {
		// The protocol asks for a default with -1.
		all, err := r.admin().CreateTopics(r.Context(), int32(cmp.Or(partitions, -1)), int16(cmp.Or(replicas, -1)), settings, name)
		created := all[name]
		planned.done = fmt.Sprintf("Created topic %s with %s and %s.",
			name, plural(created.NumPartitions, "partition"), plural(created.ReplicationFactor, "replica"))
		return blameTopicField(cmp.Or(err, manage.Refusal(created.Err, created.ErrMessage)))
	}
	return planned, nil
}

// blameTopicField puts a broker's refusal beside the field that it is about, if its code tells.
func blameTopicField(err error) error {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.InvalidTopicException, kerr.TopicAlreadyExists:
		return fieldError{"name", explain(err)}
	case kerr.InvalidPartitions:
		return fieldError{"partitions", explain(err)}
	case kerr.InvalidReplicationFactor:
		return fieldError{"replicas", explain(err)}
	case kerr.InvalidConfig:
		return fieldError{"settings", explain(err)}
	}
	return err
}

// countField reads a number from 1 to limit. It returns 0 for a field that is left empty.
func (r *pageRequest) countField(name string, limit int) (int, error) {
	if r.text(name) == "" {
		return 0, nil
	}
	count, err := strconv.Atoi(r.text(name))
	if err != nil || count < 1 || count > limit {
		return 0, badField(name, "The number of %s must be from 1 to %s.", name, formatCount(limit))
	}
	return count, nil
}

// settingsField reads lines of KEY=VALUE. The values are pointers, as kadm takes them, and none is nil.
func (r *pageRequest) settingsField(name string) (map[string]*string, error) {
	settings := map[string]*string{}
	for line := range strings.Lines(r.FormValue(name)) {
		line = strings.TrimSpace(line)
		key, value, isPair := strings.Cut(line, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		switch {
		case line == "":
			continue
		case !isPair || key == "":
			return nil, badField(name, "The line %q is not KEY=VALUE, such as retention.ms=3600000.", line)
		case settings[key] != nil:
			return nil, badField(name, "%s is given twice.", key)
		case len(settings) == maxSettings:
			return nil, badField(name, "There are more than %d settings.", maxSettings)
		}
		settings[key] = new(strings.TrimSpace(value))
	}
	return settings, nil
}

// alterTopicForm remembers in hidden fields what it has shown. Only what the user edits is then changed, and not what somebody else has
// changed meanwhile.
func (r *pageRequest) alterTopicForm() (*form, error) {
	topic, err := r.findTopic(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	var settings strings.Builder
	if r.may(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeTopic, topic.Name) {
		for _, key := range slices.Sorted(maps.Keys(topic.Configs)) {
			fmt.Fprintf(&settings, "%s=%s\n", key, strings.NewReplacer("\r", " ", "\n", " ").Replace(topic.Configs[key]))
		}
	}
	partitions := strconv.Itoa(len(topic.Partitions))

	return &form{Title: "Edit topic " + topic.Name, Submit: "Review", Back: linkTo("topic", "name", topic.Name), Fields: []formField{
		{Name: "partitions", Label: "Partitions", Kind: "number", Value: partitions, Help: "Their number can only grow."},
		{
			Name: "settings", Label: "Settings", Kind: "textarea", Value: settings.String(), Placeholder: "retention.ms=86400000",
			Help: "One KEY=VALUE on each line. Remove a line to return that setting to its default.",
		},
		{Name: "shown-partitions", Kind: "hidden", Value: partitions},
		{Name: "shown-settings", Kind: "hidden", Value: settings.String()},
	}}, nil
}

// alterTopic always asks, since partitions cannot be taken back and a setting can delete records.
func (r *pageRequest) alterTopic() (*change, error) {
	topic, err := r.findTopic(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	partitions, partitionsErr := r.countField("partitions", math.MaxInt32)
	wanted, wantedErr := r.settingsField("settings")
	shown, shownErr := r.settingsField("shown-settings")
	if err := cmp.Or(partitionsErr, wantedErr, shownErr); err != nil {
		return nil, err
	}

	edit := manage.TopicChange{Topic: topic.Name, Configs: editedSettings(shown, wanted)}
	planned := &change{
		Question: "Change topic " + topic.Name + "?", Confirm: "Change the topic", Columns: []string{"What", "Now", "Then"},
		done: "Changed topic " + topic.Name + ".", Next: linkTo("topic", "name", topic.Name),
	}
	if partitions != 0 && partitions != len(topic.Partitions) && r.text("partitions") != r.text("shown-partitions") {
		edit.Partitions = partitions
		planned.Rows = append(planned.Rows, []string{"partitions", formatCount(len(topic.Partitions)), formatCount(partitions)})
		planned.Notes = append(planned.Notes, "More partitions change which one a key goes to, and cannot be taken back.")
	}
	for _, key := range slices.Sorted(maps.Keys(edit.Configs)) {
		planned.Rows = append(planned.Rows, []string{key, *cmp.Or(shown[key], new("default")), *cmp.Or(wanted[key], new("default"))})
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(edit.Configs)), canDeleteRecords) {
		planned.Notes = append(planned.Notes, "Records that the new retention or cleanup policy does not keep are deleted for good.")
	}
	if len(planned.Rows) == 0 {
		return nil, statusError{http.StatusBadRequest, "There is nothing to change."}
	}

	planned.apply = func() error { return blameTopicField(edit.Apply(r.Context(), r.admin())) }
	return planned, blameTopicField(edit.Validate(r.Context(), r.admin()))
}

// editedSettings returns the settings that differ, with nil for one that was removed.
func editedSettings(shown, wanted map[string]*string) map[string]*string {
	edited := maps.Clone(wanted)
	for key, old := range shown {
		switch value := wanted[key]; {
		case value == nil:
			edited[key] = nil
		case *value == *old:
			delete(edited, key)
		}
	}
	return edited
}

func canDeleteRecords(setting string) bool {
	return strings.Contains(setting, "retention") || setting == "cleanup.policy"
}

// deleteTopic pins the topic's ID, so that a topic which was created again after the question is not the one to go.
func (r *pageRequest) deleteTopic() (*change, error) {
	topic, err := r.findTopic(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	id := fmt.Sprintf("%x", topic.ID[:])
	if cmp.Or(r.PostFormValue("id"), id) != id {
		return nil, statusError{http.StatusConflict, "Topic " + topic.Name + " was deleted and created again. The new one was left alone."}
	}

	return &change{
		Question: "Delete topic " + topic.Name + "?", Confirm: "Delete the topic", Retype: topic.Name, Pinned: url.Values{"id": {id}},
		Notes: []string{fmt.Sprintf("The records in its %s and every group's offsets for it are deleted for good.",
			plural(len(topic.Partitions), "partition"))},
		apply: func() error {
			deleted, err := r.admin().DeleteTopics(r.Context(), topic.Name)
			return cmp.Or(err, manage.Refusal(deleted[topic.Name].Err, deleted[topic.Name].ErrMessage))
		},
		done: "Deleted topic " + topic.Name + ".", Next: "topics", Back: linkTo("topic", "name", topic.Name),
	}, nil
}
