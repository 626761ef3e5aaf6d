package runtimecm

import (
	"slices"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
)

// notes are the things that an operator should know now, by topic. Each is
// logged when it appears, and not again while it lasts.
type notes struct{ byTopic calls.Map[string, []string] }

// set replaces the notes on a topic. Nil errors count for nothing. One goroutine at a time may call it.
func (n *notes) set(topic string, errs ...error) {
	var texts []string
	for _, err := range errs {
		if err != nil && !slices.Contains(texts, err.Error()) {
			texts = append(texts, err.Error())
		}
	}
	known := n.byTopic.Get(topic)
	n.byTopic.Set(topic, texts)
	for _, text := range texts {
		if !slices.Contains(known, text) {
			klog.Warning("Container manager: ", text)
		}
	}
}

func (n *notes) all() []string { return slices.Concat(n.byTopic.Values()...) }
