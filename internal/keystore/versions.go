package keystore

import (
	"crypto/tls"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
)

// ApplyVersionsAndSuites applies ssl.enabled.protocols and ssl.cipher.suites. As in Java, a list of suites also turns off
// each TLS version for which it names none.
func ApplyVersionsAndSuites(cfg *tls.Config, settings *config.Security) error {
	allSuites := len(settings.CipherSuites) == 0
	hasSuite := map[uint16]bool{tls.VersionTLS12: allSuites, tls.VersionTLS13: allSuites}
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(settings.CipherSuites, suite.Name) {
			cfg.CipherSuites = append(cfg.CipherSuites, suite.ID)
			hasSuite[slices.Max(suite.SupportedVersions)] = true
		}
	}

	// The range starts out empty, and each usable version widens it.
	cfg.MinVersion, cfg.MaxVersion = tls.VersionTLS13, tls.VersionTLS12
	if hasSuite[tls.VersionTLS12] && slices.Contains(settings.EnabledProtocols, "TLSv1.2") {
		cfg.MinVersion = tls.VersionTLS12
	}
	if hasSuite[tls.VersionTLS13] && slices.Contains(settings.EnabledProtocols, "TLSv1.3") {
		cfg.MaxVersion = tls.VersionTLS13
	}
	if cfg.MinVersion > cfg.MaxVersion {
		return errors.New("ssl.enabled.protocols and ssl.cipher.suites leave no safe suite of TLS 1.2 or 1.3")
	}
	return nil
}
