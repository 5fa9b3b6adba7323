#!/bin/sh
# Usage: boot.sh ROOT DIST
# Runs as PID 1 of new namespaces. It builds a root in memory on the empty directory ROOT, with DIST at /dist, and becomes systemd there.
set -eu
umask 022
[ $$ = 1 ]

mount -t tmpfs -o mode=755 root "$1"
cd "$1"
mkdir -p dev dist proc root run sys var/log var/tmp .old
mkdir -m 1777 tmp
for dir in bin sbin lib lib64; do
	ln -s "usr/$dir" "$dir"
done
mount --bind -o ro "$2" dist

# The host's programs, settings and package database show through, and every change stays in memory.
for dir in usr etc var/lib/dpkg; do
	mkdir -p "$dir" ".upper/$dir" ".work/$dir"
	mount -t overlay -o "lowerdir=/$dir,upperdir=.upper/$dir,workdir=.work/$dir" overlay "$dir"
done

# The host's units and generators are hidden, since some of them would set up the kernel, which is shared. Only these few are left.
for dir in etc/systemd usr/lib/systemd/system usr/lib/systemd/system-generators etc/dpkg/dpkg.cfg.d; do
	mount -t tmpfs -o mode=755 empty "$dir"
done
for unit in sysinit.target basic.target multi-user.target shutdown.target sockets.target network-online.target \
	systemd-journald.service systemd-journald.socket; do
	cp "/usr/lib/systemd/system/$unit" usr/lib/systemd/system
done
mkdir etc/systemd/system
printf '[Journal]\nReadKMsg=no\nAudit=no\n' >etc/systemd/journald.conf
rm -f etc/hosts etc/resolv.conf etc/machine-id
printf '127.0.0.1 localhost\n127.0.0.11 kafka-1\n127.0.0.12 kafka-2\n127.0.0.13 kafka-3\n' >etc/hosts

mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ip link set lo up

pivot_root . .old
umount --lazy /.old
exec env -i container=test /usr/bin/setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control,-audit_read \
	/usr/lib/systemd/systemd --unit=systemd-journald.service
