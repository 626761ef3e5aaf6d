package testnode

import (
	"strings"
)

// The peer's paths. None is the usual one, which dockerd or dockshim would take for its own.
const (
	PeerSocket    = "/run/peer/containerd.sock"
	PeerNRISocket = "/run/peer/nri.sock"
	PeerPluginDir = "/opt/peer/plugins"
)

// The peer's other settings are its defaults, but for what a node without CAP_SYS_RESOURCE needs.
const peerConfig = `version = 3
root = "/var/lib/peer"
state = "/run/peer"
[grpc]
address = "` + PeerSocket + `"
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + Pause + `"
[plugins."io.containerd.nri.v1.nri"]
socket_path = "` + PeerNRISocket + `"
plugin_path = "` + PeerPluginDir + `"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
`

// Peer is containerd's own CRI, beside dockshim. It shows what the right result is.
type Peer struct {
	*CRI
	process *Process
}

// StartPeer starts one, which shares nothing with Docker. More lines of its config go on in the table of CRI's runtime.
func StartPeer(t T, more ...string) *Peer {
	WriteFile(t, "/etc/peer.toml", peerConfig+strings.Join(more, "\n"))
	p := &Peer{CRI: Connect(t, PeerSocket)}
	p.Restart(t)
	return p
}

// Stop stops the peer.
func (p *Peer) Stop(t T) { p.process.Stop(t) }

// Restart stops the peer, if it is running, and starts it.
func (p *Peer) Restart(t T) {
	p.process.Stop(t)
	p.process = StartProcess(t, "peer", Containerd.Command("containerd", "--config", "/etc/peer.toml"))
	p.process.Await(t, p.Ready)
}
