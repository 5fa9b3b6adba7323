// Package subjects is a client of a schema registry's REST API, for the CLI, the console and the broker's own look-ups. It works with
// Confluent's registry too. It also holds what the registry shares with its clients: the error codes, the syntax of subjects'
// names, and the walk through a schema's references.
//
// The package has no state and no locks. Read client.go first. It is not a supported API.
package subjects
