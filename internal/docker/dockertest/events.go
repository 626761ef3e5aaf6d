package dockertest

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
)

// eventBacklog is about how far a reader can fall behind before Docker drops its events in silence.
const eventBacklog = 1200

// historyLength is how many events Docker remembers.
const historyLength = 256

type subscriber struct {
	filter filters.Args
	queue  chan events.Message
}

func (e *Engine) events(w http.ResponseWriter, r *http.Request) error {
	filter, err := parseFilters(r)
	if err != nil {
		return err
	}
	s := &subscriber{filter, make(chan events.Message, eventBacklog)}
	e.mu.Lock()
	e.subscribers[s] = struct{}{}
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.subscribers, s)
	}()
	_ = reply(w, http.StatusOK, nil)
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case message := <-s.queue:
			_ = json.NewEncoder(w).Encode(message)
		case <-r.Context().Done():
			return nil
		}
	}
}

// eventHistory serves all that the Engine remembers, whatever times are asked for.
func (e *Engine) eventHistory(w http.ResponseWriter, r *http.Request) error {
	filter, err := parseFilters(r)
	if err != nil {
		return err
	}
	e.mu.Lock()
	history := slices.Clone(e.history)
	e.mu.Unlock()
	_ = reply(w, http.StatusOK, nil)
	for _, message := range history {
		if passes(message, filter) {
			_ = json.NewEncoder(w).Encode(message)
		}
	}
	return nil
}

// ForgetEvents empties the history, as a restart of dockerd does.
func (e *Engine) ForgetEvents() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.history = nil
}

func passes(m events.Message, filter filters.Args) bool {
	verb, _, _ := strings.Cut(string(m.Action), ":")
	return filter.ExactMatch("type", string(m.Type)) && filter.ExactMatch("event", verb) &&
		filter.MatchKVList("label", m.Actor.Attributes) && filter.FuzzyMatch("container", m.Actor.ID)
}

func (e *Engine) publish(kind events.Type, action events.Action, id string, attributes map[string]string) {
	now := time.Now()
	message := events.Message{
		Type: kind, Action: action, Actor: events.Actor{ID: id, Attributes: attributes},
		Scope: "local", Time: now.Unix(), TimeNano: now.UnixNano(),
	}
	e.history = append(e.history[max(len(e.history)+1-historyLength, 0):], message)
	for s := range e.subscribers {
		if passes(message, s.filter) {
			select {
			case s.queue <- message:
			default:
			}
		}
	}
}

// announce publishes an event of c. Its attributes are c's labels and the given keys and values.
func (e *Engine) announce(c *Container, action events.Action, pairs ...string) {
	attributes := map[string]string{}
	maps.Copy(attributes, c.Config.Labels)
	attributes["name"], attributes["image"] = c.Name, c.Config.Image
	for i := 0; i < len(pairs); i += 2 {
		attributes[pairs[i]] = pairs[i+1]
	}
	e.publish(events.ContainerEventType, action, c.ID, attributes)
}

func parseFilters(r *http.Request) (filters.Args, error) {
	filter, err := filters.FromJSON(r.URL.Query().Get("filters"))
	if err != nil {
		return filter, refuse(http.StatusBadRequest, "%v", err)
	}
	return filter, nil
}

// DropEvents says whether events are to vanish from streams that stay open.
func (in *Injector) DropEvents(drop bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.dropEvents = drop
}

// DelayEvents makes each event from now on arrive that much late, still in order.
func (in *Injector) DelayEvents(delay time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.eventDelay = delay
}

// CutEvents ends the open event streams. Events that they were delaying are lost.
func (in *Injector) CutEvents() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for stream := range in.streams {
		stream.cut()
	}
}

// An eventStream drops or delays the lines that are written to it.
type eventStream struct {
	http.ResponseWriter
	injector *Injector
	done     <-chan struct{}
	cut      context.CancelFunc
	partial  []byte
	queue    chan dueEvent
}

type dueEvent struct {
	line []byte
	due  time.Time
}

func (in *Injector) serveEvents(next http.Handler, w http.ResponseWriter, r *http.Request) {
	ctx, cut := context.WithCancel(r.Context())
	stream := &eventStream{ResponseWriter: w, injector: in, done: ctx.Done(), cut: cut, queue: make(chan dueEvent, eventBacklog)}
	in.mu.Lock()
	if in.streams == nil {
		in.streams = map[*eventStream]struct{}{}
	}
	in.streams[stream] = struct{}{}
	in.mu.Unlock()
	delivered := make(chan struct{})
	go func() {
		defer close(delivered)
		stream.deliver()
	}()
	defer func() {
		close(stream.queue)
		<-delivered
		cut()
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.streams, stream)
	}()
	next.ServeHTTP(stream, r.WithContext(ctx))
}

func (s *eventStream) deliver() {
	for event := range s.queue {
		select {
		case <-time.After(time.Until(event.due)):
			_, _ = s.ResponseWriter.Write(event.line)
			_ = http.NewResponseController(s.ResponseWriter).Flush()
		case <-s.done:
			return
		}
	}
}

func (s *eventStream) WriteHeader(status int) {
	s.ResponseWriter.WriteHeader(status)
	_ = http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *eventStream) Write(data []byte) (int, error) {
	s.injector.mu.Lock()
	drop, due := s.injector.dropEvents, time.Now().Add(s.injector.eventDelay)
	s.injector.mu.Unlock()
	s.partial = append(s.partial, data...)
	for end := bytes.IndexByte(s.partial, '\n'); end >= 0; end = bytes.IndexByte(s.partial, '\n') {
		if !drop {
			select {
			case s.queue <- dueEvent{s.partial[:end+1], due}:
			case <-s.done:
			}
		}
		s.partial = s.partial[end+1:]
	}
	return len(data), nil
}
