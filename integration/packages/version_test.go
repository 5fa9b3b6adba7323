//go:build packages

package packages

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

const versionScript = "../../deploy/package/version.sh"

func TestVersionsRiseForDpkgAndRpm(t *testing.T) {
	previous := "0~"
	for i, c := range []struct{ release, want string }{
		{"devel", "0.0.0~20260101000000.devel"},
		{"f39f5ce", "0.0.0~20260101000001.f39f5ce"},
		{"3f9f5ce-dirty", "0.0.0~20260101000002.3f9f5ce.dirty"},
		{"1234567", "0.0.0~20260101000003.1234567"},
		{"v0.0.1", "0.0.1"},
		{"v1.2.0-rc.1", "1.2.0~rc.1"},
		{"v1.2.0-rc.1-4-gabc1234", "1.2.0~rc.1+4.gabc1234"},
		{"v1.2.0-rc.2", "1.2.0~rc.2"},
		{"v1.2.0-rc.10-dirty", "1.2.0~rc.10+0.dirty"},
		{"v1.2.0", "1.2.0"},
		{"v1.2.0-dirty", "1.2.0+0.dirty"},
		{"v1.2.0-9-gfbc1234", "1.2.0+9.gfbc1234"},
		{"v1.2.0-9-gfbc1234-dirty", "1.2.0+9.gfbc1234.dirty"},
		{"v1.2-10-g0bc1234", "1.2.0+10.g0bc1234"},
		{"1.2.1", "1.2.1"},
		{"v1.10", "1.10.0"},
	} {
		got := output(t, versionScript, c.release, fmt.Sprintf("202601010000%02d", i))
		if got != c.want {
			t.Errorf("%s has the version %s, want %s", c.release, got, c.want)
		}
		output(t, "dpkg", "--validate-version", got+"-1")
		output(t, "dpkg", "--compare-versions", previous+"-1", "lt", got+"-1")
		if output(t, "rpm", "--eval", fmt.Sprintf("%%{lua:print(rpm.vercmp(%q, %q))}", previous, got)) != "-1" {
			t.Errorf("rpm does not put %s before %s", previous, got)
		}
		previous = got
	}
}

func TestAReleaseThatCannotBeAFileNameIsRefused(t *testing.T) {
	for _, bad := range []string{"", "v1.2.0 beta", "release/1.2", "v1.2.0\n"} {
		out, err := exec.CommandContext(t.Context(), versionScript, bad, "20260101000000").CombinedOutput()
		if err == nil || !strings.Contains(string(out), "RELEASE=") {
			t.Errorf("%q gave %q and %v, want an error that names RELEASE", bad, out, err)
		}
	}
}
