package runtimecm

import (
	"fmt"
	"slices"
)

// Status says where the runtime is.
type Status struct {
	// Target is the cgroup in which the runtime is kept, or empty if nothing is moved.
	Target string
	// Cgroup is the cgroup that counts dockerd's usage, and so the value for the
	// kubelet's --runtime-cgroups. It is empty if there is none; it is never the root.
	Cgroup string
	// Processes starts with dockerd and containerd, if they are found.
	Processes []Process
	// Notes tell what fails, what is left alone, and why.
	Notes []string
}

// Process is one process of the runtime.
type Process struct {
	Role     string // "dockerd", "containerd", "shim" or "helper"
	Name     string
	PID      int
	Cgroup   string
	OOMScore int // its oom_score_adj
}

// Cgroup returns the Cgroup of a Status, cheaply.
func (m *Manager) Cgroup() string {
	dockerd := m.found.Load().dockerd
	if path, err := m.cgroups.PathOf(dockerd.pid); err == nil && dockerd.alive() && m.cgroups.Accounts(path, dockerd.pid) {
		return path
	}
	return ""
}

// Status searches /proc, so it is for people to call, not for polling.
func (m *Manager) Status() Status {
	status := Status{Cgroup: m.Cgroup(), Notes: m.notes.all()}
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
		status.Processes = append(status.Processes, Process{Role: p.role, Name: p.name, PID: p.pid, Cgroup: path, OOMScore: score})
		if p.role == roleDockerd && status.Cgroup == "" {
			status.Notes = append(status.Notes, fmt.Sprintf("the runtime's usage is unknown: dockerd's cgroup %q is the root, or "+
				"CPU or memory accounting is off for its unit; turn that on, or set --runtime-cgroups", path))
		}
	}
	slices.Sort(status.Notes)
	status.Notes = slices.Compact(status.Notes)
	return status
}
