// Package monitoring tests the console in headless Chromium, and the metrics and alert rules with promtool.
// Both programs must be on PATH. It is not a supported API.
package monitoring
