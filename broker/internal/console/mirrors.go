package console

import (
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

const mirrorsPath = "mirrors"

func mirrorRoutes() []route {
	const twoSheets = "M9 9h11v11H9zM5 15H4V4h11v1"
	return []route{
		{path: mirrorsPath, title: "Mirrors", icon: twoSheets, page: (*pageRequest).mirrorsPage},
		{path: "mirror", title: "Mirror", under: mirrorsPath, page: (*pageRequest).mirrorPage},
		{path: "pause-mirror", title: "Pause the mirror", under: mirrorsPath, plan: (*pageRequest).planPauseMirror},
		{path: "resume-mirror", title: "Resume the mirror", under: mirrorsPath, plan: (*pageRequest).planResumeMirror},
	}
}

// shownLag is a lag as the templates show it.
type shownLag struct {
	private.MirrorLag
	// Over is set if nothing is being copied any more.
	Over bool
}

func lagIn(state string, lag private.MirrorLag) shownLag {
	return shownLag{lag, state == "promoting" || state == "promoted"}
}

// Count gives the records.
func (l shownLag) Count() string {
	if l.Records == nil {
		return l.placeholder()
	}
	return formatCount(*l.Records)
}

// Age gives the time.
func (l shownLag) Age() string {
	if l.Seconds == nil {
		return l.placeholder()
	}
	return formatAge(time.Duration(*l.Seconds * float64(time.Second)))
}

func (l shownLag) placeholder() string {
	if l.Over {
		return "–"
	}
	return "unknown"
}

// lagOrder sorts what is not known as the worst.
func lagOrder[N int64 | float64](l shownLag, value *N) float64 {
	switch {
	case value != nil:
		return float64(*value)
	case l.Over:
		return -1
	}
	return math.MaxFloat64
}

// mirrorRow is a mirror, or one of its topics.
type mirrorRow struct {
	Name, State string
	Parts       int // It counts a mirror's topics, or a topic's partitions.
	Lag         shownLag
	// Remark is a mirror's source, or the first thing to know about a topic.
	Remark string
	// Hindered is set if something is not being copied that should be.
	Hindered bool
}

func mirrorColumns(first, parts, remark string) []column[mirrorRow] {
	return []column[mirrorRow]{
		sortedColumn(first, func(m mirrorRow) string { return m.Name }),
		sortedColumn("State", func(m mirrorRow) string { return m.State }),
		numberColumn(parts, func(m mirrorRow) int { return m.Parts }),
		numberColumn("Records behind", func(m mirrorRow) float64 { return lagOrder(m.Lag, m.Lag.Records) }),
		numberColumn("Time behind", func(m mirrorRow) float64 { return lagOrder(m.Lag, m.Lag.Seconds) }),
		sortedColumn(remark, func(m mirrorRow) string { return m.Remark }),
	}
}

func summarizeMirror(m private.Mirror) mirrorRow {
	row := mirrorRow{Name: m.Name, State: m.State, Parts: len(m.Topics), Lag: lagIn(m.State, m.MirrorLag), Remark: m.Source}
	if m.Source == "" {
		row.Remark = m.Name + ".properties"
	}
	row.Hindered = len(m.Problems) > 0
	for _, t := range m.Topics {
		row.Hindered = row.Hindered || summarizeMirrored(t).Hindered
	}
	return row
}

func summarizeMirrored(t private.MirrorTopic) mirrorRow {
	row := mirrorRow{Name: t.Name, State: t.State, Parts: len(t.Partitions), Lag: lagIn(t.State, t.MirrorLag)}
	if t.State == "failed" {
		row.Remark = t.Failure + ": " + t.Detail
		return row
	}
	for _, p := range t.Partitions {
		if remark := p.Remark(); remark != "" && (row.Remark == "" || p.Obstacle != "" && !row.Hindered) {
			row.Remark, row.Hindered = fmt.Sprintf("partition %d: %s", p.Partition, remark), p.Obstacle != ""
		}
	}
	return row
}

func (r *pageRequest) describeMirrors(name string) ([]private.Mirror, error) {
	described, err := (&private.DescribeMirrors{Args: private.DescribeMirrorsArgs{Mirror: name}}).Send(r.Context(), r.client())
	return described.Mirrors, err
}

func (r *pageRequest) mirrorsPage() (any, error) {
	mirrors, err := r.describeMirrors("")
	if err != nil {
		return nil, err
	}
	var rows []mirrorRow
	for _, m := range mirrors {
		rows = append(rows, summarizeMirror(m))
	}
	return newTable(r, rows, tableSpec[mirrorRow]{noun: "mirrors", order: "mirror", columns: mirrorColumns("Mirror", "Topics", "Source")})
}

type mirrorPage struct {
	private.Mirror
	Summary mirrorRow
	Table   *table[mirrorRow]
}

func (r *pageRequest) mirrorName() (string, error) {
	if r.text("name") == "" {
		return "", badField("name", "The address names no mirror.")
	}
	return r.text("name"), nil
}

func (r *pageRequest) mirrorPage() (any, error) {
	name, err := r.mirrorName()
	if err != nil {
		return nil, err
	}
	mirrors, err := r.describeMirrors(name)
	if err != nil {
		return nil, err
	}

	page := mirrorPage{Mirror: mirrors[0], Summary: summarizeMirror(mirrors[0])}
	r.title = name
	var rows []mirrorRow
	for _, t := range page.Topics {
		rows = append(rows, summarizeMirrored(t))
	}
	page.Table, err = newTable(r, rows, tableSpec[mirrorRow]{
		noun: "topics", order: "topic", columns: mirrorColumns("Topic", "Partitions", "Remark"),
		search:    func(t mirrorRow) string { return t.Name },
		unhealthy: func(t mirrorRow) bool { return t.Remark != "" },
	})
	return page, err
}

func (r *pageRequest) planPauseMirror() (*change, error) {
	return r.planMirrorSwitch(private.MirrorPause, "Pause", "The mirror is paused.",
		"Its topics stay readable, and fall behind. What the source deletes meanwhile is never copied.")
}

func (r *pageRequest) planResumeMirror() (*change, error) {
	return r.planMirrorSwitch(private.MirrorResume, "Resume", "The mirror is copying again.", "Its topics go on from where they stopped.")
}

func (r *pageRequest) planMirrorSwitch(action, verb, done, note string) (*change, error) {
	name, err := r.mirrorName()
	if err != nil {
		return nil, err
	}
	return &change{
		Question: fmt.Sprintf("%s the mirror %s?", verb, name), Confirm: verb, Notes: []string{note},
		apply: func() error {
			_, err := (&private.AlterMirror{Args: private.AlterMirrorArgs{Action: action, Mirror: name}}).Send(r.Context(), r.client())
			return err
		},
		done: done, Next: "mirror?" + url.Values{"name": {name}}.Encode(),
	}, nil
}
