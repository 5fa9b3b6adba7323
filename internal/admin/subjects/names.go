package subjects

import "strings"

// DefaultContext holds the subjects whose names give no context. The name of every other context also starts with a dot.
const DefaultContext = "."

// Split parts a name such as ":.test:orders-value" into its context, ".test", and the rest, which is empty if the name is that of
// the context itself.
func Split(name string) (context, subject string) {
	if !HasContext(name) {
		return DefaultContext, name
	}
	context, subject, _ = strings.Cut(name[1:], ":")
	return context, subject
}

// HasContext reports whether a name gives its context, even if that is the default one.
func HasContext(name string) bool { return strings.HasPrefix(name, ":.") }

// Join is the reverse of Split. It leaves out the default context.
func Join(context, subject string) string {
	if context == DefaultContext {
		return subject
	}
	return ":" + context + ":" + subject
}

// Beside returns the full name of a subject that is mentioned in another, as a reference or an alias. A name without a context
// means the context of the subject that mentions it.
func Beside(mentioner, name string) string {
	if HasContext(name) {
		return Join(Split(name))
	}
	context, _ := Split(mentioner)
	return Join(context, name)
}

// Levels lists the compatibility levels.
func Levels() []string {
	return []string{"NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}
}
