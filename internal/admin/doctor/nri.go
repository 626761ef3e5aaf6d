package doctor

import (
	"github.com/dockshim/dockshim/internal/feature/nri"
	pb "github.com/dockshim/dockshim/proto"
)

// checkNRI takes the daemon's word. Without one, it looks for what would keep a daemon from the socket.
func checkNRI(config Config) *pb.Finding {
	const c check = "nri"
	if config.NRISocket == "" {
		return c.ok("off, by --nri=false")
	}
	var health nri.Health
	if config.NRIHealth != nil {
		health = config.NRIHealth()
	} else {
		health.Socket = nri.CheckSocket(config.NRISocket)
	}
	switch {
	case health.Failure != nil:
		return c.fail("no pod or container can be made: "+health.Failure.Error(), "fix that and restart dockshim, or set --nri=false")
	case health.Socket != nil:
		return c.warn("plugins cannot connect to dockshim: "+health.Socket.Error(),
			"turn NRI off in any other runtime on this node, or give dockshim and its plugins another --nri-socket; then restart dockshim")
	}
	return c.ok("plugins connect at " + config.NRISocket)
}
