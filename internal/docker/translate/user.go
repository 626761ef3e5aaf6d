package translate

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// maxID is the greatest uid or gid that Docker accepts.
const maxID = math.MaxInt32

// Accounts are an image's /etc/passwd and /etc/group. Either may be empty.
type Accounts struct {
	Passwd, Group []byte
}

func checkIDs(uid, gid *runtimeapi.Int64Value, groups []int64) error {
	check := func(field string, ids ...int64) error {
		for _, id := range ids {
			if id < 0 || id > maxID {
				return invalid(securityField+field, "%d is not between 0 and %d", id, maxID)
			}
		}
		return nil
	}
	return cmp.Or(
		check(".run_as_user", uid.GetValue()),
		check(".run_as_group", gid.GetValue()),
		check(".supplemental_groups", groups...),
	)
}

// ResolveUser works out who a container runs as. Docker could, but it wouldn't tell us, and it
// ties the supplemental-groups policy to whether a gid is given.
func ResolveUser(security *runtimeapi.LinuxContainerSecurityContext, image *Image, accounts Accounts) (*runtimeapi.LinuxContainerUser, error) {
	name, group, _ := strings.Cut(image.User, ":")
	field := "image.image"
	if uid := security.GetRunAsUser(); uid != nil {
		name, group, field = strconv.FormatInt(uid.GetValue(), 10), "", securityField+".run_as_user"
	} else if username := security.GetRunAsUsername(); username != "" {
		name, group, field = username, "", securityField+".run_as_username"
	}
	if gid := security.GetRunAsGroup(); gid != nil {
		group = strconv.FormatInt(gid.GetValue(), 10)
	}

	lookUp := func(spec string) (*user.ExecUser, error) {
		found, err := user.GetExecUser(spec, nil, bytes.NewReader(accounts.Passwd), bytes.NewReader(accounts.Group))
		if err != nil {
			return nil, invalid(field, "in the image: %v", err)
		}
		// The image's own files may hold any number.
		for _, id := range append([]int{found.Uid, found.Gid}, found.Sgids...) {
			if id < 0 || id > maxID {
				return nil, invalid(field, "in the image: id %d is out of range", id)
			}
		}
		return found, nil
	}
	name = cmp.Or(name, "0")
	member, err := lookUp(name)
	if err != nil {
		return nil, err
	}
	primary := member
	if group != "" {
		if primary, err = lookUp(name + ":" + group); err != nil {
			return nil, err
		}
	}

	groups := append([]int64{int64(primary.Gid)}, security.GetSupplementalGroups()...)
	if security.GetSupplementalGroupsPolicy() == runtimeapi.SupplementalGroupsPolicy_Merge {
		for _, gid := range member.Sgids {
			groups = append(groups, int64(gid))
		}
	}
	slices.Sort(groups)
	return &runtimeapi.LinuxContainerUser{Uid: int64(primary.Uid), Gid: int64(primary.Gid), SupplementalGroups: slices.Compact(groups)}, nil
}

// dockerUser returns the user and groups that make Docker run a container as in.User.
func dockerUser(in ContainerInput) (user string, groups []string) {
	security := in.Config.GetLinux().GetSecurityContext()
	// Naming a user costs each exec a look-up, so root is left to Docker where it is the default anyway.
	// The kubelet sends uid 0 for an image without a USER.
	if in.Image.User == "" && in.User.GetUid() == 0 && security.GetRunAsUsername() == "" && security.GetRunAsGroup() == nil &&
		security.GetSupplementalGroupsPolicy() == runtimeapi.SupplementalGroupsPolicy_Merge {
		return "", decimals(append([]int64{in.User.GetGid()}, security.GetSupplementalGroups()...))
	}
	// Given both ids, Docker adds no groups of its own accord.
	return fmt.Sprintf("%d:%d", in.User.GetUid(), in.User.GetGid()), decimals(in.User.GetSupplementalGroups())
}

func decimals(ids []int64) []string {
	var texts []string
	for _, id := range ids {
		texts = append(texts, strconv.FormatInt(id, 10))
	}
	return texts
}
