package metrics

// emitAudit also emits while the audit log is off, so that a rule can find the one broker of a cluster on which it is.
func (s scrape) emitAudit() {
	stats := s.Audit.Stats()
	s.gauge("audit_enabled", "1 if audit.enable is set on this broker.", oneIf(s.Audit != nil))
	s.counterOf(describe("audit_records_total", "Records written to the audit log."), float64(stats.Written))
	s.counterOf(describe("audit_dropped_events_total", "Events lost because the queue was full."), float64(stats.Dropped))
	s.counterOf(describe("audit_refused_requests_total", "Requests refused because the queue was full."), float64(stats.Refused))
	s.gauge("audit_queue_bytes", "Size of the events that have not been written yet.", float64(stats.QueueBytes))
	s.gauge("audit_stalled_seconds", "How long writes to the audit log have been failing.", stats.Stalled.Seconds())
}
