package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// abandonedPullTimeout is how long Docker may take to finish a pull whose caller has gone.
const abandonedPullTimeout = 3 * time.Second

// underRecord returns the image that has a name once bring has put it there.
func (s *Store) underRecord(ctx context.Context, name string, bring func() error) (*translate.Image, error) {
	// 1. Record what is on the node, so that what the pull adds is known for ours even after a crash.
	pull, err := s.beginPull(ctx, name)
	if err != nil {
		return nil, err
	}
	defer s.abandonPull(pull.Id)

	// 2. Bring it.
	if err := bring(); err != nil {
		if wasRefused(ctx, err) {
			s.endPull(pull.Id)
		}
		return nil, err
	}

	// 3. Record the outcome.
	image, err := s.list.refresh(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := s.recordPulls(ctx, pull.Id); err != nil {
		klog.ErrorS(err, "Cannot record a pull's outcome yet", "image", name)
	} else {
		s.endPull(pull.Id)
	}
	return image, nil
}

func (s *Store) beginPull(ctx context.Context, name string) (*pb.Pull, error) {
	pull := &pb.Pull{Id: rand.Text(), Name: name}
	if s.list.shown.Load() != s.list.heard.Load() { // Docker has told of a change that the list doesn't show yet.
		s.list.tryRelist()
	}
	// Other errors don't stop it, since a pull may mend an image that Docker can't inspect.
	if _, err := s.list.refresh(ctx, name); errdefs.IsUnavailable(err) || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	for _, image := range s.LastKnown() {
		pull.Present = append(pull.Present, image.ID)
		if image.HasName(name) {
			pull.Namesakes = append(pull.Namesakes, image.ID)
		}
	}
	s.pullEnds.Set(pull.Id, time.Time{})
	s.record.addPull(pull)
	return pull, nil
}

func (s *Store) endPull(id string) {
	s.record.removePull(id)
	s.pullEnds.Delete(id)
}

// abandonPull leaves a pull that has not been ended to a later reconciliation.
func (s *Store) abandonPull(id string) {
	if slices.ContainsFunc(s.record.get().GetPulls(), func(pull *pb.Pull) bool { return pull.GetId() == id }) {
		s.pullEnds.Set(id, time.Now().Add(abandonedPullTimeout))
		time.AfterFunc(abandonedPullTimeout, func() { calls.Signal(s.list.dirty) })
	}
}

// reconcilePulls records the pulls that a crash or a cancelled call left open, and ends those that Docker is done with.
func (s *Store) reconcilePulls(ctx context.Context) error {
	open := s.record.get().GetPulls()
	if err := s.recordPulls(ctx, ""); err != nil {
		return err
	}
	for _, pull := range open {
		switch endsAt, known := s.pullEnds.Lookup(pull.GetId()); {
		case !known:
			s.abandonPull(pull.GetId())
		case !endsAt.IsZero() && time.Now().After(endsAt):
			s.endPull(pull.GetId())
		}
	}
	return nil
}

// recordPulls records what each open pull has done so far. They are taken together, oldest first,
// since several may bring one image under several names. Succeeded is the id of one that is known to have.
func (s *Store) recordPulls(ctx context.Context, succeeded string) (err error) {
	for _, pull := range s.record.get().GetPulls() {
		image := s.called(pull.GetName())
		if image == nil {
			continue
		}
		if !slices.Contains(pull.GetNamesakes(), image.ID) {
			// A build may have taken the name meanwhile. Where Docker can't tell, only a success counts.
			switch sources, err := s.engine.ImageSources(ctx, image.ID); {
			case sources.Has(pull.GetName()), err != nil && pull.GetId() == succeeded:
				s.record.credit(pull, image.ID)
			case err == nil:
				s.record.addNamesake(pull.GetId(), image.ID)
			}
		}
		for _, id := range pull.GetNamesakes() {
			if id != image.ID {
				err = errors.Join(err, s.nameDisplaced(ctx, id, pull.GetName()))
			}
		}
	}
	return err
}

// nameDisplaced tags a local image whose last tag a pull has taken. Untagged, it would go in the next `docker image prune`.
func (s *Store) nameDisplaced(ctx context.Context, id, lostName string) error {
	if slices.Contains(s.record.image(id).GetNames(), lostName) {
		return nil
	}
	image, err := s.list.refresh(ctx, id)
	if err != nil || len(image.Tags) > 0 {
		return calls.IgnoreNotFound(err)
	}
	if sources, _ := s.engine.ImageSources(ctx, id); sources.Has(lostName) { // In doubt, it gets the tag.
		return nil
	}
	name := translate.Repository(lostName) + ":local-" + translate.ShortID(id)
	if err := s.engine.TagImage(ctx, id, name); err != nil {
		return calls.IgnoreNotFound(err)
	}
	klog.InfoS("A pull took the tag of a local image, which has a new one", "pulled", lostName, "newTag", name)
	_, err = s.list.refresh(ctx, id)
	return calls.IgnoreNotFound(err)
}
