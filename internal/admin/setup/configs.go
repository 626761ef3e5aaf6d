package setup

import (
	"context"
	"path/filepath"
	"strings"

	pb "github.com/dockshim/dockshim/proto"
)

const crictlConfig = "/etc/crictl.yaml"

func (p *Plan) planConfig(context.Context) error {
	return p.planEdit(ConfigFile, pb.EditedFile_YAML, p.options.Settings)
}

func (p *Plan) planCrictl(context.Context) error {
	doc, err := readDocument(crictlConfig, pb.EditedFile_YAML)
	if err != nil {
		return err
	}
	values := map[string]string{}
	if !sameSocket(unquoted(doc.get("runtime-endpoint")), p.socket) {
		values["runtime-endpoint"] = quoted("unix://" + p.socket)
	}
	// Without this key, crictl asks the runtime for images too.
	if images := unquoted(doc.get("image-endpoint")); images != "" && !sameSocket(images, p.socket) {
		values["image-endpoint"] = quoted("unix://" + p.socket)
	}
	// crictl's default, 2 s, is too short to remove a pod on a busy node.
	if timeout := doc.get("timeout"); timeout == "" || timeout == "0" {
		values["timeout"] = "120"
	}
	return p.planEdit(crictlConfig, pb.EditedFile_YAML, values)
}

// sameSocket takes paths or endpoints, of sockets that need not exist.
func sameSocket(a, b string) bool { return socketPath(a) == socketPath(b) }

func socketPath(endpoint string) string {
	path := filepath.Clean(strings.TrimPrefix(endpoint, "unix://"))
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
