package records

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"

	pb "github.com/dockshim/dockshim/proto"
)

// firstFormat is what the first release wrote for sample. It must stay readable for ever.
const firstFormat = "dockshim 1 e0a715b3\n\n\x0b10.0.0.0/24"

var sample = &pb.NodeRecord{PodCidrs: []string{"10.0.0.0/24"}}

func storeOf(t *testing.T, files map[string]string) *Store[*pb.NodeRecord] {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	store, err := Open[*pb.NodeRecord](dir)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestARecordLastsUntilItIsRemoved(t *testing.T) {
	store := storeOf(t, map[string]string{"old": firstFormat, ".old123": "a write cut short"})
	if err := store.Save("new", sample); err != nil {
		t.Fatal(err)
	}
	if ids, err := store.IDs(); err != nil || !slices.Equal(ids, []string{"new", "old"}) {
		t.Fatalf("ids %v, %v", ids, err)
	}
	for _, id := range []string{"new", "old"} {
		if got, err := store.Load(id); err != nil || !proto.Equal(got, sample) {
			t.Errorf("%s: got %v, %v", id, got, err)
		}
		for range 2 {
			if err := store.Remove(id); err != nil {
				t.Error(err)
			}
		}
		if _, err := store.Load(id); !errdefs.IsNotFound(err) {
			t.Errorf("%s after removal: %v", id, err)
		}
	}
	if left, _ := os.ReadDir(store.dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestEveryTornRecordIsNoticedAndCanBeReplaced(t *testing.T) {
	for size := range len(firstFormat) {
		store := storeOf(t, map[string]string{"id": firstFormat[:size]})
		if got, err := store.Load("id"); !errdefs.IsDataLoss(err) {
			t.Errorf("%d bytes: got %v, %v", size, got, err)
		}
		if err := store.SaveLazily("id", sample); err != nil {
			t.Error(err)
		}
	}
}

func TestARecordFromANewerReleaseKeepsItsTableShut(t *testing.T) {
	store := storeOf(t, map[string]string{"old": firstFormat, "new": "dockshim 2 in a shape that we can't know"})
	if _, err := OpenTable[*pb.NodeRecord](store.dir); !errdefs.IsFailedPrecondition(err) || !strings.Contains(err.Error(), filepath.Join(store.dir, "new")) {
		t.Errorf("got %v, want a refusal that names the file", err)
	}
}

func TestNoIDLeavesTheFolder(t *testing.T) {
	store := storeOf(t, nil)
	for _, id := range []string{"", "..", "../x", "a/b", "a\x00", ".hidden"} {
		if err := store.Save(id, sample); !errdefs.IsInvalidArgument(err) {
			t.Errorf("%q: got %v", id, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(firstFormat))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, second := &pb.NodeRecord{}, &pb.NodeRecord{}
		if err := decode(data, first); err != nil {
			if !errdefs.IsDataLoss(err) && !errdefs.IsFailedPrecondition(err) {
				t.Fatalf("an error of no known kind: %v", err)
			}
			return
		}
		again, err := encode(first)
		if err != nil || decode(again, second) != nil || !proto.Equal(first, second) {
			t.Fatalf("%q doesn't survive being saved: %v", data, err)
		}
	})
}
