package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// abandonedPullTimeout is how long Docker may take to finish a pull whose caller has gone.
const abandonedPullTimeout = 3 * time.Second

// Pull returns once the list shows the image.
func (s *Store) Pull(ctx context.Context, ref string, auth *runtimeapi.AuthConfig) (*translate.Image, error) {
	name, err := fullName(ref)
	if err != nil {
		return nil, err
	}
	if image := s.preferredLocal(ctx, name); image != nil {
		return image, nil
	}
	if s.options.UseDockerLogin && auth.GetUsername()+auth.GetPassword()+auth.GetAuth()+auth.GetIdentityToken()+auth.GetRegistryToken() == "" {
		return s.pullWithLogins(ctx, name, dockerLogins())
	}
	return s.pull(ctx, name, auth)
}

func fullName(ref string) (string, error) {
	name, err := translate.FullName(ref)
	if err != nil {
		return "", fmt.Errorf("image.image: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	return name, nil
}

// preferredLocal returns the image of that name if it was built or loaded here, and the operator lets it stand for a pull.
// One that any registry has, under any name, may be private. So it is nil for that, and in doubt.
func (s *Store) preferredLocal(ctx context.Context, name string) *translate.Image {
	if !s.options.PreferLocal {
		return nil
	}
	image, err := s.list.refresh(ctx, name)
	if err != nil || s.record.image(image.ID) != nil {
		return nil
	}
	if sources, err := s.engine.ImageSources(ctx, image.ID); err != nil || len(sources.Repositories) > 0 {
		return nil
	}
	return image
}

// wasRefused tells a pull that has failed from one that Docker may still be working on.
func wasRefused(ctx context.Context, err error) bool {
	return ctx.Err() == nil && !errdefs.IsUnavailable(err) && !errors.Is(err, context.DeadlineExceeded)
}

// pull takes a full name.
func (s *Store) pull(ctx context.Context, name string, auth *runtimeapi.AuthConfig) (*translate.Image, error) {
	login, err := translate.RegistryAuth(auth)
	if err != nil {
		return nil, err
	}
	// 1. Record what is on the node, so that what the pull adds is known for ours even after a crash.
	pull, err := s.beginPull(ctx, name)
	if err != nil {
		return nil, err
	}
	defer s.abandonPull(pull.Id)

	// 2. Pull. The local image is never the answer to a failure, as that would pass a failed check of credentials.
	if err := s.engine.PullImage(ctx, name, login, s.options.PullProgressDeadline); err != nil {
		if wasRefused(ctx, err) {
			s.endPull(pull.Id)
		}
		if len(pull.Namesakes) > 0 {
			err = fmt.Errorf("%s is on this node, and a pod can use it with imagePullPolicy: IfNotPresent or Never, but pulling it failed: %w",
				translate.ShortName(name), err)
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
