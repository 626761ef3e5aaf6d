# The deb and the rpm that take the place of cri-dockerd's, with its program's name and its units' names.
name: dockshim-cri-dockerd
arch: ${GOARCH}
version: ${VERSION}
section: admin
maintainer: The dockshim project
homepage: https://github.com/dockshim/dockshim
description: |-
  dockshim, as a replacement for cri-dockerd
  dockshim lets a kubelet run its pods on Docker. This package gives it the names that installers expect of cri-dockerd.
provides: [cri-dockerd]
replaces: [cri-dockerd]
contents:
  - {src: usr/bin/dockshim, dst: /usr/bin/cri-dockerd}
  - {src: cri-dockerd, dst: /usr/bin/dockshim, type: symlink}
  - {src: packaging/cri-dockerd/cri-docker.service, dst: /usr/lib/systemd/system/cri-docker.service, file_info: {mode: 0644}}
  - {src: packaging/cri-dockerd/cri-docker.socket, dst: /usr/lib/systemd/system/cri-docker.socket, file_info: {mode: 0644}}
scripts:
  preremove: packaging/cri-dockerd/preremove
overrides:
  deb:
    conflicts: [cri-dockerd, dockshim]
    scripts:
      postinstall: packaging/cri-dockerd/postinstall
  rpm:
    conflicts: [dockshim]
# rpm removes cri-dockerd, which stops these units, only after our postinstall.
rpm:
  scripts:
    posttrans: packaging/cri-dockerd/postinstall
