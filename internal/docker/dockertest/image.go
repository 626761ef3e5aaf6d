package dockertest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"
)

// Image is an image of the Engine. ID and Size have defaults.
type Image struct {
	ID                    string
	RepoTags, RepoDigests []string
	Size                  int64
	User                  string
	Labels                map[string]string
	// Files holds content by absolute path, such as /etc/passwd.
	Files map[string]string
}

// A Remote is an image that can be pulled, and how that goes.
type Remote struct {
	Image Image
	Steps []PullStep
}

// A PullStep is one message of a pull's progress, sent After the one before.
type PullStep struct {
	After          time.Duration
	Layer, Status  string
	Current, Total int64
	// Error ends the pull with that message.
	Error string
}

// AddImage is `docker build` or `docker load`: it takes the image's tags from any other. It returns the id.
func (e *Engine) AddImage(img Image) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	id := e.addImage(img)
	e.publish(events.ImageEventType, events.ActionLoad, id, map[string]string{"name": id})
	return id
}

// Publish makes remote what a pull of name gives.
func (e *Engine) Publish(name string, remote Remote) {
	e.mu.Lock()
	defer e.mu.Unlock()
	remote.Image.ID = cmp.Or(remote.Image.ID, "sha256:"+newID())
	e.registry[familiar(name)] = remote
}

// RemoveImage is `docker rmi -f`.
func (e *Engine) RemoveImage(name string) error {
	_, err := e.deleteImage(name, true)
	return err
}

// Images returns copies of all images.
func (e *Engine) Images() []Image {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make([]Image, 0, len(e.images))
	for _, img := range e.images {
		all = append(all, *img)
	}
	return all
}

func (e *Engine) addImage(img Image) string {
	img.ID, img.Size = cmp.Or(img.ID, "sha256:"+newID()), cmp.Or(img.Size, 1<<20)
	names := slices.Concat(img.RepoTags, img.RepoDigests)
	img.RepoTags, img.RepoDigests = nil, nil
	held := cmp.Or(e.images[img.ID], &img)
	e.images[img.ID] = held
	for _, name := range names {
		name = familiar(name)
		for _, other := range e.images {
			other.unname(name)
		}
		if strings.Contains(name, "@") {
			held.RepoDigests = append(held.RepoDigests, name)
		} else {
			held.RepoTags = append(held.RepoTags, name)
		}
	}
	return img.ID
}

// unname drops a name without touching the slices that copies of the image share.
func (img *Image) unname(name string) {
	same := func(held string) bool { return held == name }
	img.RepoTags = slices.DeleteFunc(slices.Clone(img.RepoTags), same)
	img.RepoDigests = slices.DeleteFunc(slices.Clone(img.RepoDigests), same)
}

// familiar spells a name as Docker lists it: short, and with either a tag or a digest.
func familiar(name string) string {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return name
	}
	return reference.FamiliarString(named)
}

func (e *Engine) findImage(name string) (*Image, error) {
	if img, ok := e.images[name]; ok {
		return img, nil
	}
	if _, err := reference.ParseAnyReference(name); err != nil {
		return nil, refuse(http.StatusBadRequest, "%v", err)
	}
	short, prefix := familiar(name), "sha256:"+strings.TrimPrefix(name, "sha256:")
	for _, img := range e.images {
		if slices.Contains(img.RepoTags, short) || slices.Contains(img.RepoDigests, short) || strings.HasPrefix(img.ID, prefix) {
			return img, nil
		}
	}
	return nil, refuse(http.StatusNotFound, "No such image: %s", name)
}

func (e *Engine) listImages(w http.ResponseWriter, _ *http.Request) error {
	list := []image.Summary{}
	for _, img := range e.Images() {
		list = append(list, image.Summary{ID: img.ID, RepoTags: img.RepoTags, RepoDigests: img.RepoDigests, Size: img.Size, Labels: img.Labels})
	}
	return reply(w, http.StatusOK, list)
}

func (e *Engine) inspectImage(w http.ResponseWriter, r *http.Request) error {
	type config struct {
		User   string
		Labels map[string]string
		Cmd    []string
	}
	var answer struct {
		image.InspectResponse
		Config config
	}
	e.mu.Lock()
	img, err := e.findImage(r.PathValue("id"))
	if err == nil {
		answer.InspectResponse = image.InspectResponse{ID: img.ID, RepoTags: img.RepoTags, RepoDigests: img.RepoDigests, Size: img.Size, Os: "linux"}
		answer.Config = config{img.User, img.Labels, []string{"sh"}}
	}
	e.mu.Unlock()
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, answer)
}

func (e *Engine) pullImage(w http.ResponseWriter, r *http.Request) error {
	name, tag := r.URL.Query().Get("fromImage"), r.URL.Query().Get("tag")
	if strings.Contains(tag, ":") {
		name += "@" + tag
	} else if tag != "" {
		name += ":" + tag
	}
	name = familiar(name)
	e.mu.Lock()
	remote, ok := e.registry[name]
	e.mu.Unlock()
	if !ok {
		return refuse(http.StatusNotFound, "manifest for %s not found", name)
	}
	_ = reply(w, http.StatusOK, nil)
	for _, step := range remote.Steps {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-time.After(step.After):
		case <-r.Context().Done():
			return nil
		}
		step.send(w)
		if step.Error != "" {
			return nil
		}
	}
	img, digest := remote.Image, remote.Image.ID
	if _, asked, ok := strings.Cut(name, "@"); ok {
		digest = asked
	}
	repository, _, _ := strings.Cut(name, "@")
	if named, err := reference.ParseDockerRef(name); err == nil {
		repository = named.Name()
	}
	img.RepoTags, img.RepoDigests = []string{name}, []string{repository + "@" + digest}
	e.mu.Lock()
	e.addImage(img)
	e.publish(events.ImageEventType, events.ActionPull, name, map[string]string{"name": repository})
	e.mu.Unlock()
	PullStep{Status: "Digest: " + digest}.send(w)
	PullStep{Status: "Status: Downloaded newer image for " + name}.send(w)
	return nil
}

func (s PullStep) send(w http.ResponseWriter) {
	message := map[string]any{"id": s.Layer, "status": s.Status, "progressDetail": map[string]int64{"current": s.Current, "total": s.Total}}
	if s.Error != "" {
		message = map[string]any{"error": s.Error, "errorDetail": map[string]string{"message": s.Error}}
	}
	_ = json.NewEncoder(w).Encode(message)
}

func (e *Engine) removeImage(w http.ResponseWriter, r *http.Request) error {
	removed, err := e.deleteImage(r.PathValue("id"), flag(r, "force"))
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, []image.DeleteResponse{removed})
}

func (e *Engine) deleteImage(name string, force bool) (image.DeleteResponse, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	img, err := e.findImage(name)
	if err != nil {
		return image.DeleteResponse{}, err
	}
	running, used := false, false
	for _, c := range e.containers {
		if c.ImageID == img.ID {
			running, used = running || c.Running(), true
		}
	}
	name, attributes := familiar(name), map[string]string{"name": img.ID}
	byName := slices.Contains(img.RepoTags, name) || slices.Contains(img.RepoDigests, name)
	switch {
	case byName && (len(img.RepoTags) > 1 || force && running):
		img.unname(name)
		e.publish(events.ImageEventType, events.ActionUnTag, img.ID, attributes)
		return image.DeleteResponse{Untagged: name}, nil
	case running || !force && (used || len(img.RepoTags) > 1):
		return image.DeleteResponse{}, refuse(http.StatusConflict, "conflict: unable to delete %s", img.ID)
	}
	delete(e.images, img.ID)
	e.publish(events.ImageEventType, events.ActionDelete, img.ID, attributes)
	return image.DeleteResponse{Deleted: img.ID}, nil
}
