package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ParseYAML reads a config of keys and values. The result is a document whose one child is a mapping, in which each
// key comes once. A file that is empty, or all comments, gives an empty mapping.
func ParseYAML(text []byte) (*yaml.Node, error) {
	var root yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&root); err != nil && !errors.Is(err, io.EOF) {
		// The library names every line but the first.
		if first, _, _ := bytes.Cut(text, []byte("\n")); !strings.Contains(err.Error(), "line ") && yaml.Unmarshal(first, &root) != nil {
			err = fmt.Errorf("line 1: %w", err)
		}
		return nil, err
	}
	for {
		var more yaml.Node
		if err := decoder.Decode(&more); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		} else if !isEmpty(&more) {
			return nil, fmt.Errorf("line %d: a second document begins here", more.Line)
		}
	}
	if isEmpty(&root) {
		return &yaml.Node{Kind: yaml.DocumentNode, HeadComment: comments(text), Content: []*yaml.Node{{Kind: yaml.MappingNode}}}, nil
	}
	mapping, lines := root.Content[0], map[string]int{}
	if mapping.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: want a key, a colon, a space and a value", mapping.Line)
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		if first := lines[key.Value]; first != 0 {
			return nil, fmt.Errorf("line %d: %s is on line %d too", key.Line, key.Value, first)
		}
		lines[key.Value] = key.Line
	}
	return &root, nil
}

func isEmpty(document *yaml.Node) bool {
	return len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null"
}

// comments are what the library drops from a file with nothing else.
func comments(text []byte) string {
	var kept []string
	for line := range strings.Lines(string(text)) {
		if comment := strings.TrimSpace(line); strings.HasPrefix(comment, "#") {
			kept = append(kept, comment)
		}
	}
	return strings.Join(kept, "\n")
}
