package metrics

import "strings"

func (s scrape) emitLogins() {
	logins := describe("logins_total", "SASL logins that have ended, repeated ones included.", "listener", "mechanism", "outcome")
	keys := describe("issuer_keys", "Keys of the issuer with which a listener verifies tokens.", "listener")
	fetched := describe("issuer_keys_fetched_timestamp_seconds", "When the issuer's keys were last read, in Unix time.", "listener")
	failures := describe("issuer_key_fetch_failures_total", "Failed attempts to read the issuer's keys.", "listener")
	for _, stats := range s.Logins() {
		listener := strings.ToValidUTF8(stats.Listener, "?")
		for _, outcomes := range stats.Outcomes {
			s.counterOf(logins, float64(outcomes.Succeeded), listener, outcomes.Mechanism, "success")
			s.counterOf(logins, float64(outcomes.Failed), listener, outcomes.Mechanism, "failure")
		}
		if stats.IssuerKeys == nil {
			continue
		}
		s.gaugeOf(keys, float64(stats.IssuerKeys.Keys), listener)
		s.counterOf(failures, float64(stats.IssuerKeys.Failures), listener)
		if !stats.IssuerKeys.Fetched.IsZero() {
			s.gaugeOf(fetched, float64(stats.IssuerKeys.Fetched.Unix()), listener)
		}
	}
}
