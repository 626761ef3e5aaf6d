package image

import (
	"cmp"
	"context"
	"slices"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// claims keep the creation of a container and the removal of its images apart.
type claims struct {
	deciding sync.Mutex // It is held to add to either map, which depends on what the other has.
	uses     calls.Map[*Claim, []use]
	removing calls.Map[string, bool] // By image id.
}

func (c *claims) all() []use { return slices.Concat(c.uses.Values()...) }

// beginRemoval fails for an image that is claimed. Otherwise nothing claims it until it is deleted from removing.
func (c *claims) beginRemoval(id string) error {
	c.deciding.Lock()
	defer c.deciding.Unlock()
	if slices.ContainsFunc(c.all(), func(u use) bool { return u.id == id }) {
		return inUse(id, "a container that is being created")
	}
	c.removing.Set(id, true)
	return nil
}

// A Claim keeps the images of a container that is being created, until the container is there to do so.
type Claim struct{ store *Store }

// Claim returns one with no images yet. The caller must release it.
func (s *Store) Claim() *Claim { return &Claim{store: s} }

// Root finds and keeps the image that the container runs.
func (c *Claim) Root(ctx context.Context, asked *runtimeapi.ImageSpec) (*translate.Image, error) {
	return c.add(ctx, "image", asked, false)
}

// Volume finds and keeps an image that the container mounts, which came in the named field.
func (c *Claim) Volume(ctx context.Context, field string, asked *runtimeapi.ImageSpec) (*translate.Image, error) {
	return c.add(ctx, field, asked, true)
}

func (c *Claim) add(ctx context.Context, field string, asked *runtimeapi.ImageSpec, volume bool) (*translate.Image, error) {
	image, err := c.store.Find(ctx, field, asked.GetImage())
	if err != nil {
		return nil, err
	} else if !c.store.MayRun(image) {
		return nil, notVerified(field, cmp.Or(asked.GetUserSpecifiedImage(), asked.GetImage()))
	}
	claims := &c.store.claims
	claims.deciding.Lock()
	defer claims.deciding.Unlock()
	if claims.removing.Get(image.ID) {
		return nil, notOnNode(field, asked.GetImage())
	}
	claims.uses.Set(c, append(claims.uses.Get(c), use{id: image.ID, name: translate.AskedName(asked, image.ID), volume: volume}))
	c.store.PodsChanged()
	return image, nil
}

// AwaitVolumes returns once Docker would refuse to delete the files of the image volumes.
// Holding them began when they were claimed, so little of the wait is left.
func (c *Claim) AwaitVolumes(ctx context.Context) error {
	for _, use := range c.store.claims.uses.Get(c) {
		if !c.store.isHiddenMount(use) {
			continue
		}
		if err := c.store.hold(ctx, use); err != nil {
			return err
		}
	}
	return nil
}

// Release ends the claim.
func (c *Claim) Release() {
	c.store.claims.uses.Delete(c)
	c.store.PodsChanged()
}
