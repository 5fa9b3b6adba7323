// Package console serves the read-only web pages: the cluster, its topics and their records, and its groups. Read console.go first.
// Each page is a method of pageRequest that gathers data through package inspect, and a file in templates that shows it. One script
// refreshes the pages and draws the chart.
//
// It keeps three rules:
//
//   - A page shows no more than its user could learn through the Kafka API. Package inspect sees everything, so each page must
//     check the user's rights itself.
//   - Whatever clients have written stays text. The pages are rendered here, through html/template, and allow no inline script.
//   - What is not known is shown as such, and not as zero or as healthy.
//
// Requests share nothing but a bound on their number, and the package takes no locks.
package console
