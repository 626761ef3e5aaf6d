package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// object is JSON that is decoded only where it is changed, so that fields newer than this program survive.
type object map[string]json.RawMessage

// change lets edit work on one field, which starts as T's zero value if it is missing.
func change[T any](o object, key string, edit func(*T) error) error {
	var value T
	if raw, present := o[key]; present {
		if err := json.Unmarshal(raw, &value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	if err := edit(&value); err != nil {
		return err
	}
	return set(o, key, value)
}

// inside is change for a field that is an object itself.
func inside(o object, key string, edit func(object) error) error {
	return change(o, key, func(inner *object) error {
		if *inner == nil {
			*inner = object{}
		}
		return edit(*inner)
	})
}

func set[T any](o object, key string, value T) (err error) {
	o[key], err = json.Marshal(value)
	return err
}

// text returns a field that is a string, or "".
func (o object) text(key string) (value string) {
	_ = json.Unmarshal(o[key], &value)
	return value
}

// child returns a copy of a field that is an object, or nil if it is missing.
func (o object) child(key string) (inner object, err error) {
	if raw, present := o[key]; present {
		err = json.Unmarshal(raw, &inner)
	}
	return inner, err
}

// convert copies a value into another type, by way of JSON.
func convert[From, To any](from From, to *To) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}

// edited returns a JSON document as edit leaves it.
func edited(document []byte, edit func(object) error) ([]byte, error) {
	o := object{}
	if err := json.Unmarshal(document, &o); err != nil {
		return nil, err
	} else if o == nil {
		return nil, errors.New("the document is not an object")
	} else if err := edit(o); err != nil {
		return nil, err
	}
	return json.Marshal(o)
}

// editFile does the same in place.
func editFile(path string, edit func(object) error) error {
	document, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if document, err = edited(document, edit); err != nil {
		return err
	}
	return os.WriteFile(path, document, 0o600)
}
