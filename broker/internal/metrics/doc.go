// Package metrics serves a broker's Prometheus metrics, which docs/monitoring.md lists. Read metrics.go first. Most other files emit
// one family of metrics. series.go builds them, ranking.go chooses the groups whose lag is reported, and lag_sampler.go measures lags
// in the same way for the console's charts.
//
// It keeps three rules:
//
//   - Everything is read at the time of a scrape, from what the other packages keep anyway. A broker that is not scraped pays nothing.
//   - A value that is not known is left out. A gap is truer than a zero, which would clear an alert.
//   - The number of series and the cost of a scrape are bounded, however many topics and groups the clients make.
//
// Scrapes share no state, and the package takes no locks of its own.
package metrics
