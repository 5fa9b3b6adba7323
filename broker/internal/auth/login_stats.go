package auth

import "sync/atomic"

// outcomeCounters counts the logins that have ended, by one mechanism of one listener.
type outcomeCounters struct{ succeeded, failed atomic.Uint64 }

// LoginStats is the figures of one SASL listener.
type LoginStats struct {
	Listener string
	Outcomes []LoginOutcomes
	// IssuerKeys is nil without OAUTHBEARER.
	IssuerKeys *KeyStats
}

// LoginOutcomes counts the logins by one mechanism since the start, repeated ones included.
type LoginOutcomes struct {
	Mechanism         string
	Succeeded, Failed uint64
}

// Stats returns the listener's figures.
func (r *Realm) Stats() LoginStats {
	stats := LoginStats{Listener: r.settings.Listener}
	for _, name := range r.settings.Mechanisms {
		stats.Outcomes = append(stats.Outcomes, LoginOutcomes{name, r.outcomes[name].succeeded.Load(), r.outcomes[name].failed.Load()})
	}
	if r.tokens != nil {
		stats.IssuerKeys = new(r.tokens.keys.currentStats())
	}
	return stats
}
