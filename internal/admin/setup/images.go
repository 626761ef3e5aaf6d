package setup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	listTimeout = 30 * time.Second
	// unpackedRatio is about how much more room an image takes in Docker than containerd reports.
	unpackedRatio = 4
	// evictionPercent is the free share of the images' disk below which a kubelet evicts pods, by default.
	evictionPercent = 15
)

// copied is an image of containerd's, with those of its names that Docker lacks.
type copied struct {
	names []string
	size  uint64
}

// planImages copies the images of a kubelet that uses containerd, so that its pods need not pull them again.
func (p *Plan) planImages(ctx context.Context) error {
	var images []copied
	// A call to cri-dockerd's socket could start it.
	if k := p.kubelet.endpoint; k != "" && !sameSocket(k, p.socket) && !sameSocket(k, CRIDockerdSocket) {
		var err error
		if images, err = p.missingImages(ctx); err != nil {
			p.notes = append(p.notes, "the kubelet's images are not copied into Docker: "+err.Error())
		}
	}
	if len(images) == 0 && len(p.journal.record.GetCopyingImages()) == 0 {
		return nil
	}
	s := step{title: "Copy containerd's images into Docker", do: func(ctx context.Context) error { return p.copyImages(ctx, images) }}
	for _, image := range images {
		s.details = append(s.details, strings.Join(image.names, ", ")+" ("+units.BytesSize(float64(image.size))+")")
	}
	p.steps = append(p.steps, s)
	return nil
}

// missingImages leaves out each name that Docker has, since a copy would take it from the image that has it there.
func (p *Plan) missingImages(ctx context.Context) (missing []copied, _ error) {
	conn, err := calls.Dial(socketPath(p.kubelet.endpoint))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	listing, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	version, err := runtimeapi.NewRuntimeServiceClient(conn).Version(listing, &runtimeapi.VersionRequest{})
	if err != nil {
		return nil, err
	} else if version.GetRuntimeName() != "containerd" {
		return nil, fmt.Errorf("its runtime is %q, and not containerd", version.GetRuntimeName())
	} else if _, err := exec.LookPath("ctr"); err != nil {
		return nil, errors.New("containerd's ctr is not on the PATH")
	}
	list, err := runtimeapi.NewImageServiceClient(conn).ListImages(listing, &runtimeapi.ListImagesRequest{})
	for _, listed := range list.GetImages() {
		names, image := listed.GetRepoTags(), copied{size: listed.GetSize()}
		if len(names) == 0 && p.docker.ContainerdStore { // The classic store forgets the digest of what it loads.
			names = listed.GetRepoDigests()
		}
		for _, name := range names {
			if _, err := p.options.Engine.InspectImage(ctx, name); errdefs.IsNotFound(err) && !slices.Contains(p.journal.record.GetUncopiedImages(), name) {
				image.names = append(image.names, name)
			}
		}
		if len(image.names) > 0 {
			missing = append(missing, image)
		}
	}
	slices.SortFunc(missing, func(a, b copied) int { return slices.Compare(a.names, b.names) })
	return missing, err
}

// copyImages goes on after an image that fails, as where containerd discards the layers that it has unpacked.
func (p *Plan) copyImages(ctx context.Context, images []copied) error {
	for _, image := range images {
		if err := p.journal.update(func(r *pb.SetupRecord) { r.CopyingImages = append(r.CopyingImages, image.names...) }); err != nil {
			return err
		}
		err := p.copyImage(ctx, image)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err == nil {
			continue
		}
		p.say("Note: %s is not copied, so a pod must pull it: %v", image.names[0], err)
		if err := p.journal.update(func(r *pb.SetupRecord) { r.UncopiedImages = append(r.UncopiedImages, image.names...) }); err != nil {
			return err
		}
	}
	return p.creditImages(ctx)
}

func (p *Plan) copyImage(ctx context.Context, image copied) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(p.docker.StoreDir(ctx), &disk); err != nil {
		return err
	} else if !fits(image.size*unpackedRatio, disk.Bavail*uint64(disk.Bsize), disk.Blocks*uint64(disk.Bsize)) {
		return errors.New("the disk could get so full that the kubelet evicts pods")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	export := exec.CommandContext(ctx, "ctr", append([]string{"--address", socketPath(p.kubelet.endpoint), "--namespace", "k8s.io", "images", "export", "-"}, image.names...)...)
	var complaint bytes.Buffer
	export.Stderr = &complaint
	archive, err := export.StdoutPipe()
	if err != nil {
		return err
	} else if err := export.Start(); err != nil {
		return err
	}
	err = p.options.Engine.LoadImages(ctx, archive)
	cancel() // Docker may not have read to the end.
	if export.Wait() != nil && err != nil && complaint.Len() > 0 {
		return errors.New(strings.TrimSpace(complaint.String()))
	}
	return err
}

// fits keeps a disk above the kubelet's default threshold. One that is below it already has a kubelet with another.
func fits(size, free, total uint64) bool {
	if threshold := total / 100 * evictionPercent; free > threshold {
		return size < free-threshold
	}
	return size < free/2
}

// creditImages lets the kubelet collect the copies, as it could the originals. The record of that is a stopped daemon's.
func (p *Plan) creditImages(ctx context.Context) error {
	names := map[string][]string{}
	for _, name := range p.journal.record.GetCopyingImages() {
		if found, err := p.options.Engine.InspectImage(ctx, name); err == nil {
			names[found.ID] = append(names[found.ID], name)
		} else if !errdefs.IsNotFound(err) {
			return err
		}
	}
	if p.systemd != nil {
		units := []string{socketUnit, serviceUnit}
		if old := p.options.CRIDockerd; p.standsIn() {
			units = append(slices.Clone(old.socketUnits), old.unit)
		}
		if err := p.systemd.stop(ctx, units...); err != nil {
			return err
		}
	}
	lock, err := records.Lock(p.options.Daemon.StateDir)
	if err != nil {
		return fmt.Errorf("state folder %s: %w", p.options.Daemon.StateDir, err)
	}
	defer lock.Close()
	if err := image.Credit(p.options.Daemon.StateDir, names); err != nil {
		return err
	}
	return p.journal.update(func(r *pb.SetupRecord) { r.CopyingImages = nil })
}
