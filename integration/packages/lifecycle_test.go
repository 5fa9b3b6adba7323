//go:build packages

package packages

import (
	"strings"
	"testing"
)

const (
	settingsFile = "/etc/klamm/server.properties"
	mainPID      = "systemctl show --value --property MainPID klamm"
	installDeb   = "dpkg --install /dist/" + name + ".deb"
	// The database of Debian's rpm is empty, so it knows of no /bin/sh.
	rpm = "rpm --force-debian --nodeps"
)

// packageManager has the commands for one format.
type packageManager struct {
	install, upgrade, purge string
	zshCompletion           string
}

func TestTheDebFromInstallToPurge(t *testing.T) {
	t.Parallel()
	m := boot(t)
	m.want("dpkg-deb --show --showformat '${Package} ${Version}' /dist/"+name+".deb", "klamm 1.2.0+3.gabc1234-1")
	testLifecycle(m, packageManager{
		install: installDeb,
		upgrade: `dpkg-deb --raw-extract /dist/` + name + `.deb /root/next
			sed -i 's/^Version: .*/Version: 1.2.1-1/' /root/next/DEBIAN/control
			dpkg-deb -Znone --build /root/next /root/next.deb
			dpkg --install /root/next.deb
			rm -r /root/next*`,
		purge:         "dpkg --purge klamm",
		zshCompletion: "/usr/share/zsh/vendor-completions/_klamm",
	})
}

func TestTheRpmFromInstallToErase(t *testing.T) {
	t.Parallel()
	m := boot(t)
	const file = " /dist/" + name + ".rpm"
	m.want("rpm --query --queryformat '%{NAME} %{EVR}' --package"+file, "klamm 1.2.0+3.gabc1234-1")
	m.want("rpm --query --queryformat '[%{FILENAMES} %{FILEFLAGS:fflags}\n]' --package"+file+" | grep ' c'", settingsFile+" cn")
	testLifecycle(m, packageManager{
		install: rpm + " --install" + file,
		// A reinstallation runs the old and the new scripts, with the arguments that an upgrade gives them.
		upgrade:       rpm + " -vv --reinstall" + file + " 2>/root/rpm.log; grep --quiet '%preun.*execv' /root/rpm.log",
		purge:         rpm + " --erase klamm",
		zshCompletion: "/usr/share/zsh/site-functions/_klamm",
	})
}

func testLifecycle(m *machine, pm packageManager) {
	const (
		state   = "systemctl show --value --property ActiveState klamm"
		consume = "klamm consume orders --exit"
		enabled = "/etc/systemd/system/multi-user.target.wants/klamm.service"
	)

	m.run(pm.install)
	m.want(state, "inactive")
	m.run("test ! -L " + enabled)
	m.want("stat --format '%U:%G %a' /etc/klamm "+settingsFile, "root:klamm 750\nroot:klamm 640")
	m.want("klamm version | cut -d ' ' -f 2", release)
	m.want("head -n 1 "+pm.zshCompletion, "#compdef klamm")
	m.run("grep '^complete -c klamm' /usr/share/fish/vendor_completions.d/klamm.fish")
	m.run(". /usr/share/bash-completion/completions/klamm; complete -p klamm")
	checkLinks(m.t, m.path("/usr/share/doc/klamm"))
	checkNotices(m.t, m.path("/usr/bin/klamm"), m.path("/usr/share/doc/klamm"))

	// No command waits or retries for the broker, since systemctl has.
	m.run("echo num.partitions=1 >>" + settingsFile)
	edited := m.run("cat " + settingsFile)
	m.run("systemctl enable --now klamm; klamm ready; klamm topic create orders; echo first | klamm produce orders")
	m.want(consume, "first")
	m.want("stat --format '%U:%G %a' /var/lib/klamm", "klamm:klamm 750")
	m.want("ss --no-header --listening --tcp --numeric | awk '{print $4}' | sort", "127.0.0.1:8092\n127.0.0.1:9092")

	m.run("systemctl restart klamm; klamm ready; echo second | klamm produce orders")
	m.want(consume, "first\nsecond")

	before := m.run(mainPID)
	if out := m.run(pm.upgrade); !strings.Contains(out, "systemctl restart klamm") {
		m.t.Errorf("the upgrade does not say how to finish it:\n%s", out)
	}
	m.want(mainPID, before)
	m.want("readlink /proc/"+before+"/exe | grep --count '(deleted)'", "1")
	m.want("cat "+settingsFile, edited)
	m.want("stat --format '%U:%G %a' "+settingsFile, "root:klamm 640")
	m.want("systemctl is-enabled klamm", "enabled")
	m.run("systemctl restart klamm; klamm ready")
	m.want(consume, "first\nsecond")

	m.run(pm.purge)
	m.want(state, "inactive")
	m.run("test ! -e /usr/bin/klamm; test ! -e /usr/share/doc/klamm; test ! -e " + settingsFile + "; test ! -L " + enabled)
	m.await(`journalctl --identifier klamm --output cat | grep --count '"message":"stopped"'`, "3")
	m.want("stat --format %U /var/lib/klamm", "klamm")

	m.run(pm.install + "; systemctl start klamm")
	m.want(consume, "first\nsecond")
}
