package api

import (
	"context"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// Schedules tells of the schedule partitions that this broker leads. Package private describes each call.
type Schedules interface {
	DescribeSchedules(private.DescribeSchedulesArgs) []private.SchedulePartition
	ListTimers(context.Context, private.ListTimersArgs) (private.TimerPage, error)
	TraceTimers(context.Context, private.TraceTimersArgs) (map[int64]private.TimerTrace, error)
}

func (h *Handlers) describeSchedules(
	_ context.Context, _ *server.Request, args private.DescribeSchedulesArgs,
) ([]private.SchedulePartition, error) {
	return h.Schedules.DescribeSchedules(args), nil
}

// guardDescribeSchedules hides the schedules on which the caller lacks Describe, as Metadata hides such topics.
func (c caller) guardDescribeSchedules(req *private.DescribeSchedules) verdict {
	if req.Args.Topic != "" {
		return refusePrivateIf(c.checkTopic(auth.Describe, req.Args.Topic), req)
	}
	return amend(func(resp *private.Response[private.DescribeSchedulesArgs, []private.SchedulePartition]) {
		resp.Result = slices.DeleteFunc(resp.Result, func(p private.SchedulePartition) bool {
			return c.cannotDescribe(auth.Topic(p.Topic))
		})
		if len(resp.Result) == 0 {
			resp.Result = nil // An empty list would be encoded, and so tell that something was hidden.
		}
	})
}

func (h *Handlers) listTimers(ctx context.Context, _ *server.Request, args private.ListTimersArgs) (private.TimerPage, error) {
	return h.Schedules.ListTimers(ctx, args)
}

// guardListTimers requires Read on the schedule, since the answer has parts of its records.
func (c caller) guardListTimers(req *private.ListTimers) verdict {
	return refusePrivateIf(c.checkTopic(auth.Read, req.Args.Topic), req)
}

func (h *Handlers) traceTimers(ctx context.Context, _ *server.Request, args private.TraceTimersArgs) (map[int64]private.TimerTrace, error) {
	return h.Schedules.TraceTimers(ctx, args)
}

// guardTraceTimers requires Read on the schedule.
func (c caller) guardTraceTimers(req *private.TraceTimers) verdict {
	return refusePrivateIf(c.checkTopic(auth.Read, req.Args.Topic), req)
}
