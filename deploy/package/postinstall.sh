#!/bin/sh
# Nothing is started: a broker that runs before it is configured founds a cluster of its own, and cannot then join another.
# Nothing is restarted: machines often upgrade at the same hour, and a cluster survives the loss of only some of its brokers.
set -e

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	case $(systemctl show --property=ActiveState klamm.service) in
	*=active | *=activating) echo "Klamm runs its old binary until: systemctl restart klamm (on one broker at a time)" ;;
	*) echo "To run Klamm, read /etc/klamm/server.properties, and then: systemctl enable --now klamm" ;;
	esac
fi
