package registry

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
)

const defaultLevel = "BACKWARD"

// scopeConfig is the config of a subject or a context. It does not change.
type scopeConfig struct {
	configValues
	stored fields // It has the fields as they are stored, unknown ones included, but without the subject.
	size   int64
}

// configValues are the fields of a config that have an effect.
type configValues struct {
	Level            string    `json:"compatibilityLevel"`
	Alias            string    `json:"alias"`
	Normalize        bool      `json:"normalize"`
	Group            string    `json:"compatibilityGroup"`
	DefaultMetadata  *metadata `json:"defaultMetadata"`
	OverrideMetadata *metadata `json:"overrideMetadata"`
	DefaultRuleSet   *ruleSet  `json:"defaultRuleSet"`
	OverrideRuleSet  *ruleSet  `json:"overrideRuleSet"`
}

// A request calls the level "compatibility", and a record or a reply calls it "compatibilityLevel".
const levelField, levelRequestField = "compatibilityLevel", "compatibility"

// configFields lists what a request may set, besides the level.
func configFields() []string {
	return []string{
		"alias", "aliasForDeks", "normalize", "validateFields", "validateNewSchemas", "validateRules", "compatibilityPolicy",
		"compatibilityGroup", "defaultMetadata", "overrideMetadata", "defaultRuleSet", "overrideRuleSet",
	}
}

func decodeConfig(value []byte) (*scopeConfig, error) {
	config := &scopeConfig{size: int64(len(value)) + entryOverhead}
	if err := cmp.Or(json.Unmarshal(value, &config.configValues), json.Unmarshal(value, &config.stored)); err != nil {
		return nil, err
	}
	maps.DeleteFunc(config.stored, func(name string, value json.RawMessage) bool {
		return name == "subject" || name == "offset" || name == "ts" || string(value) == "null"
	})
	return config, nil
}

// scopesOf lists a scope and then those that it inherits from.
func scopesOf(scope string) []string {
	return slices.Compact([]string{scope, subjects.Join(contextOf(scope), ""), globalScope})
}

// configInForce returns the nearest config whole, except that the fields which inherit names may come from further out.
func (s *state) configInForce(scope string) *scopeConfig {
	merged := &scopeConfig{stored: fields{}}
	found := false
	for _, name := range scopesOf(scope) {
		config := s.configs[name]
		switch {
		case config == nil:
		case !found:
			merged.configValues, found = config.configValues, true
			maps.Copy(merged.stored, config.stored)
		default:
			merged.inherit(config)
		}
	}
	if merged.Level == "" {
		merged.Level, merged.stored[levelField] = defaultLevel, encodeJSON(defaultLevel)
	}
	return merged
}

func (c *scopeConfig) inherit(outer *scopeConfig) {
	if c.stored["normalize"] == nil {
		c.Normalize = outer.Normalize
	}
	c.Level, c.Group = cmp.Or(c.Level, outer.Level), cmp.Or(c.Group, outer.Group)
	for _, name := range []string{levelField, "normalize", "compatibilityGroup", "validateNewSchemas"} {
		if c.stored[name] == nil && outer.stored[name] != nil {
			c.stored[name] = outer.stored[name]
		}
	}
}

func (s *state) followAlias(name string) string {
	if config := s.configs[name]; config != nil && config.Alias != "" && !isContext(name) {
		return subjects.Beside(name, config.Alias)
	}
	return name
}

// ownConfig returns a scope's config as replies show it, or nil if it has none. The two outermost scopes always have one.
func (s *state) ownConfig(scope string) fields {
	own := s.configs[scope]
	if own == nil && scope != "" && scope != globalScope {
		return nil
	}
	shown := fields{levelField: encodeJSON(s.configInForce(scope).Level)}
	if own != nil {
		shown = overlaidMap(own.stored, shown)
	}
	return shown
}

func (c *call) getConfig() (any, error) {
	if err := c.requireToReadSettings(c.subject); err != nil {
		return nil, err
	}
	var shown fields
	err := c.read(func(s *state) error {
		shown = s.ownConfig(c.subject)
		if c.flag("defaultToGlobal") {
			shown = s.configInForce(c.subject).stored
		}
		if shown == nil {
			return subjects.Errorf(subjects.LevelNotSet, "Subject '%s' has no compatibility level of its own.", c.subject)
		}
		return nil
	})
	return shown, err
}

// setConfig changes the fields that the request has. A null takes a field away.
func (c *call) setConfig() (any, error) {
	changes, err := c.configChanges()
	if err != nil {
		return nil, err
	}

	c.summary = "sets " + strings.Join(slices.Sorted(maps.Keys(changes)), ", ")
	if level := changes[levelField]; level != nil {
		c.summary += "; the level is " + string(level)
	}

	var next fields
	err = c.update(func(s *state) ([]record, error) {
		next = overlaidMap(cmp.Or(s.configs[c.subject], new(scopeConfig)).stored, changes)
		maps.DeleteFunc(next, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
		key := recordKey{Type: configRecord, Subject: c.subject}
		if err := s.checkWritable(c.subject); err != nil || len(next) == 0 {
			return s.tombstones(key), err
		}
		value := maps.Clone(next)
		if c.subject != "" {
			value["subject"] = encodeJSON(c.subject)
		}
		r := newRecord(key, value)
		return []record{r}, c.checkRoom(s, r)
	})
	if level := next[levelField]; level != nil {
		next[levelRequestField] = level
		delete(next, levelField)
	}
	return next, err
}

// configChanges returns the request's fields as they are to be stored.
func (c *call) configChanges() (fields, error) {
	var (
		changes fields
		asked   struct {
			configValues
			Compatibility  *string `json:"compatibility"`
			ValidateFields bool    `json:"validateFields"`
			Policy         string  `json:"compatibilityPolicy"`
		}
	)
	if err := cmp.Or(c.decodeBody(&changes), c.decodeBody(&asked)); err != nil {
		return nil, err
	}
	if asked.ValidateFields || asked.Policy != "" && !strings.EqualFold(asked.Policy, "STRICT") {
		return nil, subjects.Errorf(subjects.NotPermitted, "validateFields, and a compatibilityPolicy other than STRICT, are not supported")
	}
	if asked.Alias != "" {
		if err := checkName(asked.Alias, false); err != nil {
			return nil, err
		}
	}

	_, setsLevel := changes[levelRequestField]
	maps.DeleteFunc(changes, func(name string, _ json.RawMessage) bool { return !slices.Contains(configFields(), name) })
	if asked.Compatibility != nil {
		asked.Compatibility = new(strings.ToUpper(strings.TrimSpace(*asked.Compatibility)))
		if !slices.Contains(subjects.Levels(), *asked.Compatibility) {
			return nil, subjects.Errorf(subjects.InvalidLevel, "the level must be one of %s", strings.Join(subjects.Levels(), ", "))
		}
	}
	if setsLevel || asked.Compatibility != nil {
		changes = overlaidMap(changes, fields{levelField: encodeJSON(asked.Compatibility)})
	}
	if _, err := decodeConfig(encodeJSON(changes)); err != nil || len(changes) == 0 {
		return nil, subjects.Errorf(subjects.InvalidLevel, `the request sets nothing valid; give, for example, {"compatibility":"FULL"}`)
	}
	return changes, cmp.Or(asked.DefaultRuleSet.validate(), asked.OverrideRuleSet.validate())
}

func (c *call) deleteConfig() (any, error) {
	var old fields
	err := c.update(func(s *state) ([]record, error) {
		old = s.ownConfig(c.subject)
		if old == nil {
			return nil, errNoSubject(c.subject)
		}
		return s.tombstones(recordKey{Type: configRecord, Subject: c.subject}), s.checkWritable(c.subject)
	})
	return old, err
}
