package image

import (
	"context"
	"slices"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// claims keep the creation of a container and the removal of its images apart.
type claims struct {
	mu       sync.Mutex
	uses     map[*Claim][]use
	removing map[string]bool // By image id.
}

func (c *claims) all() (uses []use) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claimed := range c.uses {
		uses = append(uses, claimed...)
	}
	return uses
}

// beginRemoval fails for an image that is claimed. Otherwise nothing claims it until endRemoval.
func (c *claims) beginRemoval(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claimed := range c.uses {
		if slices.ContainsFunc(claimed, func(u use) bool { return u.id == id }) {
			return inUse(id, "a container that is being created")
		}
	}
	c.removing[id] = true
	return nil
}

func (c *claims) endRemoval(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.removing, id)
}

// A Claim keeps the images of a container that is being created, until the container is there to do so.
type Claim struct {
	store  *Store
	rootID string
}

// Claim returns one with no images yet. The caller must release it.
func (s *Store) Claim() *Claim { return &Claim{store: s} }

// Root finds and keeps the image that the container runs.
func (c *Claim) Root(ctx context.Context, asked *runtimeapi.ImageSpec) (*translate.Image, error) {
	image, err := c.add(ctx, "image", asked, false)
	if err == nil {
		c.rootID = image.ID
	}
	return image, err
}

// RootID is the id of the image that Root found.
func (c *Claim) RootID() string { return c.rootID }

// Volume finds and keeps an image that the container mounts, which came in the named field.
func (c *Claim) Volume(ctx context.Context, field string, asked *runtimeapi.ImageSpec) (*translate.Image, error) {
	return c.add(ctx, field, asked, true)
}

func (c *Claim) add(ctx context.Context, field string, asked *runtimeapi.ImageSpec, volume bool) (*translate.Image, error) {
	image, err := c.store.Find(ctx, field, asked.GetImage())
	if err != nil {
		return nil, err
	}
	claims := &c.store.claims
	claims.mu.Lock()
	defer claims.mu.Unlock()
	if claims.removing[image.ID] {
		return nil, notOnNode(field, asked.GetImage())
	}
	claims.uses[c] = append(claims.uses[c], use{id: image.ID, name: translate.AskedName(asked, image.ID), volume: volume})
	c.store.PodsChanged()
	return image, nil
}

// AwaitVolumes returns once Docker would refuse to delete the files of the image volumes.
// Holding them began when they were claimed, so little of the wait is left.
func (c *Claim) AwaitVolumes(ctx context.Context) error {
	c.store.claims.mu.Lock()
	uses := c.store.claims.uses[c]
	c.store.claims.mu.Unlock()
	for _, use := range uses {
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
	defer c.store.PodsChanged()
	c.store.claims.mu.Lock()
	defer c.store.claims.mu.Unlock()
	delete(c.store.claims.uses, c)
}
