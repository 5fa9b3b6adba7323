package console

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/printable"
	"github.com/klamm-mq/klamm/internal/schema"
)

func schemaRoutes() []route {
	const icon = "M9 4H8a2 2 0 0 0-2 2v4l-2 2 2 2v4a2 2 0 0 0 2 2h1M15 4h1a2 2 0 0 1 2 2v4l2 2-2 2v4a2 2 0 0 1-2 2h-1"
	return []route{
		{path: "schemas", title: "Schemas", icon: icon, page: (*pageRequest).schemasPage},
		{path: "subject", title: "Subject", under: "schemas", assets: []string{"schemas.css"}, page: (*pageRequest).subjectPage},
	}
}

type schemasPage struct {
	// Subjects is nil while the cluster has no registry of its own. Foreign is set if it has another's topic.
	Subjects *table[*subjectRow]
	Foreign  bool
}

// subjectRow has only its name until it is known to be on the page. Latest stays nil if all its versions are soft-deleted.
type subjectRow struct {
	Name, Level string
	Latest      *versionView
}

type versionView struct {
	subjects.Schema
	Registered string
}

func viewOf(s subjects.Schema) *versionView {
	view := &versionView{Schema: s}
	view.Format = cmp.Or(s.Format, string(schema.Avro))
	if s.CreatedMs > 0 {
		view.Registered = time.UnixMilli(s.CreatedMs).UTC().Format(time.DateTime)
	}
	return view
}

func errNoSubject(name string) error {
	return statusError{http.StatusNotFound, fmt.Sprintf("There is no subject %q that you may describe.", name)}
}

// registryError gives the registry's refusal its status. A hidden subject looks like a missing one.
func registryError(err error, subject string) error {
	refusal, ok := errors.AsType[*subjects.Error](err)
	switch {
	case !ok:
		return err
	case subjects.HasCode(err, subjects.Forbidden, subjects.SubjectNotFound, subjects.InvalidSubject, subjects.NotAdopted):
		return errNoSubject(subject)
	}
	return statusError{refusal.Code.Status(), refusal.Message}
}

func (r *pageRequest) schemasPage() (any, error) {
	topic, mayKnowOfTopic := r.view.Topic(config.SchemasTopic), r.mayDescribeTopic(config.SchemasTopic)
	if topic == nil || !config.IsSchemaStore(topic.Configs) {
		return schemasPage{Foreign: topic != nil && mayKnowOfTopic}, nil
	}
	names, err := r.user.Registry.Subjects(r.Context(), true)
	if err != nil {
		return nil, registryError(err, "")
	}
	rows := make([]*subjectRow, len(names))
	for i, name := range names {
		rows[i] = &subjectRow{Name: name}
	}
	name := func(row *subjectRow) string { return row.Name }
	columns := []column[*subjectRow]{sortedColumn("Subject", name)}
	for _, heading := range []string{"Type", "Latest version", "ID", "Compatibility", "Registered (UTC)"} {
		columns = append(columns, plainColumn[*subjectRow](heading))
	}
	table, err := newTable(r, rows, tableSpec[*subjectRow]{noun: "subjects", search: name, columns: columns})
	if err != nil {
		return nil, err
	}

	for _, row := range table.Rows {
		latest, err := r.user.Registry.Version(r.Context(), row.Name, subjects.Latest)
		if err == nil {
			row.Latest = viewOf(latest)
			row.Level, err = r.user.Registry.Level(r.Context(), row.Name)
		}
		// The subject may be soft-deleted, or have gone since it was listed.
		if err != nil && !subjects.HasCode(err, subjects.VersionNotFound, subjects.SubjectNotFound,
			subjects.InvalidSubject, subjects.Forbidden) {
			return nil, registryError(err, row.Name)
		}
	}
	return schemasPage{Subjects: table}, nil
}

type subjectPage struct {
	Name, Level, Mode string
	// Topic is empty unless the subject is named after one that exists.
	Topic    string
	Versions []int32
	Shown    *versionView
	// Text, Metadata and Rules are laid out for reading.
	Text, Metadata, Rules string
	References            []referenceLink
	// From is the version that Shown is compared with, or 0. FromGiven is set if the user has chosen it.
	From      int32
	FromGiven bool
	Diff      []diffLine
}

type referenceLink struct {
	subjects.Reference
	Link string
}

type diffLine struct{ Class, Text string }

// subjectPage shows one version of a subject, and how it differs from the version "from", which is the one before unless it is given.
func (r *pageRequest) subjectPage() (any, error) {
	page := subjectPage{Name: r.FormValue("name")}
	r.title = page.Name
	version, versionErr := r.numberParam("version", 0)
	from, fromErr := r.numberParam("from", 0)
	if err := cmp.Or(versionErr, fromErr); err != nil {
		return nil, err
	}
	page.FromGiven = from != 0
	_, bare := subjects.Split(page.Name)
	if !r.mayDescribeTopic(schema.TopicOf(bare)) || bare == "" {
		return nil, errNoSubject(page.Name)
	}
	if err := r.fillSubject(&page, int32(min(version, math.MaxInt32)), int32(min(from, math.MaxInt32))); err != nil {
		return nil, registryError(err, page.Name)
	}
	if topic, err := r.findTopic(schema.TopicOf(bare)); err == nil {
		page.Topic = topic.Name
	}
	return page, nil
}

func (r *pageRequest) fillSubject(page *subjectPage, version, from int32) (err error) {
	ctx, registry := r.Context(), r.user.Registry
	page.Versions, err = registry.Versions(ctx, page.Name, true)
	if err != nil {
		return err
	}
	shown, err := registry.Version(ctx, page.Name, cmp.Or(version, subjects.Latest))
	if version == 0 && subjects.HasCode(err, subjects.VersionNotFound) { // All of them are soft-deleted.
		shown, err = registry.Version(ctx, page.Name, slices.Max(page.Versions))
	}
	if err != nil {
		return err
	}
	page.show(shown)

	if i := slices.Index(page.Versions, shown.Version); from == 0 && i > 0 {
		from = page.Versions[i-1]
	}
	if from != 0 {
		old, err := registry.Version(ctx, page.Name, from)
		if err != nil {
			return err
		}
		page.From, page.Diff = from, diffLines(subjects.Diff("old", old, "new", shown))
	}
	page.Level, err = registry.Level(ctx, page.Name)
	if err == nil {
		page.Mode, err = registry.Mode(ctx, page.Name)
	}
	return err
}

func (page *subjectPage) show(s subjects.Schema) {
	readable := func(text string) string { return printable.Escape(strings.TrimSpace(subjects.Pretty(text)), "\n\t") }
	page.Shown, page.Text = viewOf(s), readable(s.Text)
	page.Metadata, page.Rules = readable(string(s.Metadata)), readable(string(s.RuleSet))
	for _, ref := range s.References {
		link := linkTo("subject", "name", subjects.Beside(s.Subject, ref.Subject), "version", strconv.Itoa(int(ref.Version)))
		page.References = append(page.References, referenceLink{ref, link})
	}
}

// diffLines leaves out the two lines that name the sides.
func diffLines(unified string) (lines []diffLine) {
	classes := map[byte]string{'+': "added", '-': "removed", '@': "dim"}
	for line := range strings.Lines(unified) {
		lines = append(lines, diffLine{classes[line[0]], printable.Escape(strings.TrimSuffix(line, "\n"), "\t")})
	}
	return lines[min(2, len(lines)):]
}
