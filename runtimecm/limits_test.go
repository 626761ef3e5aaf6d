package runtimecm

import (
	"context"
	"errors"
	"io/fs"
	"testing"
)

// fakeLimits are the limits of the cgroups that exist.
type fakeLimits struct {
	bytes   map[string]int64
	refuses bool
}

func (f *fakeLimits) MemoryLimit(cgroup string) (int64, error) {
	if bytes, exists := f.bytes[cgroup]; exists {
		return bytes, nil
	}
	return 0, fs.ErrNotExist
}

func (f *fakeLimits) SetMemoryLimit(_ context.Context, cgroup, unit string, bytes int64) error {
	if f.refuses || unit != "a.service" {
		return errors.New("refused")
	}
	f.bytes[cgroup] = bytes
	return nil
}

func TestOnlyOurLimitIsUndone(t *testing.T) {
	const path, unit = "/system.slice/a.service", "a.service"
	for name, c := range map[string]struct {
		before, after int64
		meanwhile     func(*testing.T, limits, *fakeLimits)
	}{
		"there was none":         {0, 0, nil},
		"there was another":      {300, 300, nil},
		"there was the same one": {100, 100, nil},
		"someone set another":    {0, 300, func(_ *testing.T, _ limits, f *fakeLimits) { f.bytes[path] = 300 }},
		"the flag changed": {300, 300, func(t *testing.T, l limits, _ *fakeLimits) {
			must(t, l.set(t.Context(), path, unit, 200))
		}},
		"the kernel refused a change": {0, 0, func(t *testing.T, l limits, f *fakeLimits) {
			f.refuses = true
			if l.set(t.Context(), path, unit, 50) == nil || l.restore(t.Context(), "") == nil {
				t.Error("a refusal is no error")
			}
			f.refuses = false
		}},
		"the unit was stopped for a while": {0, 0, func(t *testing.T, l limits, f *fakeLimits) {
			delete(f.bytes, path)
			must(t, l.restore(t.Context(), ""))
			f.bytes[path] = 100
		}},
		"someone set the same one later": {0, 100, func(t *testing.T, l limits, f *fakeLimits) {
			must(t, l.restore(t.Context(), ""))
			f.bytes[path] = 100
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := &fakeLimits{bytes: map[string]int64{path: c.before}}
			l := limits{f, t.TempDir()}
			must(t, l.set(t.Context(), path, unit, 100))
			must(t, l.restore(t.Context(), path))
			if f.bytes[path] != 100 {
				t.Errorf("while it is wanted, the limit is %d", f.bytes[path])
			}
			if c.meanwhile != nil {
				c.meanwhile(t, l, f)
			}
			must(t, l.restore(t.Context(), ""))
			if f.bytes[path] != c.after {
				t.Errorf("the limit is %d, want %d", f.bytes[path], c.after)
			}
		})
	}
}
