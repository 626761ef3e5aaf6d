# The deb and the rpm. packaging/package runs nfpm in a folder that packaging/install has filled.
name: dockshim
arch: ${GOARCH}
version: ${VERSION}
section: admin
maintainer: The dockshim project
homepage: https://github.com/dockshim/dockshim
description: |-
  Kubernetes container runtime (CRI) over Docker Engine
  dockshim lets a kubelet run its pods on Docker.
contents:
  - {src: usr/bin/dockshim, dst: /usr/bin/dockshim}
  - {src: usr/bin/containerd-shim-dockshim-v1, dst: /usr/bin/containerd-shim-dockshim-v1}
  - {src: usr/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: usr/lib/tmpfiles.d/*, dst: /usr/lib/tmpfiles.d/}
  - {src: usr/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: usr/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: usr/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: usr/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: packaging/dockshim.default, dst: /etc/default/dockshim, type: config|noreplace, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/postinstall
  preremove: packaging/preremove
overrides:
  deb:
    # Only suggested: installing dockshim must never replace a node's Docker.
    suggests: [docker.io | docker-ce, containernetworking-plugins | kubernetes-cni]
