package health

import "slices"

// Protection is what shows whether a broker has been left in the middle of a change of its security settings.
type Protection struct {
	// Unfinished has a phrase for each thing that the broker allows only for the time of such a change.
	Unfinished []string `json:",omitempty"`
	// ACLs is set if the broker enforces them.
	ACLs bool `json:",omitempty"`
	// PeerAuthorities stands for the authorities that the peer port trusts, and PeerSigner for the one that has signed its certificate.
	// They are fingerprints, and empty if there is none.
	PeerAuthorities string `json:",omitempty"`
	PeerSigner      string `json:",omitempty"`
}

// checkProtection reports what brokers say of themselves, and what shows only when they are compared.
func (f *findings) checkProtection(brokers []Broker) {
	reporting := slices.DeleteFunc(slices.Clone(brokers), func(b Broker) bool { return b.Report == nil })
	someHaveACLs := slices.ContainsFunc(reporting, func(b Broker) bool { return b.Report.Protection.ACLs })
	for _, b := range reporting {
		for _, phrase := range b.Report.Protection.Unfinished {
			f.add(UnfinishedChange, "broker %d %s", b.ID, phrase)
		}
		if someHaveACLs && !b.Report.Protection.ACLs {
			f.add(UnfinishedChange, "broker %d enforces no ACLs, unlike others", b.ID)
		}
	}

	if one, other, differ := firstDifference(reporting, func(p Protection) string { return p.PeerAuthorities }); differ {
		f.add(UnfinishedChange, "brokers %d and %d trust different authorities", one, other)
	}
	if one, other, differ := firstDifference(reporting, func(p Protection) string { return p.PeerSigner }); differ {
		f.add(UnfinishedChange, "brokers %d and %d have their certificates from different authorities", one, other)
	}
}

// firstDifference returns two brokers whose values differ. It passes over those that have none.
func firstDifference(brokers []Broker, valueOf func(Protection) string) (one, other int32, differ bool) {
	var first string
	for _, b := range brokers {
		switch value := valueOf(b.Report.Protection); {
		case first == "":
			one, first = b.ID, value
		case value != "" && value != first:
			return one, b.ID, true
		}
	}
	return 0, 0, false
}
