package dockertest

import (
	"net/http"
	"regexp"
	"strings"
)

// Routes name the kinds of request, for Fault.Route and Injector.Count.
const (
	Ping             = "GET /_ping"
	Version          = "GET /version"
	Info             = "GET /info"
	Events           = "GET /events"
	EventHistory     = "GET /events?until"
	ContainerCreate  = "POST /containers/create"
	ContainerList    = "GET /containers/json"
	ContainerInspect = "GET /containers/{id}/json"
	ContainerSize    = "GET /containers/{id}/json?size"
	ContainerStart   = "POST /containers/{id}/start"
	ContainerKill    = "POST /containers/{id}/kill"
	ContainerWait    = "POST /containers/{id}/wait"
	ContainerUpdate  = "POST /containers/{id}/update"
	ContainerRemove  = "DELETE /containers/{id}"
	ContainerStat    = "HEAD /containers/{id}/archive"
	ContainerArchive = "GET /containers/{id}/archive"
	ExecCreate       = "POST /containers/{id}/exec"
	ExecStart        = "POST /exec/{id}/start"
	ExecResize       = "POST /exec/{id}/resize"
	ExecInspect      = "GET /exec/{id}/json"
	ImageList        = "GET /images/json"
	ImageInspect     = "GET /images/{id}/json"
	ImagePull        = "POST /images/create"
	ImageRemove      = "DELETE /images/{id}"

	// A wrapped CNI plugin makes one request before the real one runs and one after it.
	CNIAdd     = "POST /cni/{id}/ADD"
	CNIAddDone = "POST /cni/{id}/ADD-done"
	CNIDel     = "POST /cni/{id}/DEL"
	CNIDelDone = "POST /cni/{id}/DEL-done"
)

// Request is what a fault can tell requests apart by.
type Request struct {
	Route string
	// ID is the container, exec or image as the path spells it, or the name asked for in a create.
	ID string
	// API is the version in the path, if any.
	API string
}

var (
	versionedPath = regexp.MustCompile(`^/v([0-9.]+)(/.*)$`)
	objectPath    = regexp.MustCompile(`^/(containers|exec|images|cni)/(.+)$`)
)

func parseRequest(r *http.Request) Request {
	var request Request
	path := r.URL.Path
	if match := versionedPath.FindStringSubmatch(path); match != nil {
		request.API, path = match[1], match[2]
	}
	if match := objectPath.FindStringSubmatch(path); match != nil {
		kind, rest := match[1], match[2]
		if r.Method == http.MethodDelete {
			request.ID, path = rest, "/"+kind+"/{id}"
		} else if verb := strings.LastIndex(rest, "/"); verb >= 0 {
			request.ID, path = rest[:verb], "/"+kind+"/{id}"+rest[verb:]
		}
	}
	request.Route = r.Method + " " + path
	switch {
	case path == "/_ping":
		request.Route = Ping
	case request.Route == ContainerInspect && flag(r, "size"):
		request.Route = ContainerSize
	case request.Route == Events && r.URL.Query().Has("until"):
		request.Route = EventHistory
	case request.Route == ContainerCreate:
		request.ID = r.URL.Query().Get("name")
	}
	return request
}
