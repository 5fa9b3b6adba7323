package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestConsumeWithExitStopsAtDamage(t *testing.T) {
	sh, c := startShell(t)
	sh.ok("topic create orders")
	for _, value := range []string{"first", "second", "third"} {
		sh.fed(value + "\n").ok("produce orders")
	}

	c.Node(1).Stop()
	path := filepath.Join(c.Node(1).DataDir(), "orders-0", "00000000000000000000.log")
	content, err := os.ReadFile(path)
	must(t, err)
	content[bytes.Index(content, []byte("second"))] ^= 1
	must(t, os.WriteFile(path, content, 0o600))
	c.Node(1).Start()

	contains(t, sh.fails("consume orders --exit", "orders-0 is damaged at offset 1").out, "first")
	contains(t, sh.fails("consume orders --exit --contains i", "not searched from offset 1 on").out, "first")
	sh.prints("consume orders --from 2 --exit", "third\n")

	// The metadata still lists the only copy as in sync, so these views must not go by it.
	v := views{sh, c.Node(1)}
	v.shows("topic list", "damaged")
	for _, path := range []string{"/", "/topics"} {
		if page := v.page(path); !strings.Contains(page, ">damaged<") || strings.Contains(page, ">in sync<") {
			t.Errorf("%s does not show the damage in place of \"in sync\":\n%s", path, page)
		}
	}
}
