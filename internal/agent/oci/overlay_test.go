//go:build linux

package oci

import (
	"reflect"
	"testing"
)

func TestOverlaysOfBothStoresAreUnderstood(t *testing.T) {
	for _, c := range []struct {
		mountPoint, options string
		want                overlay
	}{
		{
			"/d/overlay2/c/merged", "rw,lowerdir=l/A:l/B,upperdir=c/diff,workdir=c/work,index=off",
			overlay{[]string{"/d/overlay2/l/A", "/d/overlay2/l/B"}, "/d/overlay2/c/diff", []string{"index=off", "upperdir=/d/overlay2/c/diff", "workdir=/d/overlay2/c/work"}},
		},
		{
			"/d/rootfs/overlayfs/c", "rw,seclabel,lowerdir=2/fs:1/fs,upperdir=/s/3/fs,workdir=/s/3/work",
			overlay{[]string{"/s/2/fs", "/s/1/fs"}, "/s/3/fs", []string{"upperdir=/s/3/fs", "workdir=/s/3/work"}},
		},
		{
			"/m", "rw,lowerdir+=/a,lowerdir+=/b,upperdir=/s/3/fs,workdir=/s/3/work",
			overlay{[]string{"/a", "/b"}, "/s/3/fs", []string{"upperdir=/s/3/fs", "workdir=/s/3/work"}},
		},
	} {
		if got := parseOverlay(c.mountPoint, c.options); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.options, got, c.want)
		}
	}
}
