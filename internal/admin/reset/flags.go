package reset

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// The flags name the state folder, so their place is fixed. It outlasts a reboot.
const flagsDir, flagsID = "/var/lib/dockshim/daemon", "flags"

// StoreFlags is for the daemon to call as it starts.
func StoreFlags(flags *pb.FlagsRecord) error {
	store, err := records.Open[*pb.FlagsRecord](flagsDir)
	if stored, _ := StoredFlags(); err != nil || proto.Equal(stored, flags) {
		return err
	}
	return store.Save(flagsID, flags)
}

// StoredFlags returns those of the daemon that started last, or nil.
func StoredFlags() (*pb.FlagsRecord, error) {
	flags, found := records.Peek[*pb.FlagsRecord](flagsDir)[flagsID]
	if found && flags == nil {
		return nil, fmt.Errorf("cannot read %s/%s: delete it, and give reset the flags that the daemon had", flagsDir, flagsID)
	}
	return flags, nil
}
