package image

// SameCredentials is true only if no SCRAM credential has changed between the two images.
func (m *Image) SameCredentials(old *Image) bool {
	return m.security.credentials == old.security.credentials
}
