package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dockshim/dockshim/internal/host/textfile"
)

// yamlDocument keeps comments, and the order of keys.
type yamlDocument struct {
	root    *yaml.Node
	mapping *yaml.Node // Its content is each key, followed by its value.
}

func parseYAML(text []byte) (*yamlDocument, error) {
	root, err := textfile.ParseYAML(text)
	if err != nil {
		return nil, err
	}
	return &yamlDocument{root, root.Content[0]}, nil
}

// find returns the index of a key's value, or 0.
func (d *yamlDocument) find(key string) int {
	for i := 0; i < len(d.mapping.Content); i += 2 {
		if d.mapping.Content[i].Value == key {
			return i + 1
		}
	}
	return 0
}

func (d *yamlDocument) get(key string) string {
	var value any // It is whatever the file's owner wrote.
	if i := d.find(key); i == 0 || d.mapping.Content[i].Decode(&value) != nil {
		return ""
	}
	text, _ := json.Marshal(value)
	return string(text)
}

func (d *yamlDocument) set(key, value string) error {
	i := d.find(key)
	if value == "" {
		if i > 0 {
			d.mapping.Content = slices.Delete(d.mapping.Content, i-1, i+1)
		}
		return nil
	}
	var parsed yaml.Node
	if err := yaml.Unmarshal([]byte(value), &parsed); err != nil {
		return err
	}
	node := parsed.Content[0]
	if i == 0 {
		d.mapping.Content = append(d.mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, node)
	} else {
		node.LineComment, d.mapping.Content[i] = d.mapping.Content[i].LineComment, node
	}
	return nil
}

// text quotes only the values that need it.
func (d *yamlDocument) text() ([]byte, error) {
	for _, node := range d.mapping.Content {
		if node.Kind == yaml.ScalarNode {
			node.Style = 0
		}
	}
	d.mapping.Style = 0
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(d.root), encoder.Close())
	return out.Bytes(), err
}

// unquoted returns a JSON string's text, or "" for any other value.
func unquoted(value string) (text string) {
	_ = json.NewDecoder(strings.NewReader(value)).Decode(&text)
	return text
}

func quoted(text string) string {
	value, _ := json.Marshal(text)
	return string(value)
}
