package registry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

type verdict struct {
	Compatible bool      `json:"is_compatible"`
	Messages   *[]string `json:"messages,omitzero"`
}

// checkCompatibility judges a schema as a registration would, or against the one version in the path.
func (c *call) checkCompatibility() (any, error) {
	p, err := c.readProposal()
	if err != nil {
		return nil, err
	}
	view, err := c.viewSubject(c.subject)
	if err != nil {
		return nil, err
	}
	against, err := c.versionsToCheck(view)
	if err != nil {
		return nil, err
	}

	var reasons []string
	p, err = c.pinReferences(c.subject, p)
	if err == nil {
		completed, _ := view.complete(p)
		p.Metadata = completed.Metadata
		reasons, err = c.incompatibilities(view, against, p.content)
	}
	if !c.flag("verbose") {
		return verdict{Compatible: len(reasons) == 0}, err
	}
	if subjects.HasCode(err, subjects.InvalidSchema) {
		reasons, err = []string{err.Error()}, nil
	}
	return verdict{len(reasons) == 0, new(append([]string{}, reasons...))}, err
}

func (c *call) versionsToCheck(view subjectView) ([]version, error) {
	live := view.shown(false)
	if c.item == "" {
		return live, nil
	}
	number, err := c.versionNumber()
	if err != nil || number == subjects.Latest {
		return live[max(0, len(live)-1):], err
	}
	i := slices.IndexFunc(live, func(v version) bool { return v.number == number })
	if i < 0 {
		return nil, subjects.Errorf(subjects.VersionNotFound, "Version %d not found.", number)
	}
	return live[i : i+1], nil
}

// incompatibilities returns why a schema may not follow the earlier versions, at the subject's level. It stops at the highest version
// that gives a reason.
func (c *call) incompatibilities(view subjectView, earlier []version, next content) ([]string, error) {
	parsed, err := c.parse(view.name, next)
	if err != nil {
		return nil, err
	}
	if err := parsed.CheckNew(); err != nil && string(view.config.stored["validateNewSchemas"]) != "false" {
		return nil, subjects.Errorf(subjects.InvalidSchema, "Invalid schema of type %s: %v", parsed.Format(), err)
	}
	if view.config.Level == "NONE" {
		return nil, nil
	}
	direction, transitive := strings.CutSuffix(view.config.Level, "_TRANSITIVE")
	group := view.config.Group
	for _, v := range slices.Backward(earlier) {
		if group != "" && v.decode().Metadata.property(group) != next.Metadata.property(group) {
			continue
		}
		old, err := c.parseVersion(v)
		if err != nil {
			return nil, err
		}
		var reasons []string
		if err := c.onCore(func() { reasons = compare(direction, parsed, old, v.number) }); err != nil {
			return nil, err
		}
		if len(reasons) > 0 || !transitive {
			return reasons, nil
		}
	}
	return nil, nil
}

// compare takes a level that it does not know for FULL, which is the safe side.
func compare(direction string, next, old *schema.Schema, oldNumber int32) (reasons []string) {
	if direction != "FORWARD" {
		for _, reason := range schema.Incompatibilities(next, old) {
			reasons = append(reasons, fmt.Sprintf("the new schema cannot read data of version %d: %s", oldNumber, reason))
		}
	}
	if direction != "BACKWARD" {
		for _, reason := range schema.Incompatibilities(old, next) {
			reasons = append(reasons, fmt.Sprintf("version %d cannot read data of the new schema: %s", oldNumber, reason))
		}
	}
	return reasons
}
