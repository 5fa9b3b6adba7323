package metrics

func (s scrape) emitSchemaValidation() {
	var (
		passed  = describe("schema_validated_records_total", "Records that have passed schema validation.")
		refused = describe("schema_refused_batches_total", "Batches that schema validation has refused.", "reason")
	)
	stats := s.Produce.SchemaStats()
	s.counterOf(passed, float64(stats.Passed))
	s.counterOf(refused, float64(stats.Invalid), "invalid")
	s.counterOf(refused, float64(stats.Unavailable), "unavailable")
}
