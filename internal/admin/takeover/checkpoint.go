package takeover

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
)

// checkpoint is the file that cri-dockerd keeps for each sandbox until its network is torn down.
// Its checksum is not verified, as that depends on cri-dockerd's Go type names.
type checkpoint struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Data      struct {
		HostNetwork bool `json:"host_network"`
		Ports       []struct {
			Protocol      string `json:"protocol"`
			ContainerPort int32  `json:"container_port"`
			HostPort      int32  `json:"host_port"`
			HostIP        string `json:"host_ip"`
		} `json:"port_mappings"`
	} `json:"data"`
}

func (i Importer) checkpointPath(id string) string { return filepath.Join(i.dir, "sandbox", id) }

// readCheckpoint returns an empty one when there is no readable one.
func (i Importer) readCheckpoint(id string) (c checkpoint) {
	if data, err := os.ReadFile(i.checkpointPath(id)); err == nil {
		if err := json.Unmarshal(data, &c); err != nil {
			klog.ErrorS(err, "Cannot read cri-dockerd's checkpoint", "path", i.checkpointPath(id))
		}
	}
	return c
}

func (c checkpoint) ports() (ports []*runtimeapi.PortMapping) {
	for _, port := range c.Data.Ports {
		ports = append(ports, &runtimeapi.PortMapping{
			Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[strings.ToUpper(port.Protocol)]),
			ContainerPort: port.ContainerPort, HostPort: port.HostPort, HostIp: port.HostIP,
		})
	}
	return ports
}
