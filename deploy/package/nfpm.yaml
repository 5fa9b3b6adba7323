# The .deb and the .rpm. deploy/dist.sh sets the variables, and lays out the directory that the paths start from.
name: klamm
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: 1
section: net
maintainer: The Klamm maintainers
license: Apache-2.0
description: |-
  Kafka-compatible message broker
  Klamm speaks Apache Kafka's wire protocol, in one binary that is also the
  command line to operate it. It needs no ZooKeeper and no JVM.
recommends:
  - ca-certificates

# The data directory is left to the unit's StateDirectory, so that no package manager has a claim to it.
contents:
  - {src: klamm, dst: /usr/bin/klamm, file_info: {mode: 0755}}
  - {src: package/klamm.service, dst: /usr/lib/systemd/system/klamm.service, file_info: {mode: 0644}}
  - {dst: /etc/klamm, type: dir, file_info: {mode: 0750, group: klamm}}
  - src: package/server.properties
    dst: /etc/klamm/server.properties
    type: config|noreplace
    file_info: {mode: 0640, group: klamm}
  - src: package/needrestart.conf
    dst: /etc/needrestart/conf.d/klamm.conf
    type: config|noreplace
    file_info: {mode: 0644}
    packager: deb

  - {src: completion.bash, dst: /usr/share/bash-completion/completions/klamm}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/klamm.fish}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_klamm, packager: deb}
  - {src: completion.zsh, dst: /usr/share/zsh/site-functions/_klamm, packager: rpm}

  - {src: manual, dst: /usr/share/doc/klamm, type: tree}
  - {src: manual/LICENSE, dst: /usr/share/doc/klamm/copyright, packager: deb}

scripts:
  preinstall: package/preinstall.sh
  postinstall: package/postinstall.sh
  preremove: package/preremove.sh
  postremove: package/postremove.sh

deb:
  compression: zstd
  predepends:
    - passwd
rpm:
  compression: zstd
  buildhost: localhost
overrides:
  rpm:
    depends:
      - /bin/sh
      - /usr/sbin/useradd
