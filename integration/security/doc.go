// Package security tests TLS, SASL, ACLs, quotas and limits from outside, against brokers that it starts on loopback.
package security
