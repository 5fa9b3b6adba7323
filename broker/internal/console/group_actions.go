package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/protocol"
)

func groupActions() []route {
	return []route{
		{path: "reset-offsets", under: "groups", form: (*pageRequest).resetForm, plan: (*pageRequest).resetOffsets},
		{path: "delete-group", under: "groups", plan: (*pageRequest).deleteGroup},
	}
}

func (r *pageRequest) resetForm() (*form, error) {
	name := r.FormValue("name")
	return &form{
		Title: "Reset the offsets of " + name, Submit: "Preview", Back: linkTo("group", "name", name),
		Intro: "The group must have no members when the offsets are reset. You see the new ones first.",
		Fields: []formField{
			{
				Name: "to", Label: "Go on from", Required: true, Placeholder: "start",
				Help: "start, end, an offset, -10 for ten before the end, an age such as 15m or 7d, " +
					"or a time such as 2026-03-01 12:00 (UTC).",
			},
			{Name: "topics", Label: "Topics", Help: "Names, with commas between them. Leave it empty for all that the group reads."},
			{Name: "partitions", Label: "Partitions", Help: "Numbers, with commas between them. Leave it empty for all."},
		},
	}, nil
}

// plannedOffsets has the new offsets by topic and partition.
type plannedOffsets map[string]map[int32]int64

// resetOffsets pins the offsets of its preview. A position such as "end" or "15m" would mean others by the time that it is confirmed.
func (r *pageRequest) resetOffsets() (*change, error) {
	group, err := r.findGroup(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	planned := &change{
		Question: "Reset the offsets of " + group.ID + "?", Confirm: "Reset the offsets", Next: linkTo("group", "name", group.ID),
	}
	targets := plannedOffsets{}
	if r.confirmed() {
		if json.Unmarshal([]byte(r.PostFormValue("planned")), &targets) != nil || len(targets) == 0 {
			return nil, statusError{http.StatusBadRequest, "The previewed offsets are missing. Ask for the preview again."}
		}
	} else if err := r.previewReset(group, planned, targets); err != nil {
		return nil, err
	}

	planned.apply = func() error {
		commits, count := kadm.Offsets{}, 0
		for topic, partitions := range targets {
			for partition, offset := range partitions {
				commits.AddOffset(topic, partition, offset, offsets.NoLeaderEpoch)
				count++
			}
		}
		planned.done = fmt.Sprintf("Reset %s of group %s.", plural(count, "offset"), group.ID)
		return explainMembers(offsets.Reset(r.Context(), r.admin(), group.ID, group.Type == inspect.ShareGroup, commits))
	}
	return planned, nil
}

// previewReset fills in targets, and shows them in the change beside the group's offsets.
func (r *pageRequest) previewReset(group inspect.Group, planned *change, targets plannedOffsets) error {
	to, err := offsets.ParsePosition(r.text("to"), time.Now().UTC())
	if err != nil {
		return fieldError{"to", err.Error()}
	}
	lags, totals := r.visibleLags(group)
	if totals[group.ID] == inspect.Unknown && len(lags) == 0 {
		return statusError{http.StatusServiceUnavailable, "The group's coordinator does not answer."}
	}
	topics, err := r.partitionsToReset(lags)
	if err != nil {
		return err
	}
	resolved, err := offsets.Resolve(r.Context(), r.client(), topics, to, false)
	if err != nil {
		return err
	}

	committed := make(map[protocol.TopicPartition]string)
	for _, lag := range lags {
		if lag.Committed >= 0 {
			committed[lag.TopicPartition] = formatCount(lag.Committed)
		}
	}
	inOrder := func(a, b protocol.TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	}
	var unread int64
	var remarks []string
	for _, tp := range slices.SortedFunc(maps.Keys(resolved), inOrder) {
		p := resolved[tp]
		if targets[tp.Topic] == nil {
			targets[tp.Topic] = map[int32]int64{}
		}
		targets[tp.Topic][tp.Partition] = p.Offset
		unread += p.End - p.Offset
		planned.Rows = append(planned.Rows, []string{
			fmt.Sprintf("%s-%d", tp.Topic, tp.Partition), cmp.Or(committed[tp], "none"),
			formatCount(p.Offset), formatCount(p.End - p.Offset),
		})
		if p.Remark != "" {
			remarks = append(remarks, fmt.Sprintf("In %s-%d, %s.", tp.Topic, tp.Partition, p.Remark))
		}
	}

	planned.Columns = []string{"Partition", "Now", "Then", "Lag then"}
	planned.Notes = resetNotes(group, unread, remarks)
	pinned, err := json.Marshal(targets)
	planned.Pinned = url.Values{"planned": {string(pinned)}}
	return err
}

// resetNotes takes a few lines, however many partitions there are.
func resetNotes(group inspect.Group, unread int64, remarks []string) []string {
	const maxRemarks = 3
	notes := []string{fmt.Sprintf("The group will have %s to read in these partitions.", plural(unread, "record"))}
	if group.State != "Empty" {
		notes = append(notes, "It has members now. Stop its consumers before you confirm.")
	}
	notes = append(notes, remarks[:min(len(remarks), maxRemarks)]...)
	if len(remarks) > maxRemarks {
		notes = append(notes, fmt.Sprintf("The position is also outside the log in %s.", plural(len(remarks)-maxRemarks, "more partition")))
	}
	return notes
}

// partitionsToReset returns those that the form names, or else all of the topics that the group has lags for.
func (r *pageRequest) partitionsToReset(lags []inspect.Lag) (kadm.TopicDetails, error) {
	names := r.listField("topics")
	if len(names) == 0 {
		for _, lag := range lags {
			names = append(names, lag.Topic)
		}
	}
	if len(names) == 0 {
		return nil, badField("topics", "The group has no offsets, so name the topics.")
	}

	numbers, topics := r.listField("partitions"), kadm.TopicDetails{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		topic, err := r.findTopic(name)
		if err != nil {
			return nil, fieldError{"topics", err.Error()}
		}
		partitions := kadm.PartitionDetails{}
		add := func(i int) {
			partitions[int32(i)] = kadm.PartitionDetail{Topic: name, Partition: int32(i), Leader: topic.Partitions[i].Leader}
		}
		for _, typed := range numbers {
			i, err := strconv.Atoi(typed)
			if err != nil || i < 0 || i >= len(topic.Partitions) {
				return nil, badField("partitions", "Topic %s has partitions 0 to %d, and not %q.", name, len(topic.Partitions)-1, typed)
			}
			add(i)
		}
		for i := 0; len(numbers) == 0 && i < len(topic.Partitions); i++ {
			add(i)
		}
		topics[name] = kadm.TopicDetail{Topic: name, Partitions: partitions}
	}
	return topics, nil
}

// listField splits a field at commas and spaces, and returns each item once.
func (r *pageRequest) listField(name string) []string {
	return slices.Compact(slices.Sorted(strings.FieldsSeq(strings.ReplaceAll(r.FormValue(name), ",", " "))))
}

func explainMembers(err error) error {
	if errors.Is(err, kerr.NonEmptyGroup) {
		return statusError{http.StatusConflict, "The group has members. Stop its consumers first."}
	}
	return err
}

func (r *pageRequest) deleteGroup() (*change, error) {
	group, err := r.findGroup(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	return &change{
		Question: "Delete group " + group.ID + "?", Confirm: "Delete the group",
		Notes: []string{"Its offsets are deleted for good, so its consumers would start afresh. It must have no members."},
		apply: func() error {
			deleted, err := r.admin().DeleteGroups(r.Context(), group.ID)
			return explainMembers(cmp.Or(err, manage.Refusal(deleted[group.ID].Err, deleted[group.ID].ErrMessage)))
		},
		done: "Deleted group " + group.ID + ".", Next: "groups", Back: linkTo("group", "name", group.ID),
	}, nil
}
