package broker

import (
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

// httpService stands for the listener in the events of the HTTP port.
const httpService = "http"

// newAuditLog returns nil unless audit.enable is set.
func (b *Broker) newAuditLog() *audit.Log {
	return audit.New(audit.Options{
		NodeID: b.static.NodeID, Settings: b.static.Audit(), SuperUsers: b.static.SuperUsers, Clock: b.clock, Log: b.log,
	})
}

// checkAuditLevel fails while the cluster may have brokers of a release that would let clients write the topic and delete it.
func (b *Broker) checkAuditLevel() error {
	if b.audit == nil {
		return nil
	}
	if err := b.meta.Images().Current().FormatLevel().Require(format.AuditLog, "audit.enable"); err != nil {
		return fmt.Errorf("%w, with the setting off", err)
	}
	return nil
}

// serveAudited serves a caller, and records what the HTTP port itself shows or refuses. The console makes its changes through the
// Kafka APIs, which record them.
func (b *Broker) serveAudited(w http.ResponseWriter, r *http.Request, caller auth.Caller, next http.Handler) {
	if b.audit == nil {
		next.ServeHTTP(w, withCaller(r, caller))
		return
	}
	e := audit.Event{Type: audit.Describe, Actor: audit.HTTPActor(r, caller.Principal.Name, httpService)}
	e.Operation = r.Method + " " + r.URL.Path
	if r.URL.Path != metricsPath {
		if err := b.audit.Admit(e.Type, e.Principal); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	}

	// Pages also ask about what they merely leave out. The answer that leads to a refusal is the last one.
	var lastDenied atomic.Pointer[auth.Resource]
	if authorize := caller.Authorize; authorize != nil {
		caller.Authorize = func(principal auth.Principal, op auth.Operation, resource auth.Resource) bool {
			allowed := authorize(principal, op, resource)
			if !allowed {
				lastDenied.Store(&resource)
			}
			return allowed
		}
	}
	reply := &statusWriter{ResponseWriter: w, status: http.StatusOK}
	next.ServeHTTP(reply, withCaller(r, caller))

	e.Status = ocsf.StatusSuccess
	if reply.status >= http.StatusBadRequest {
		e.Status, e.Code = ocsf.StatusFailure, fmt.Sprint(reply.status)
	}
	// The console answers for a resource that its user may not see as if that did not exist.
	denied := lastDenied.Load()
	if reply.status == http.StatusForbidden || reply.status == http.StatusNotFound && denied != nil {
		e.Type = audit.Denied
		if denied != nil {
			e.Resources[0] = api.AuditResource(*denied)
		}
	}
	b.audit.Record(e)
}

// statusWriter remembers the status of a response.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for http.ResponseController.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
