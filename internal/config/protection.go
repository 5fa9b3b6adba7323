package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file finds the security settings that would not do what they say. Each either stops the start or gets a note in the log.
//
// A "scope" is what stands between "listener.name." and a setting's name. It is a listener, or a listener and a mechanism.

const (
	jaasSetting       = "sasl.jaas.config"
	clientAuthSetting = "ssl.client.auth"
	// defaultListener is the name of the client listener of a broker that was given none.
	defaultListener = "PLAINTEXT"
)

func passwordMechanisms() []string { return []string{Plain, ScramSHA256, ScramSHA512} }

func supportedMechanisms() []string { return append(passwordMechanisms(), OAuthBearer, GSSAPI) }

// clientSecurity returns the settings of each listener that serves clients.
func (b *Broker) clientSecurity() []Security {
	var all []Security
	for _, l := range b.Listeners {
		if !slices.Contains(b.ControllerListenerNames, l.Name) {
			all = append(all, b.Security(l.Name))
		}
	}
	if all == nil {
		return []Security{b.Security(defaultListener)}
	}
	return all
}

func (s *Security) offers(mechanism string) bool {
	return s.SASL && slices.Contains(s.Mechanisms, mechanism)
}

func (s *Security) offersSCRAM() bool { return s.offers(ScramSHA256) || s.offers(ScramSHA512) }

// listenerNames returns, in lower case, every name that a listener's prefix can refer to.
func (b *Broker) listenerNames() []string {
	names := append([]string{defaultListener, b.SecurityInterBrokerProtocol}, b.ControllerListenerNames...)
	for _, l := range b.Listeners {
		names = append(names, l.Name)
	}
	return splitList(strings.ToLower(strings.Join(names, ",")))
}

// scopesOf returns every valid scope for these listeners.
func scopesOf(listeners []string) []string {
	scopes := slices.Clone(listeners)
	for _, listener := range listeners {
		for _, mechanism := range supportedMechanisms() {
			scopes = append(scopes, listener+"."+strings.ToLower(mechanism))
		}
	}
	return scopes
}

// restoreScopeSpelling restores the underscores and dashes of a scope, which turn into dots on their way through a variable's name:
// "sasl.ssl.scram.sha.256" is "sasl_ssl.scram-sha-256".
func restoreScopeSpelling(scope string, listeners []string) string {
	scope = strings.ToLower(scope)
	scopes, dotted := scopesOf(listeners), strings.NewReplacer("_", ".", "-", ".")
	i := slices.IndexFunc(scopes, func(known string) bool { return dotted.Replace(known) == dotted.Replace(scope) })
	if i < 0 || slices.Contains(scopes, scope) {
		return scope
	}
	return scopes[i]
}

// plainJAASName is the setting that holds a listener's users of PLAIN.
func plainJAASName(listener string) string { return jaasName(listener, Plain) }

// jaasName is the setting that holds a listener's JAAS entry for one mechanism.
func jaasName(listener, mechanism string) string {
	return listenerPrefix + strings.ToLower(listener+"."+mechanism) + "." + jaasSetting
}

// listenersWithoutUsers returns the client listeners that offer PLAIN and have not been given its users.
func (l *loader) listenersWithoutUsers() (names []string) {
	for _, s := range l.broker().clientSecurity() {
		if s.offers(Plain) && l.static[plainJAASName(s.Listener)] == "" {
			names = append(names, s.Listener)
		}
	}
	return names
}

// resolveUnprefixedJAAS handles a sasl.jaas.config whose prefix names no mechanism. Kafka ignores such a setting, and would
// not start without another source of users. It therefore counts only for a listener that has no other users, and only if it
// can be meant for just that listener.
func (l *loader) resolveUnprefixedJAAS() {
	offering := slices.DeleteFunc(l.broker().clientSecurity(), func(s Security) bool { return !s.offers(Plain) })
	used := map[string]string{}
	for _, listener := range l.listenersWithoutUsers() {
		name := listenerPrefix + strings.ToLower(listener) + "." + jaasSetting
		if l.static[name] == "" && len(offering) == 1 {
			name = jaasSetting
		}
		if l.static[name] != "" {
			l.static[plainJAASName(listener)] = l.static[name]
			used[name] = plainJAASName(listener)
		}
	}

	listeners := l.broker().listenerNames()
	for _, name := range slices.Sorted(maps.Keys(l.static)) {
		s, scope := findStatic(name)
		switch {
		case s.name != jaasSetting:
		case scope != "" && !slices.Contains(listeners, scope):
			// Either its prefix names a mechanism, which is right, or it names no listener, which is reported elsewhere.
		case used[name] != "":
			l.notef("%q is taken as %q; write that, since Kafka ignores it without the prefix", name, used[name])
		default:
			l.notef("%q is ignored, as in Kafka: give the users in listener.name.NAME.plain.%s", name, jaasSetting)
		}
	}
}

// checkMechanisms refuses a mechanism that Klamm lacks or that is not set up, if a client listener would offer it.
func (b *Broker) checkMechanisms() error {
	for _, s := range b.clientSecurity() {
		isLacking := func(mechanism string) bool { return !slices.Contains(supportedMechanisms(), mechanism) }
		if s.SASL && slices.ContainsFunc(s.Mechanisms, isLacking) {
			return fmt.Errorf("listener %q: each of sasl.enabled.mechanisms must be one of %s",
				s.Listener, strings.Join(supportedMechanisms(), ", "))
		}
		if err := errors.Join(s.checkOAuth(), s.checkKerberos()); err != nil {
			return fmt.Errorf("listener %q: %w", s.Listener, err)
		}
	}
	return nil
}

// settingsOfUnknownListeners returns the settings whose prefix names no listener.
func (b *Broker) settingsOfUnknownListeners() (names []string) {
	scopes := scopesOf(b.listenerNames())
	for _, name := range slices.Sorted(maps.Keys(b.static)) {
		_, scope := findStatic(name)
		if scope != "" && !slices.Contains(scopes, scope) {
			names = append(names, name)
		}
	}
	return names
}

// checkUnknownListeners refuses ssl.client.auth=required under a misspelt listener's name, if any TLS listener lets clients
// in without a certificate. That may be the listener that was meant.
func (b *Broker) checkUnknownListeners() error {
	isOpenTLS := func(s Security) bool { return s.TLS && s.ClientAuth != "required" }
	var errs []error
	for _, name := range b.settingsOfUnknownListeners() {
		demands := strings.HasSuffix(name, "."+clientAuthSetting) && b.static[name] == "required"
		if demands && slices.ContainsFunc(b.clientSecurity(), isOpenTLS) {
			errs = append(errs, fmt.Errorf("%.200q names none of the listeners, so clients would get in without a certificate", name))
		}
	}
	return errors.Join(errs...)
}

func (b *Broker) unknownListenerNotes() (notes []string) {
	for _, name := range b.settingsOfUnknownListeners() {
		notes = append(notes, fmt.Sprintf("%.200q names none of the listeners and is ignored", name))
	}
	return notes
}

// unusedProtectionNotes names the security settings that Kafka takes too, but that no listener or authorizer puts to use.
func (b *Broker) unusedProtectionNotes() (notes []string) {
	clients := b.clientSecurity()
	anyClientListener := func(f func(s Security) bool) bool { return slices.ContainsFunc(clients, f) }
	hasSSL := anyClientListener(func(s Security) bool { return s.TLS && !s.SASL })
	hasSASL := anyClientListener(func(s Security) bool { return s.SASL })
	hasSCRAM := anyClientListener(func(s Security) bool { return s.offersSCRAM() })
	hasNames := anyClientListener(func(s Security) bool { return s.SASL || s.TLS && s.ClientAuth != "none" })
	hasACLs := b.AuthorizerClassName != ""
	noteIfUnused := func(name string, unused bool, reason string) {
		if b.static[name] != "" && unused {
			notes = append(notes, fmt.Sprintf("%.200q protects nothing: %s", name, reason))
		}
	}

	peer := b.PeerSecurity()
	peerAsks := peer.TLS && peer.ClientAuth != "none"
	noteIfUnused(clientAuthSetting, b.static[clientAuthSetting] != "none" && !hasSSL && !peerAsks,
		"no client listener has the protocol SSL, and SASL_SSL heeds it only under the listener's prefix")
	for _, s := range clients {
		name := listenerPrefix + strings.ToLower(s.Listener) + "." + clientAuthSetting
		noteIfUnused(name, b.static[name] != "none" && !s.TLS, "the listener has no TLS")
		noteIfUnused(plainJAASName(s.Listener), !s.offers(Plain), "the listener does not offer PLAIN")
	}

	noteIfUnused("sasl.enabled.mechanisms", !hasSASL, "no client listener has SASL")
	hasOAuth := anyClientListener(func(s Security) bool { return s.offers(OAuthBearer) })
	noteIfUnused(jwksURLSetting, !hasOAuth, "no client listener offers OAUTHBEARER")
	noteIfUnused("initial.user.name", !hasSCRAM, "no client listener offers SCRAM")
	noteIfUnused("super.users", !hasACLs, "authorizer.class.name is not set")
	canMatch := hasNames || peer.TLS || slices.Contains(b.SuperUsers, "User:ANONYMOUS")
	noteIfUnused("super.users", hasACLs && !canMatch, "no listener asks clients who they are")
	noteIfUnused("allow.everyone.if.no.acl.found", !hasACLs && !b.AllowEveryoneIfNoACLFound, "authorizer.class.name is not set")
	return notes
}
