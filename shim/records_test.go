package shim

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	pb "github.com/dockshim/dockshim/proto"
)

func TestPruningTakesDamagedRecordsAndSparesNewerOnes(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"damaged": "dockshim 1 0", "newer": "dockshim 2 \n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	r, err := openRecords[*pb.ResourcesRecord](dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"gone", "live"} {
		if err := r.put(id, &pb.ResourcesRecord{}); err != nil {
			t.Fatal(err)
		}
	}
	if err := r.removeIf(func(id string) bool { return id != "live" }); err != nil {
		t.Fatal(err)
	}
	if left, err := r.store.IDs(); !slices.Equal(left, []string{"live", "newer"}) || len(r.all()) != 1 || len(r.problems()) != 1 {
		t.Errorf("left on disk: %v, %v; in memory: %v, %v", left, err, r.all(), r.problems())
	}
}
