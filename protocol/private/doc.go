// Package private defines Klamm's own APIs: the calls of its CLI and its console for which Kafka's protocol has none. They are
// served on the client ports under ACLs, like any other API, with keys from FirstKey up. They are not a supported API.
//
// Each API has one file, with the type of its arguments and that of its result, and a row in table.go. Request and Response wrap
// those types as kmsg's messages, so the server, franz-go and protocol.Client handle them like Kafka's. A frame has a flexible
// header and then a JSON object. JSON replaces bytes that are not UTF-8, so whatever must arrive exactly is a []byte.
//
// A broker refuses arguments that it does not know, because it would otherwise ignore part of what it was asked. A client ignores
// results that it does not know. So a field can be added without a new version, if its zero value is left out.
//
// ApiVersions lists these APIs only to a client whose software is SoftwareName, since others take unknown keys for a fork of Kafka.
//
// The package has no state and no locks. Read message.go first.
package private
