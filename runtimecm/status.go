package runtimecm

import (
	"fmt"
	"slices"

	pb "github.com/dockshim/dockshim/proto"
)

// Cgroup returns, cheaply, the cgroup that counts dockerd's usage, and so the value for the
// kubelet's --runtime-cgroups. It is empty if there is none; it is never the root.
func (m *Manager) Cgroup() string {
	dockerd := m.found.Load().dockerd
	if path, err := m.cgroups.PathOf(dockerd.pid); err == nil && dockerd.alive() && m.cgroups.Accounts(path, dockerd.pid) {
		return path
	}
	return ""
}

// Status says where the runtime is. Its processes start with dockerd and containerd, if they are found.
// It searches /proc, so it is for people to call, not for polling.
func (m *Manager) Status() *pb.RuntimeInfo {
	status := &pb.RuntimeInfo{Cgroup: m.Cgroup(), Notes: m.notes.all()}
	if m.target != nil {
		status.Target = m.target.Path()
	}
	d := m.found.Load()
	helpers, strangers := d.survey(m.cgroups, nil)
	for _, stranger := range strangers {
		status.Notes = append(status.Notes, stranger.Error())
	}
	for _, p := range append(d.running(), helpers...) {
		path, _ := m.cgroups.PathOf(p.pid) // empty if outside our cgroup namespace
		score, err := p.oomScore()
		if err != nil || !p.alive() {
			continue
		}
		status.Processes = append(status.Processes, &pb.RuntimeProcess{Role: p.role, Name: p.name, Pid: int32(p.pid), Cgroup: path, OomScoreAdj: int32(score)})
		if p.role == roleDockerd && status.Cgroup == "" {
			status.Notes = append(status.Notes, fmt.Sprintf("the runtime's usage is unknown: dockerd's cgroup %q is the root, or "+
				"CPU or memory accounting is off for its unit; turn that on, or set --runtime-cgroups", path))
		}
	}
	slices.Sort(status.Notes)
	status.Notes = slices.Compact(status.Notes)
	return status
}
