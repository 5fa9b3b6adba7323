// Package metrics serves a broker's Prometheus metrics, which docs/monitoring.md lists. Read metrics.go first. Each other file emits
// one family of metrics, except ranking.go, which chooses the groups whose lag is reported.
//
// It keeps three rules:
//
//   - Everything is read at the time of a scrape, from what the other packages keep anyway. A broker that is not scraped pays nothing.
//   - A value that is not known is left out. A gap is truer than a zero, which would clear an alert.
//   - The number of series and the cost of a scrape are bounded, however many groups the clients make.
//
// Scrapes share no state, and the package takes no locks of its own.
package metrics
