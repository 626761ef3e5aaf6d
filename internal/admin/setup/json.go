package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// jsonDocument keeps the order of keys, and the spelling of values. A key may be a path, with dots.
type jsonDocument struct{ compact []byte }

// parseJSON takes an empty file for an empty object, as Docker does.
func parseJSON(text []byte) (*jsonDocument, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}")
	}
	var keys map[string]json.RawMessage
	err := json.Unmarshal(text, &keys)
	if syntax, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		return nil, fmt.Errorf("line %d: %w", bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))+1, err)
	} else if keys == nil {
		return nil, errors.New("it is not a JSON object")
	} else if len(gjson.GetBytes(text, "@keys").Array()) != len(keys) { // We would change the first, and Docker reads the last.
		return nil, errors.New("it has a key twice")
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return &jsonDocument{compact.Bytes()}, err
}

func (d *jsonDocument) get(key string) string { return gjson.GetBytes(d.compact, key).Raw }

func (d *jsonDocument) set(key, value string) (err error) {
	parent, _, nested := strings.Cut(key, ".")
	if outer := gjson.GetBytes(d.compact, parent); nested && outer.Type != gjson.Null && !outer.IsObject() {
		return fmt.Errorf("%s is not an object", parent)
	} else if value != "" {
		d.compact, err = sjson.SetRawBytes(d.compact, key, []byte(value))
		return err
	}
	d.compact, err = sjson.DeleteBytes(d.compact, key)
	if err == nil && nested && d.get(parent) == "{}" {
		return d.set(parent, "")
	}
	return err
}

func (d *jsonDocument) text() ([]byte, error) {
	var out bytes.Buffer
	err := json.Indent(&out, d.compact, "", "  ")
	return append(out.Bytes(), '\n'), err
}
