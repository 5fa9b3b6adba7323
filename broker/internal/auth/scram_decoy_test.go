package auth

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestDecoysTakeEveryShapeOfTheRealCredentials(t *testing.T) {
	credential := func(iterations int32, salt []byte) *image.CredentialRecord {
		return &image.CredentialRecord{Mechanism: image.ScramSHA256, Iterations: iterations, Salt: salt}
	}
	credentials := map[string]*image.CredentialRecord{
		`^8192 (1[0-9a-z]{25}|[0-9a-z]{20,25})$`: credential(8192, []byte("1x9k2m4p7q0r3s5t8u6v1w2y4z")),
		`^4096 [A-Z2-7]{26}$`:                    credential(4096, []byte("ABCDEFGHIJKLMNOPQRSTUVW234")),
		`^5000 (?s:.){1,24}$`:                    credential(5000, make([]byte, 24)),
	}
	shapes := []credentialShape{{mechanism: image.ScramSHA512, iterations: 9999, saltLength: 64}}
	for _, c := range credentials {
		shapes = append(shapes, shapeOf(c))
	}
	users := scramUsers{image.NewFeed().Current(), func() []credentialShape { return shapes }}
	const names = 90
	matched := 0
	for pattern := range credentials {
		like, before := regexp.MustCompile(pattern), matched
		for i := range names {
			decoy := users.decoy(fmt.Sprint("user", i), image.ScramSHA256)
			if like.MatchString(fmt.Sprintf("%d %s", decoy.Iterations, decoy.Salt)) {
				matched++
			}
		}
		if matched == before {
			t.Errorf("no decoy is like %s", pattern)
		}
	}
	if matched != names {
		t.Errorf("%d of %d decoys are like a real credential", matched, names)
	}
}
