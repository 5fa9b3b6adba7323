package metrics

import "strings"

func (s scrape) emitCertificates() {
	expiry := describe("certificate_expiry_timestamp_seconds", "When a certificate that a port shows or trusts expires, in Unix time.",
		"listener", "store", "subject")
	for _, certificate := range s.Certificates() {
		// A label must be UTF-8, and these two come from the operator's files.
		listener := strings.ToValidUTF8(certificate.Listener, "?")
		subject := strings.ToValidUTF8(certificate.Subject, "?")
		s.gaugeOf(expiry, float64(certificate.NotAfter.Unix()), listener, certificate.Store, subject)
	}
}
