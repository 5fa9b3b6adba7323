package server

import (
	"errors"
	"net"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
)

// certificateMechanism names a login by a TLS certificate in the audit log.
const certificateMechanism = "TLS"

// Actor returns the connection's client as the audit log names it.
func (s *Session) Actor(clientID string) audit.Actor {
	return audit.Actor{Principal: s.Principal, Address: s.ClientIP, ClientID: clientID, Listener: s.Listener}
}

// auditLogin records a login that has succeeded. It returns an error if the connection must be closed because it could not.
func (c *conn) auditLogin(mechanism string) error {
	if err := c.server.options.Audit.Login(c.session.Actor(c.clientID), mechanism, nil); err != nil {
		return badRequest{err}
	}
	return nil
}

// auditFailedLogin records a failure, in the name that the client has claimed, if any.
func (c *conn) auditFailedLogin(user, mechanism string, failure error) {
	actor := c.session.Actor(c.clientID)
	actor.Principal = ""
	if user != "" {
		actor.Principal = auth.UserPrefix + user
	}
	_ = c.server.options.Audit.Login(actor, mechanism, failure) // It returns the failure.
}

// auditFailedHandshake leaves out the addresses in an error of the network, whose ports would keep repeats from folding.
func (c *conn) auditFailedHandshake(err error) {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	}
	c.auditFailedLogin("", certificateMechanism, err)
}

// maybeAuditUnfinishedLogin is called with the reason for which a SASL connection has ended. Every failed login ends its connection,
// but a client that has seen it coming may hang up before the broker says so.
func (c *conn) maybeAuditUnfinishedLogin(cause error) {
	login := c.session.Login
	if !c.server.options.Audit.Covers(audit.Authenticate) || login.Done() {
		return
	}
	mechanism, user, refused := login.Attempt()
	_, isBadRequest := errors.AsType[badRequest](cause)
	switch {
	case refused && mechanism == "":
		c.auditFailedLogin(user, mechanism, errors.New("the mechanism is not on offer"))
	case refused && login.Cause() != nil:
		c.auditFailedLogin(user, mechanism, login.Cause())
	case refused:
		c.auditFailedLogin(user, mechanism, errors.New("the credentials were refused"))
	case mechanism != "":
		c.auditFailedLogin(user, mechanism, errors.New("the client did not finish the login"))
	case isBadRequest:
		c.auditFailedLogin(user, mechanism, errors.New("the client did not use SASL"))
	}
}
