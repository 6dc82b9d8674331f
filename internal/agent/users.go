package agent

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/keeper"
)

// userOf is who a workload's tasks run as: nil for the agent's own user.
func (a *agent) userOf(t *template) (*keeper.User, error) {
	name := t.spec.User
	switch {
	case name == "" && os.Geteuid() != 0:
		return nil, nil
	case name == "":
		uid, err := claimUID(filepath.Join(keeper.MachineDir, "uids"), workloadUIDs(), t.namespace+"/"+t.workload)
		if err != nil {
			return nil, refuse("UserUnavailable", "find a uid for the workload: %v", err)
		}
		return &keeper.User{UID: uid, GID: uid}, nil
	case !slices.Contains(a.config.AllowedUsers, name):
		return nil, refuse("UserNotAllowed", "the user %q is not allowed on this node: start its agent with --allow-user %s", name, name)
	}
	found, err := lookUpUser(name)
	switch {
	case err != nil:
		return nil, refuse("UserUnavailable", "%v", err)
	case os.Geteuid() == 0:
		return found, nil
	case int(found.UID) != os.Geteuid():
		return nil, refuse("UserUnavailable", "the agent is not root, so it cannot run tasks as %q", name)
	}
	return nil, nil
}

func lookUpUser(name string) (*keeper.User, error) {
	account, err := user.Lookup(name)
	if err != nil {
		return nil, err
	}
	groups, err := account.GroupIds()
	if err != nil {
		return nil, err
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("user %s: %w", name, err)
		}
		ids = append(ids, uint32(id))
	}
	return &keeper.User{UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}

type uidRange struct{ first, count uint32 }

var (
	// highUIDs lies above the ranges that distributions, systemd and container runtimes hand out, and below 2^31.
	highUIDs = uidRange{0x7000_0000, 0x0800_0000}
	// lowUIDs is for a user namespace that maps only the first 65536.
	lowUIDs = uidRange{30_000, 30_000}
)

var workloadUIDs = sync.OnceValue(func() uidRange {
	mapping, err := os.ReadFile("/proc/self/uid_map")
	if err != nil || strings.Contains(string(mapping), " 4294967295") {
		return highUIDs
	}
	return lowUIDs
})

// claimUID finds a workload's uid. Each taken uid is a symbolic link to its workload's name, in a directory that all
// the machine's agents share; making one is atomic. The search starts at the name's hash, so most machines agree.
func claimUID(dir string, uids uidRange, workload string) (uint32, error) {
	sum := sha256.Sum256([]byte(workload))
	start := binary.BigEndian.Uint32(sum[:]) % uids.count
	for i := range min(uids.count, 1000) {
		uid := uids.first + (start+i)%uids.count
		name := strconv.Itoa(int(uid))
		link := filepath.Join(dir, name)
		holder, err := os.Readlink(link)
		if errors.Is(err, fs.ErrNotExist) {
			if inUse(name) {
				continue
			}
			if err := errors.Join(makePassable(filepath.Dir(dir)), os.MkdirAll(dir, 0o700)); err != nil {
				return 0, err
			}
			if err := os.Symlink(workload, link); err != nil && !errors.Is(err, fs.ErrExist) {
				return 0, err
			}
			holder, err = os.Readlink(link)
		}
		if err != nil || holder == workload {
			return uid, err
		}
	}
	return 0, fmt.Errorf("too many uids are taken; remove the links of deleted workloads from %s", dir)
}

// inUse reports whether a user or a group of the machine has this id.
func inUse(id string) bool {
	_, userErr := user.LookupId(id)
	_, groupErr := user.LookupGroupId(id)
	return userErr == nil || groupErr == nil
}

// mayExecute asks the kernel whether a user may run a file, or enter a directory.
func mayExecute(user *keeper.User, path string) error {
	if user != nil {
		// These calls change this thread alone, and as root they cannot fail on the way back.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		// A change of user clears the thread's parent-death signal, by which `berth dev` takes its agents with it.
		defer unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(parentDeathSignal()), 0, 0, 0) //nolint:errcheck // the kernel gave the value
		own, _ := unix.Getgroups()
		groups := make([]int, len(user.Groups))
		for i, group := range user.Groups {
			groups[i] = int(group)
		}
		defer func() { _, _, _ = unix.Setfsuid(os.Geteuid()), unix.Setfsgid(os.Getegid()), unix.Setgroups(own) }()
		if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(user.GID)), unix.Setfsuid(int(user.UID))); err != nil {
			return err
		}
	}
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}

func parentDeathSignal() (signal int32) {
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_PDEATHSIG, uintptr(unsafe.Pointer(&signal)), 0)
	return signal
}
