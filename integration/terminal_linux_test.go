package integration

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/integration/process"
)

// openTerminal returns a pseudo-terminal's two ends.
func (u *user) openTerminal() (screen, device *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	u.must(err)
	u.Cleanup(func() { screen.Close() })
	u.must(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	u.must(err)
	device, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	u.must(err)
	return screen, device
}

func TestServeLogsReadablyOnATerminal(t *testing.T) {
	t.Parallel()
	c, err := process.New(process.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	u, n := connect(t, c), c.Node(1)
	screen, device := u.openTerminal()
	cmd := exec.CommandContext(u.ctx, n.Command[0], n.Command[1:]...)
	cmd.Stderr = device
	child, err := process.Spawn(cmd)
	u.must(err)
	defer child.Kill()
	u.must(device.Close())

	colours := regexp.MustCompile("\x1b\\[[0-9;]*m")
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if line := colours.ReplaceAllString(lines.Text(), ""); strings.Contains(line, n.Addr) {
			u.equal(line, regexp.MustCompile(`^\d\d:\d\d:\d\d INF \w`).MatchString(line), true)
			return
		}
	}
	t.Fatal("it never said where to connect")
}
