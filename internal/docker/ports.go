package docker

import (
	"context"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// PublishedPort is a port of the node that a container holds, as after docker run -p.
type PublishedPort struct {
	Container    string // Its name.
	Protocol, IP string
	Port         int32
}

// PublishedPorts lists those of the running containers. A stopped one holds none.
func (c *Client) PublishedPorts(ctx context.Context) ([]PublishedPort, error) {
	running, err := call(ctx, c, "list_ports", func(ctx context.Context, api *client.Client) ([]container.Summary, error) {
		return api.ContainerList(ctx, container.ListOptions{})
	})
	var ports []PublishedPort
	for _, summary := range running {
		for _, port := range summary.Ports {
			if port.PublicPort != 0 { // The others are only exposed.
				ports = append(ports, PublishedPort{Container: NameOf(summary), Protocol: port.Type, IP: port.IP, Port: int32(port.PublicPort)})
			}
		}
	}
	return ports, err
}
