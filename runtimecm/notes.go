package runtimecm

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/klog/v2"
)

// notes are the things that an operator should know now, by topic. Each is
// logged when it appears, and not again while it lasts.
type notes struct {
	mu      sync.Mutex
	byTopic map[string][]string
}

// set replaces the notes on a topic. Nil errors count for nothing.
func (n *notes) set(topic string, errs ...error) {
	var texts []string
	for _, err := range errs {
		if err != nil && !slices.Contains(texts, err.Error()) {
			texts = append(texts, err.Error())
		}
	}
	n.mu.Lock()
	if n.byTopic == nil {
		n.byTopic = map[string][]string{}
	}
	known := n.byTopic[topic]
	n.byTopic[topic] = texts
	n.mu.Unlock()
	for _, text := range texts {
		if !slices.Contains(known, text) {
			klog.Warning("Container manager: ", text)
		}
	}
}

func (n *notes) all() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(n.byTopic))...)
}
