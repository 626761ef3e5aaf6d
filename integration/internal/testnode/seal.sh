#!/bin/bash
# seal.sh CMD...: runs CMD, as root, in a throw-away Linux node, and exits with its status.
#
# The node has PID, mount, network, IPC, UTS and cgroup namespaces of its own, no route out, and private
# /dev, /run, /etc, /opt, /usr/local/bin, /var/lib and /var/log. It is removed, with all that runs in it, when CMD ends, when
# this script is signalled, or when its standard input closes, as it does if the caller dies.
# Sysctls that no namespace covers are still the host's.
set -euo pipefail

cgroup2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# delegate CGROUP: steps aside into a leaf, as cgroup v2 demands, and hands every controller down.
delegate() {
  mkdir "$1/init.scope"
  echo $$ >"$1/init.scope/cgroup.procs"
  local controllers controller
  read -ra controllers <"$1/cgroup.controllers"
  for controller in "${controllers[@]}"; do echo "+$controller" >"$1/cgroup.subtree_control"; done
}

# Prints, for each hierarchy, its mount point and the cgroup under which the node's own is made: the
# caller's, so that the caller's limits hold, wherever that cgroup may have children with controllers.
hierarchies() {
  local controller path mount
  if ! cgroup2; then
    while IFS=: read -r _ controller path; do
      mount=/sys/fs/cgroup/${controller#name=}
      [[ -n $controller ]] || mount=/sys/fs/cgroup/unified
      [[ ! -d $mount ]] || echo "$mount $mount${path%/}"
    done </proc/self/cgroup
  else
    echo "/sys/fs/cgroup ${scope:-/sys/fs/cgroup}"
  fi
}

make_cgroups() {
  local mount parent file
  while read -r mount parent; do
    mkdir "$parent/$name"
    echo "$mount $parent/$name" >>"$dir/cgroups"
    for file in cpuset.cpus cpuset.mems; do
      cgroup2 || [[ ! -f $parent/$file ]] || cat "$parent/$file" >"$parent/$name/$file"
    done
  done < <(hierarchies)
}

remove() {
  trap '' INT TERM HUP PIPE
  set +e
  local cgroup try children
  mapfile -t children < <(jobs -p)
  disown -a
  kill -KILL "${children[@]}" 2>/dev/null
  # The kernel takes a moment to end the node's processes, and a frozen one cannot end at all.
  while read -r _ cgroup; do
    find "$cgroup" -name freezer.state -exec sh -c 'echo THAWED >"$1"' - {} \;
  done <"$dir/cgroups"
  while read -r _ cgroup; do
    for ((try = 0; try < 600; try++)); do
      find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null
      [[ -d $cgroup ]] || continue 2
      sleep 0.1
    done
    echo "could not remove $cgroup" >&2
  done <"$dir/cgroups"
  rm -rf --one-file-system "$dir"
}

supervise() {
  dir=$(mktemp -d /var/tmp/dockshim-node-XXXXXX)
  name=${dir##*/}
  touch "$dir/cgroups"
  trap remove EXIT
  trap 'exit 130' INT TERM HUP
  make_cgroups
  { read -r _ || kill -TERM $$; } <&0 &
  unshare --pid --fork --kill-child --mount --net --ipc --uts --mount-proc \
    bash "$0" --join "$dir" "$@" </dev/null &
  wait $!
}

mount_cgroups() {
  local mount controller
  if [[ $(<"$dir/cgroups") == "/sys/fs/cgroup "* ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    delegate /sys/fs/cgroup
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r mount _; do
    mkdir "$mount"
    case ${mount##*/} in
    unified) mount -t cgroup2 cgroup2 "$mount" ;;
    systemd) mount -t cgroup -o none,name=systemd cgroup "$mount" ;;
    *,*)
      mount -t cgroup -o "${mount##*/}" cgroup "$mount"
      for controller in $(tr , ' ' <<<"${mount##*/}"); do ln -s "$mount" "/sys/fs/cgroup/$controller"; done
      ;;
    *) mount -t cgroup -o "${mount##*/}" cgroup "$mount" ;;
    esac
  done <"$dir/cgroups"
}

# The device files are copies, so that one which a test makes or removes is the node's alone.
mount_dev() {
  mkdir "$dir/dev"
  mount -t tmpfs tmpfs "$dir/dev"
  cp --archive --one-file-system /dev/. "$dir/dev"
  mount -t devpts -o ptmxmode=666 devpts "$dir/dev/pts"
  mount -t tmpfs tmpfs "$dir/dev/shm"
  mount --no-mtab --move "$dir/dev" /dev
}

boot() {
  local private
  mount -t sysfs sysfs /sys
  mount_cgroups
  mount_dev
  mount -t tmpfs tmpfs /run
  for private in /var/lib /var/log /opt /usr/local/bin; do
    mkdir -p "$dir/fs$private"
    mount --bind "$dir/fs$private" "$private"
  done
  mkdir -p "$dir/etc/upper" "$dir/etc/work"
  mount -t overlay -o "lowerdir=/etc,upperdir=$dir/etc/upper,workdir=$dir/etc/work" overlay /etc
  rm -rf /etc/{docker,containerd,cni,cdi,crictl.yaml,dockshim,default/dockshim,hosts,resolv.conf}
  mount --make-rshared /
  echo node >/proc/sys/kernel/hostname
  printf '%s\n' "127.0.0.1 localhost" "192.0.2.10 node" >/etc/hosts
  echo "nameserver 127.0.0.1" >/etc/resolv.conf
  # With forwarding already on, Docker leaves the FORWARD policy at ACCEPT.
  echo 1 >/proc/sys/net/ipv4/ip_forward
  # A node address and a default route, both on a veth pair that ends inside the node.
  ip -batch - <<IP
link set lo up
link add eth0 type veth peer name eth0-end
addr add 192.0.2.10/24 dev eth0
link set eth0 up
link set eth0-end up
route add default dev eth0
IP
  export HOME=/var/lib/home TMPDIR=/var/lib/tmp
  mkdir "$HOME" "$TMPDIR"
}

case $1 in
--scope)
  scope=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
  delegate "$scope"
  supervise "${@:2}"
  ;;
--join) # as the node's init: a cgroup namespace is rooted where its maker stands
  while read -r _ cgroup; do echo $$ >"$cgroup/cgroup.procs"; done <"$2/cgroups"
  exec unshare --cgroup bash "$0" --boot "${@:2}"
  ;;
--boot)
  dir=$2
  boot
  # Not exec: init stays, to reap orphans.
  "${@:3}"
  exit
  ;;
*)
  if cgroup2 && [[ -d /run/systemd/system ]]; then
    exec systemd-run --quiet --scope --collect -p Delegate=yes -p TasksMax=infinity bash "$0" --scope "$@"
  fi
  supervise "$@"
  ;;
esac
