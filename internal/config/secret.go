package config

import "github.com/twmb/franz-go/pkg/kmsg"

// MayShow reports whether a setting's value may appear in a log. One that Klamm does not know may hold a password.
func MayShow(resource kmsg.ConfigResourceType, name string) bool {
	s := tableOf(resource).find(name)
	return s != nil && s.typ != password
}
