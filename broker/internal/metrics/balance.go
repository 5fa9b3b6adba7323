package metrics

// emitBalance describes the plan only on the controller, which alone knows whether it is getting anywhere.
func (s scrape) emitBalance() {
	s.gauge("cordoned", "1 if this broker takes no new replicas.", oneIf(s.view.Cordoned(s.NodeID)))
	stalled, isController := s.Meta.BalanceStalled()
	if !isController {
		return
	}

	var moves, bytes float64
	plan := s.view.BalancePlan()
	if plan.Running() {
		moves = float64(plan.Total - plan.Done - plan.Skipped)
		for _, at := range plan.UnderWay {
			bytes += float64(plan.Moves[at].Bytes)
		}
		for _, move := range plan.Moves[plan.Next:] {
			bytes += float64(move.Bytes)
		}
	}
	s.gauge("balance_remaining_moves", "Moves of the running balancing plan that have not ended.", moves)
	s.gauge("balance_remaining_bytes", "Bytes that those moves were planned to copy.", bytes)
	s.gauge("balance_stalled_seconds", "Time for which the running balancing plan has copied nothing.", stalled.Seconds())
}
