package image

import (
	"cmp"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const recordID = "record"

// record is the durable memory of our pulls. An image that it lacks is someone else's, so its loss or
// damage can only leave images pinned, and have them verified again.
type record struct {
	table   *records.Table[*pb.ImagesRecord]
	writing sync.Mutex
}

func openRecord(stateDir string) (*record, error) {
	table, err := records.OpenTable[*pb.ImagesRecord](filepath.Join(stateDir, "images"))
	return &record{table: table}, err
}

// begin notes the first start of a dockshim that records its pulls.
func (r *record) begin() {
	if r.get() == nil && len(r.table.Problems()) == 0 {
		r.update(func(record *pb.ImagesRecord) { record.RecordedSince = time.Now().UnixNano() })
	}
}

// get does no I/O. Its result must not be changed.
func (r *record) get() *pb.ImagesRecord { return r.table.Get(recordID) }

// image returns nil for one that no pull of ours brought.
func (r *record) image(id string) *pb.PulledImage { return r.get().GetImages()[id] }

// update returns once a change is on the disk. If the disk is full, the change lasts in memory, and pulls go on.
func (r *record) update(change func(*pb.ImagesRecord)) {
	r.writing.Lock()
	defer r.writing.Unlock()
	before := cmp.Or(r.get(), &pb.ImagesRecord{})
	after := proto.CloneOf(before)
	if after.Images == nil {
		after.Images = map[string]*pb.PulledImage{}
	}
	if after.Verified == nil {
		after.Verified = map[string]string{}
	}
	change(after)
	if !proto.Equal(before, after) {
		r.table.Keep(recordID, after)
	}
}

// markUsed gives up an image for good, since someone else has used it.
func (r *record) markUsed(id, use string) {
	r.update(func(record *pb.ImagesRecord) {
		if pulled := record.Images[id]; pulled != nil && pulled.OtherUse == "" {
			pulled.OtherUse = use
		}
	})
}

// markVerified takes the repository and the digest under which an image passed the verifiers.
func (r *record) markVerified(id, name string) {
	r.update(func(record *pb.ImagesRecord) { record.Verified[id] = name })
}

// forget drops an image that was gone at some time, unless a pull has brought it again since.
func (r *record) forget(id string, goneAt time.Time) {
	r.update(func(record *pb.ImagesRecord) {
		if record.Images[id].GetPulledAt() <= goneAt.UnixNano() {
			delete(record.Images, id)
			delete(record.Verified, id)
		}
	})
}

// credit notes what a pull did, now that an image from the registry has its name.
func (r *record) credit(pull *pb.Pull, id string) {
	r.update(func(record *pb.ImagesRecord) {
		pulled := record.Images[id]
		if pulled == nil && !slices.Contains(pull.GetPresent(), id) {
			pulled = &pb.PulledImage{PulledAt: time.Now().UnixNano()}
			record.Images[id] = pulled
		}
		if pulled != nil && !slices.Contains(pulled.Names, pull.GetName()) {
			pulled.Names = append(pulled.Names, pull.GetName())
		}
	})
}

// addNamesake notes an image that has a pull's name, though not by that pull.
func (r *record) addNamesake(pullID, id string) {
	r.update(func(record *pb.ImagesRecord) {
		for _, pull := range record.Pulls {
			if pull.Id == pullID && !slices.Contains(pull.Namesakes, id) {
				pull.Namesakes = append(pull.Namesakes, id)
			}
		}
	})
}

func (r *record) addPull(pull *pb.Pull) {
	r.update(func(record *pb.ImagesRecord) { record.Pulls = append(record.Pulls, pull) })
}

func (r *record) removePull(id string) {
	r.update(func(record *pb.ImagesRecord) {
		record.Pulls = slices.DeleteFunc(record.Pulls, func(pull *pb.Pull) bool { return pull.Id == id })
	})
}

// Credit takes images for dockshim's own pulls, under the names that are given by id. No daemon may be using the state folder.
func Credit(stateDir string, names map[string][]string) error {
	r, err := openRecord(stateDir)
	if err != nil {
		return err
	}
	r.begin()
	for id, given := range names {
		for _, name := range given {
			r.credit(&pb.Pull{Name: name}, id)
		}
	}
	return nil
}
