package records

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	pb "github.com/dockshim/dockshim/proto"
)

func TestPruningTakesDamagedRecordsToo(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "damaged"), []byte("dockshim 1 0"), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := OpenTable[*pb.ResourcesRecord](dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"gone", "live"} {
		if err := r.Put(id, &pb.ResourcesRecord{}); err != nil {
			t.Fatal(err)
		}
	}
	if err := r.RemoveIf(func(id string) bool { return id != "live" }); err != nil {
		t.Fatal(err)
	}
	if left, err := r.store.IDs(); !slices.Equal(left, []string{"live"}) || len(r.All()) != 1 || len(r.Problems()) != 0 {
		t.Errorf("left on disk: %v, %v; in memory: %v, %v", left, err, r.All(), r.Problems())
	}
}

func TestWhatTheDiskRefusesIsKeptAndSavedLater(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "table")
	table, err := OpenTable[*pb.NodeRecord](dir)
	if err != nil || os.Remove(dir) != nil {
		t.Fatal("cannot make a table without a folder", err)
	}
	record := &pb.NodeRecord{PodCidrs: []string{"10.1.0.0/24"}}
	if err := table.Put("put", record); err == nil || table.Get("put") != nil {
		t.Errorf("a failed Put gave %v, and shows %v", err, table.Get("put"))
	}
	table.Keep("kept", record)
	table.Keep("removed", record)
	table.Flush()
	if table.Get("kept") != record || os.Mkdir(dir, 0o700) != nil || table.Remove("removed") != nil {
		t.Fatalf("the table holds %v", table.All())
	}
	table.Flush()
	if reopened, err := OpenTable[*pb.NodeRecord](dir); err != nil || len(reopened.All()) != 1 || reopened.Get("kept") == nil {
		t.Errorf("after a restart: %v, %v", reopened.All(), err)
	}
}
