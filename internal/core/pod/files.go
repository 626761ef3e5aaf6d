package pod

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/selinux/go-selinux/label"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// The files in /etc that Docker would supply, were the pod's network Docker's. A mount in a
// container's config, such as the kubelet's /etc/hosts, takes the place of ours.
const (
	hostnameFile = "hostname"
	hostsFile    = "hosts"
	resolvFile   = "resolv.conf"
)

func (s *Store) filesDir(id string) string { return filepath.Join(s.stateDir, "etc", id) }

func (s *Store) writeFiles(p *Pod, dns *runtimeapi.DNSConfig) error {
	hosts, hostsErr := nodeFile(hostsFile)
	resolv, resolvErr := translate.ResolvConf(dns), error(nil)
	if dns == nil {
		resolv, resolvErr = nodeFile(resolvFile)
	}
	dir := s.filesDir(p.ID)
	err := errors.Join(hostsErr, resolvErr, os.MkdirAll(dir, 0o700))
	for name, text := range map[string][]byte{hostnameFile: []byte(p.Placement.GetHostname() + "\n"), hostsFile: hosts, resolvFile: resolv} {
		if path := filepath.Join(dir, name); err == nil {
			// Any user in the pod must be able to read it, whatever our umask.
			err = errors.Join(os.WriteFile(path, text, 0o600), os.Chmod(path, 0o644))
			if users := translate.PodUsers(p.Sandbox); users != nil && err == nil {
				err = os.Chown(path, int(users.UIDs.HostID), int(users.GIDs.HostID))
			}
		}
	}
	if err == nil && p.Placement.GetMountLabel() != "" {
		// Under SELinux no container may read the state folder's own label. Each may have a level of its own.
		err = label.Relabel(dir, p.Placement.GetMountLabel(), true)
	}
	if err != nil {
		return fmt.Errorf("write the pod's /etc files: %w", err)
	}
	return nil
}

// Files maps each file's path in a container to its path on the node.
func (s *Store) Files(p *Pod) map[string]string {
	if p.Placement.GetDockerHasFiles() {
		return nil // Docker has its files, and shares them itself.
	}
	files := map[string]string{}
	for _, name := range []string{hostnameFile, hostsFile, resolvFile} {
		files[filepath.Join("/etc", name)] = filepath.Join(s.filesDir(p.ID), name)
	}
	return files
}

func nodeFile(name string) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join("/etc", name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}
