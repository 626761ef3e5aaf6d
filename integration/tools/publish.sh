# shellcheck shell=bash
# Functions that write images straight into the layout of a registry's storage folder. A script that
# sources this has the arguments BIN and STORE, and goes on in an empty folder.
umask 022
bin=$(realpath "$1") store=$(realpath -m "$2")/docker/registry/v2
arch=$(dpkg --print-architecture)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

digest() { sha256sum <"$1" | cut -d' ' -f1; }
describe() { printf '{"mediaType":"application/vnd.docker.%s","size":%d,"digest":"sha256:%s"}' "$1" "$(stat -c %s "$2")" "$(digest "$2")"; }

# link FILE FOLDER: stores FILE as a blob and points FOLDER at it. FOLDER's "@" stands for the digest.
link() {
  local sum
  sum=$(digest "$1")
  mkdir -p "$store/blobs/sha256/${sum:0:2}/$sum" "${2/%@/sha256/$sum}"
  cp "$1" "$store/blobs/sha256/${sum:0:2}/$sum/data"
  printf 'sha256:%s' "$sum" >"${2/%@/sha256/$sum}/link"
}

# publish ROOTFS REPOSITORY:TAG[,TAG]... [FIELDS]: FIELDS is part of a JSON image config. Each call makes a distinct image.
publish() {
  local repository=$store/repositories/${2%:*} tags=${2#*:} tag
  if [[ ! -e $1.tar ]]; then
    tar -C "$1" --owner 0 --group 0 --numeric-owner -cf "$1.tar" .
    gzip -1nk "$1.tar"
  fi
  cat >config <<JSON
{"architecture":"$arch","os":"linux","created":"2024-01-01T00:00:00Z","history":[{"comment":"a stand-in for $2"}],
"config":{"Env":["PATH=/usr/sbin:/usr/bin:/sbin:/bin"],${3:-$shell}},
"rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$1.tar")"]}}
JSON
  cat >manifest <<JSON
{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json",
"config":$(describe container.image.v1+json config),"layers":[$(describe image.rootfs.diff.tar.gzip "$1.tar.gz")]}
JSON
  link config "$repository/_layers/@"
  link "$1.tar.gz" "$repository/_layers/@"
  link manifest "$repository/_manifests/revisions/@"
  for tag in ${tags//,/ }; do link manifest "$repository/_manifests/tags/$tag/current"; done
}

# add ROOTFS FOLDER PROGRAM...: copies programs of this machine into FOLDER, with their libraries.
add() {
  mkdir -p "$1/$2"
  cp -L "${@:3}" "$1/$2"
  ldd "${@:3}" | grep '^\s' | grep -o '/[^ ]*' | sort -u | xargs cp --parents -L -t "$1"
}

shell='"Cmd":["sh"]' e2e=e2e-test-images

# make_box: fills the folder "box" with busybox and a few accounts.
make_box() {
  mkdir -p box/{etc,tmp,home,root,var/run,var/www}
  chmod 1777 box/tmp
  add box bin "$bin/busybox"
  for applet in $("$bin/busybox" --list); do [[ -e box/bin/$applet ]] || ln box/bin/busybox "box/bin/$applet"; done
  add box usr/bin /usr/bin/{pgrep,ipcs} # Debian's busybox lacks these two
  printf '%s\n' root:x:0:0::/root:/bin/sh www-data:x:33:33::/var/www:/bin/false nobody:x:65534:65534::/home:/bin/false >box/etc/passwd
  printf '%s\n' root:x:0: wheel:x:10:root www-data:x:33: nogroup:x:65534: >box/etc/group
  echo hello >box/var/www/index.html
}

# make_web PORT: fills the folder "webPORT" with a copy of "box", and an nginx that listens on that port.
make_web() {
  local port=$1
  cp -a box "web$port"
  add "web$port" usr/sbin "$bin/nginx"
  mkdir -p "web$port"/{etc/nginx,var/lib/nginx,var/log/nginx}
  echo "daemon off; pid /var/run/nginx.pid; events {} http { access_log off; server { listen $port; root /var/www; } }" \
    >"web$port/etc/nginx/nginx.conf"
}
