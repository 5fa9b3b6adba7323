//go:build packages

package packages

import (
	"debug/buildinfo"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

func TestTheArchiveWorksAsItsReadmeSays(t *testing.T) {
	t.Parallel()
	m := boot(t)
	m.want("cd /dist && sha256sum --check SHA256SUMS", name+".deb: OK\n"+name+".rpm: OK\n"+name+".tar.gz: OK")

	m.run("tar -C /root -xzf /dist/" + name + ".tar.gz")
	const dir = "/root/" + name
	checkLinks(t, m.path(dir))
	checkNotices(t, m.path(dir+"/klamm"), m.path(dir))
	readme := read(t, m.path(dir+"/README.md"))
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readme, -1)
	if len(blocks) != 2 {
		t.Fatalf("the README has %d blocks of commands, want one for each of two terminals", len(blocks))
	}

	m.run("cd " + dir + "; (" + blocks[0][1] + ") >/root/serve.log 2>&1 &")
	m.await(dir+"/klamm ready", "ready")
	if out := m.run("cd " + dir + "; " + blocks[1][1]); !strings.HasSuffix(out, "\nhello") {
		t.Errorf("the second terminal shows %q, want the record at the end", out)
	}
	m.run("test -d " + dir + "/data")
	if page := m.get("/"); !strings.Contains(page, "<title>") {
		t.Errorf("the console answers %q", page)
	}
}

// get returns the whole answer of the HTTP port at its default address.
func (m *machine) get(path string) string {
	m.t.Helper()
	return m.run(`exec 3<>/dev/tcp/127.0.0.1/8092; printf 'GET ` + path + ` HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n' >&3; cat <&3`)
}

// checkNotices requires the file of notices in dir to have a licence for each module that the binary records.
func checkNotices(t *testing.T, binary, dir string) {
	t.Helper()
	info, err := buildinfo.ReadFile(binary)
	check(t, err)
	want := []string{"Mozilla Public License", "The Go Authors", ": NOTICE\n", ": zstd/internal/xxhash/LICENSE.txt\n"}
	for _, module := range info.Deps {
		want = append(want, module.Path+"@"+module.Version+": LICEN")
	}
	notices := read(t, path.Join(dir, "THIRD-PARTY-NOTICES"))
	for _, text := range want {
		if !strings.Contains(notices, text) {
			t.Errorf("the notices lack %q", text)
		}
	}
}

// checkLinks requires each relative link in the pages under dir to lead to a file that is there too.
func checkLinks(t *testing.T, dir string) {
	t.Helper()
	files, links := os.DirFS(dir), 0
	link, code := regexp.MustCompile(`\]\(([^)#:]+)[#)]`), regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	check(t, fs.WalkDir(files, ".", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(page) != ".md" {
			return err
		}
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, path.Join(dir, page)), ""), -1) {
			links++
			if _, err := fs.Stat(files, path.Join(path.Dir(page), match[1])); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			}
		}
		return nil
	}))
	if links == 0 {
		t.Errorf("no page under %s has a link", dir)
	}
}
