package network

import (
	"context"
	"fmt"
	"time"
)

// statusTimeout is short because the kubelet waits for the answer, and asks again in five seconds.
const statusTimeout = 2 * time.Second

// Health is Status, but not ready while a plugin answers STATUS with an error.
func (n *Network) Health(ctx context.Context) Status {
	status := n.Status()
	if !status.Ready() {
		return status
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if err := n.cni(&pluginRunner{}).GetStatusNetworkList(ctx, status.list); err != nil {
		return Status{Problem: fmt.Errorf("%s: a plugin says that network %q is not ready: %w", status.File, status.Name, err)}
	}
	return status
}
