package pod

import (
	"context"

	pb "github.com/dockshim/dockshim/proto"
)

func (*run) Placement(_ context.Context, p *Pod) (*pb.Placement, error) { return p.Placement, nil }
