package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/internal/clientconfig"
)

// resourceError joins the code and message of a response, and names the topic, group or other resource that they are about. It
// is nil if the code is. For the commonest mistakes it says what to do in place of the broker's message.
func resourceError(kind, name string, code error, message string) error {
	if code == nil {
		return nil
	}
	if message == "" {
		message = code.Error()
	}

	unknownTopic := kind == "topic" && errors.Is(code, kerr.UnknownTopicOrPartition)
	switch {
	case unknownTopic, isAny(code, kerr.GroupIDNotFound, kerr.ResourceNotFound):
		return manage.Refusal(code, fmt.Sprintf("there is no %s %q; klamm %s list shows those that exist", kind, name, kind))
	case errors.Is(code, kerr.TopicAlreadyExists):
		return manage.Refusal(code, fmt.Sprintf("topic %q exists already; add --if-not-exists to accept that", name))
	case errors.Is(code, kerr.NonEmptyGroup):
		return manage.Refusal(code, fmt.Sprintf("group %q has members; stop its consumers first", name))
	}
	return fmt.Errorf("%s %q: %w", kind, name, manage.Refusal(code, message))
}

// partitionError is resourceError for a partition.
func partitionError(id partitionID, code error, message string) error {
	return resourceError("partition", id.String(), code, message)
}

// responseError turns the top-level code and message of a response into an error, or nil.
func responseError(code int16, message *string) error { return manage.ResponseError(code, message) }

// stringOrEmpty reads one of the protocol's nullable strings.
func stringOrEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// isRejection reports whether a broker was there and said no, so that waiting will not help.
func isRejection(err error) bool {
	_, coded := errors.AsType[*kerr.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return coded || untrusted || errors.Is(err, clientconfig.ErrNoToken)
}

// explainConnect adds the likeliest cause to a failure to reach the first broker. A listener that wants TLS or a login just closes
// the connection, so the last cases can only guess from the flags.
func (s *session) explainConnect(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	netErr, _ := errors.AsType[*net.OpError](err)
	var advice string
	switch {
	case errors.Is(err, clientconfig.ErrNoToken):
		advice = "check --token-url, --oauth-client-id and the client's secret"
	case errors.Is(err, kerr.SaslAuthenticationFailed) && s.config.mechanism == "oauthbearer":
		advice = "the token may have expired, or be for another cluster; the broker's log has the cause"
	case s.config.mechanism == "gssapi" && netErr == nil:
		advice = "check the ticket or keytab, and that the host's name is the one in the broker's principal; its log may have the cause"
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		advice = "check --user, the password and --sasl"
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		advice = "choose another mechanism with --sasl"
	case errors.Is(err, kerr.IllegalSaslState):
		advice = "this listener takes no login, so leave out --user"
	case untrusted:
		advice = "give the broker's authority with --tls-ca, and use a host name that its certificate lists"
	case netErr != nil && netErr.Op == "dial":
		advice = "start one with klamm serve, or give its address with --brokers"
	case netErr != nil && netErr.Op == "remote error": // This is how crypto/tls reports an alert from the server.
		advice = "the listener may want a client certificate, which --tls-cert and --tls-key give"
	case s.config.tls && s.config.mechanism == "":
		advice = "the listener may want a login (--user) or a client certificate (--tls-cert), or may not use TLS"
	case s.config.tls:
		advice = "check that the listener uses TLS"
	case isAny(err, context.DeadlineExceeded):
		advice = "a broker answers only once it has joined its cluster, so see its log"
	default:
		advice = "check that this is the port for Kafka clients, and whether it wants --tls or --user"
	}
	return fmt.Errorf("cannot connect to a broker at %s: %w\n%s", s.config.brokers, err, sentence(advice))
}

// explain adds what to do next to a command's error, if the error tells. It returns nil for nil.
func (s *session) explain(err error) error {
	if err == nil {
		return nil
	}
	_, isNetErr := errors.AsType[*net.OpError](err)
	noAnswer := isNetErr || isAny(err, context.DeadlineExceeded, errUndelivered, io.EOF, syscall.ECONNREFUSED)
	dialErr := s.lastDialError.Load()

	var advice string
	switch {
	case isAny(err, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed):
		advice = "log in as another user, or have an administrator allow this with klamm acl create"
	case errors.Is(err, kerr.SecurityDisabled):
		advice = "turn ACLs on in the brokers' settings; see docs/security.md"
	case isAny(err, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.LeaderNotAvailable, kerr.CoordinatorNotAvailable):
		advice = "klamm cluster status shows which brokers are down"
	case errors.Is(err, kerr.MessageTooLarge):
		advice = "raise the topic's limit with klamm topic alter --set max.message.bytes=N"
	case errors.Is(err, kerr.InvalidRecord):
		// kgo drops the broker's message from a Produce response, so the usual reasons have to be named here.
		advice = "a compacted topic needs a key, and a schedule a valid time, such as the header deliver-after=30m; " +
			"a topic that validates schemas needs --schema; for these two, the leader's log has the cause"
	case noAnswer && dialErr != nil:
		advice = (*dialErr).Error()
	case isAny(err, context.DeadlineExceeded, errUndelivered, kerr.RequestTimedOut):
		advice = "look at klamm cluster status, or allow more than " + s.config.timeout.String() + " with --timeout"
	default:
		return err
	}
	return fmt.Errorf("%w\n%s", err, sentence(advice))
}

func sentence(s string) string { return strings.ToUpper(s[:1]) + s[1:] + "." }
