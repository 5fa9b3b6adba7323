package api

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/protocol/private"
)

var update = flag.Bool("update", false, "rewrite the API table in docs/compatibility.md")

func TestDocs(t *testing.T) {
	const path, mark = "../../../docs/compatibility.md", "<!-- From the table in broker/internal/api. -->\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := strings.Cut(string(page), mark)
	want := before + mark + "| Key | API | Versions |\n|---|---|---|\n"
	for _, api := range new(Handlers).Table() {
		versions := fmt.Sprint(api.MinVersion)
		if api.MaxVersion > api.MinVersion {
			versions += fmt.Sprint("-", api.MaxVersion)
		}
		if !api.PeerOnly && api.Key < private.FirstKey {
			want += fmt.Sprintf("| %d | %s | %s |\n", api.Key, api.Name(), versions)
		}
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if want != string(page) {
		t.Errorf("%s is stale; run: go test ./broker/internal/api -run TestDocs -update", path)
	}
}
