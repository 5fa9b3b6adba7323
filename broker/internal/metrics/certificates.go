package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

func (s scrape) certificates() {
	expiry := desc("certificate_expiry_timestamp_seconds", "When a certificate that a port shows or trusts expires, in Unix time.",
		"listener", "store", "subject")
	for _, c := range s.Certificates() {
		s.out <- prometheus.MustNewConstMetric(expiry, prometheus.GaugeValue, float64(c.NotAfter.Unix()),
			strings.ToValidUTF8(c.Listener, "?"), c.Store, strings.ToValidUTF8(c.Subject, "?"))
	}
}
