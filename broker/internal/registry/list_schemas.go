package registry

import (
	"cmp"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

// listSchemas returns a page of whole versions.
func (c *call) listSchemas() (replies any, err error) {
	var listErr error
	err = c.onCore(func() { replies, listErr = c.pageOfSchemas() })
	return replies, cmp.Or(err, listErr)
}

func (c *call) pageOfSchemas() ([]schemaReply, error) {
	versions, aliases, err := c.versionsWithPrefix()
	if err != nil {
		return nil, err
	}
	ruleType := c.query.Get("ruleType")
	isOfType := func(r rule) bool { return r.Type == ruleType }
	versions = slices.DeleteFunc(versions, func(v version) bool {
		return !c.maySee(v.subject) || ruleType != "" && !slices.ContainsFunc(v.decode().RuleSet.all(), isOfType)
	})
	slices.SortFunc(versions, func(a, b version) int {
		return cmp.Or(strings.Compare(a.subject, b.subject), cmp.Compare(a.number, b.number))
	})
	versions, err = page(c, versions, maxSchemasListed)
	if err != nil {
		return nil, err
	}

	replies, size := make([]schemaReply, len(versions)), 0
	for i, v := range versions {
		size += len(v.value)
		if size > subjects.MaxReplyBytes {
			return nil, errReplyTooLarge()
		}
		replies[i] = replyOf(v)
		replies[i].Aliases = slices.Sorted(slices.Values(aliases[v.subject]))
	}
	return replies, nil
}

// versionsWithPrefix copies the versions that the parameters ask for. With aliases=true, it adds the subjects whose aliases have
// the prefix, and returns those aliases by subject.
func (c *call) versionsWithPrefix() (versions []version, aliases map[string][]string, err error) {
	hasPrefix, showsDeleted, latestOnly := c.prefixFilter(""), c.flag("deleted"), c.flag("latestOnly")
	aliases = map[string][]string{}
	err = c.read(func(s *state) error {
		if c.flag("aliases") {
			for name := range s.configs {
				if target := s.followAlias(name); target != name && hasPrefix(name) && c.maySee(name) {
					aliases[target] = append(aliases[target], name)
				}
			}
		}
		for name, subject := range s.subjects {
			if !hasPrefix(name) && aliases[name] == nil {
				continue
			}
			for _, v := range slices.Backward(subject.versions) {
				if v.deleted && !showsDeleted {
					continue
				}
				versions = append(versions, *v)
				if latestOnly {
					break
				}
			}
		}
		return nil
	})
	return versions, aliases, err
}
