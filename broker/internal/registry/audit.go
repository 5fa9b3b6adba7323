package registry

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

// AuditService stands for the listener in the registry's events.
const AuditService = "registry"

// admitChange refuses a write whose event could not be kept.
func (c *call) admitChange() error {
	if err := c.opts.Audit.Admit(audit.Management, c.caller.Principal.Name); err != nil {
		return subjects.Errorf(http.StatusServiceUnavailable, "%v", err)
	}
	return nil
}

// recordOutcome tells the audit log of a call, on the broker that has decided it. A registration of what is there already, which
// serializers make all day, counts as a read.
func (c *call) recordOutcome(r route, outcome error) {
	refusal, isRefusal := errors.AsType[*subjects.Error](outcome)
	willBeRepeated := outcome != nil && !isRefusal && !c.wrote
	if c.opts.Audit == nil || c.caller.Principal.Name == "" || willBeRepeated {
		return
	}

	e := audit.Event{
		Type: audit.Describe, Operation: r.change, Actor: audit.Actor{
			Principal: c.caller.Principal.Name, Address: c.caller.Principal.Host, Listener: AuditService,
		},
	}
	if r.change == "" {
		e.Operation = r.method + " /" + r.pattern
	}
	if c.subject != "" {
		e.Resources[0] = audit.Resource{Type: "subject", Name: c.subject}
	}
	e.SetError(outcome)
	if isRefusal {
		e.Status, e.Code = ocsf.StatusFailure, fmt.Sprint(refusal.Code)
	}

	switch {
	case subjects.HasCode(outcome, subjects.Forbidden):
		e.Type, e.Reason = audit.Denied, refusal.Message
	case r.change != "" && (c.wrote || isRefusal):
		e.Type, e.Message = audit.Management, c.summary
	}
	c.opts.Audit.Record(e)
}
