package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// MachineDir holds what the root agents of one machine keep outside their data directories.
const MachineDir = "/var/lib/berth-work"

// Layout is where a node's files are. Tasks can pass through Work and Run, and cannot list them.
type Layout struct {
	// Work holds the tasks' own directories and sticky data.
	Work string `msgpack:"work"`
	// Run holds sockets and Secrets. Its path is short, and it need not outlive a reboot.
	Run  string `msgpack:"run"`
	Logs string `msgpack:"logs"`
}

// Tasks has a directory for each task.
func (l Layout) Tasks() string { return filepath.Join(l.Work, "tasks") }

// Data has the sticky directories, which berth never deletes.
func (l Layout) Data() string { return filepath.Join(l.Work, "data") }

// Bin has the copy of berth that tasks run.
func (l Layout) Bin() string { return filepath.Join(l.Work, "bin") }

func makeLayout(dataDir, name string) (Layout, error) {
	layout := Layout{Run: filepath.Join("/run", name), Logs: filepath.Join(dataDir, "logs")}
	if os.Geteuid() != 0 {
		layout.Run = filepath.Join("/tmp", name+"-"+strconv.Itoa(os.Geteuid()))
	}
	var err error
	if layout.Work, err = makeWork(dataDir); err != nil {
		return Layout{}, err
	}
	for _, dir := range []string{layout.Run, layout.Tasks(), layout.Data(), layout.Bin()} {
		if err := makeOwnDir(dir); err != nil {
			return Layout{}, err
		}
	}
	return layout, nil
}

// makeWork finds the work directory: "work" in the data directory or, where tasks could not reach that,
// one in MachineDir that it links to.
func makeWork(dataDir string) (string, error) {
	dataDir, err := filepath.EvalSymlinks(dataDir)
	if err != nil {
		return "", err
	}
	work := filepath.Join(dataDir, "work")
	if target, err := os.Readlink(work); err == nil && filepath.Dir(target) == MachineDir {
		work = target // a clean shutdown removes it if it holds no data
	} else if _, err := os.Lstat(work); err != nil && barrier(dataDir) != "" {
		if work, err = linkToMachineDir(work); err != nil {
			return "", err
		}
	}
	if err := os.MkdirAll(work, 0o711); err != nil {
		return "", err
	}
	if work, err = filepath.EvalSymlinks(work); err != nil {
		return "", err
	}
	if dir := barrier(work); dir != "" {
		return "", fmt.Errorf("tasks cannot reach %s, because other users may not enter %s: run chmod o+x on it, or make %s a link to a directory that they can reach",
			work, dir, filepath.Join(dataDir, "work"))
	}
	return work, nil
}

func linkToMachineDir(link string) (string, error) {
	if err := os.MkdirAll(MachineDir, 0o711); err != nil {
		return "", err
	}
	target, err := os.MkdirTemp(MachineDir, "node-")
	if err != nil {
		return "", err
	}
	return target, errors.Join(os.Chmod(target, 0o711), os.Symlink(target, link))
}

// barrier is a directory on the way to dir that a task's user may not enter, or "".
func barrier(dir string) string {
	for ; os.Geteuid() == 0 && dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			return dir
		}
	}
	return ""
}

// makeOwnDir refuses a directory that someone else made first, as anyone can in /tmp.
func makeOwnDir(dir string) error {
	if err := os.Mkdir(dir, 0o711); !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err == nil && (!info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
		return fmt.Errorf("%s is not a directory of this user: remove it", dir)
	}
	return err
}

// clear removes what only running tasks need.
func (l Layout) clear() error {
	err := errors.Join(RemoveTree(l.Run), RemoveTree(l.Tasks()), RemoveTree(l.Bin()))
	if os.Remove(l.Data()) == nil && filepath.Dir(l.Work) == MachineDir {
		err = errors.Join(err, os.Remove(l.Work))
	}
	return err
}

// RemoveTree is os.RemoveAll that also copes with directories that a task made read-only.
func RemoveTree(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	if root, err := os.OpenRoot(path); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700) // RemoveAll reports what is still in the way
			}
			return nil
		})
	}
	return os.RemoveAll(path)
}
