//go:build linux

package wrapper

import (
	"os"
	"testing"
)

func TestTheProgramsCopyIsReplacedOnlyWhenItDiffers(t *testing.T) {
	r := newRig(t)
	from, to := r.dir+"/program", r.dir+"/state/bin/program"
	install := func(content string) os.FileInfo {
		r.write(from, content)
		must(t, copyProgram(from, to))
		r.equal("the copy", r.read(to), content)
		info, err := os.Stat(to)
		must(t, err)
		r.equal("its mode", info.Mode().String(), "-rwxr-xr-x")
		return info
	}
	first := install("old")
	if again := install("old"); !os.SameFile(first, again) {
		t.Error("the same program was copied again, which repeats the trials")
	}
	if next := install("new"); os.SameFile(first, next) {
		t.Error("a program that may be running was written in place")
	}
}
