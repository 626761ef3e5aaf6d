package docker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"
)

// bridgeNameOption names a network's bridge. Without it, Docker makes a name from the network's id.
const bridgeNameOption = "com.docker.network.bridge.name"

// Bridges names the interfaces of Docker's bridge networks.
func (c *Client) Bridges(ctx context.Context) ([]string, error) {
	networks, err := call(ctx, c, "list_networks", func(ctx context.Context, api *client.Client) ([]network.Summary, error) {
		return api.NetworkList(ctx, network.ListOptions{})
	})
	var names []string
	for _, n := range networks {
		if n.Driver == network.NetworkBridge {
			names = append(names, cmp.Or(n.Options[bridgeNameOption], fmt.Sprintf("br-%.12s", n.ID)))
		}
	}
	return names, err
}
