package registry

import (
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// resourceOf returns what ACLs call a scope. Kafka's tools know no subjects, so a subject counts as its topic, in any context.
func resourceOf(scope string) auth.Resource {
	_, subject := subjects.Split(scope)
	if subject == "" {
		return auth.Cluster()
	}
	return auth.Topic(schema.TopicOf(subject))
}

// maySee reports whether the caller may know of a subject or a context. It is for leaving things out, which is no refusal.
func (c *call) maySee(scope string) bool { return c.caller.Allows(auth.Describe, resourceOf(scope)) }

// maySeeID reports whether the caller may know of one of the subjects that use a schema.
func (c *call) maySeeID(d *definition) bool {
	return slices.ContainsFunc(d.uses, func(v *version) bool { return c.maySee(v.subject) })
}

// require refuses a caller who lacks a right to a subject or a context.
func (c *call) require(op auth.Operation, scope string) error {
	resource := resourceOf(scope)
	if c.caller.Allows(op, resource) {
		return nil
	}
	if isContext(scope) {
		return subjects.Errorf(subjects.Forbidden, "this needs the right %s on the cluster", op)
	}
	return subjects.Errorf(subjects.Forbidden, "subject %q needs the right %s on the topic %q", scope, op, resource.Name)
}

// requireToReadSettings lets whoever may read some subject read the settings that subjects inherit.
func (c *call) requireToReadSettings(scope string) error {
	if isContext(scope) && c.caller.Allows(auth.Describe, auth.AnyTopic()) {
		return nil
	}
	return c.require(auth.Describe, scope)
}

// requireOpenContext leaves new contexts to the cluster's administrators, since each takes one of maxContexts for good. They open one
// to others by registering in it, or by giving it a config or a mode.
func (c *call) requireOpenContext(s *state, context string) error {
	_, isUsed := s.highestIDs[context]
	scope := subjects.Join(context, "")
	isOpen := context == subjects.DefaultContext || isUsed || s.configs[scope] != nil || s.modes[scope] != ""
	if isOpen || c.caller.Allows(auth.AlterConfigs, auth.Cluster()) {
		return nil
	}
	return subjects.Errorf(subjects.Forbidden, "context '%s' is new, and starting one needs the right %s on the cluster",
		context, auth.AlterConfigs)
}

// refuseID names no subject, since the caller may know of none that uses the schema.
func (c *call) refuseID() error {
	return subjects.Errorf(subjects.Forbidden, "schema %s needs the right %s on the topic of a subject that uses it", c.item, auth.Describe)
}
