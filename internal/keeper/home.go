package keeper

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process holds a lock.
var ErrLocked = errors.New("another process is using the directory")

// Lock creates a private directory and locks it until the file is closed or the process ends.
func Lock(dir string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o711); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return lockExisting(dir)
}

// Unlock releases a lock at once. Closing it alone would leave it with any child that has been forked and is yet to exec.
func Unlock(lock *os.File) {
	_ = unix.Flock(int(lock.Fd()), unix.LOCK_UN) // cannot fail on an open file
	lock.Close()
}

func lockExisting(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return file, nil
}

// home is the keeper's own directory, locked while it lives.
type home struct {
	dir  *os.File
	run  *os.File // kept open for its lock
	null *os.File
	// id is the same for each keeper of this directory, and differs once the directory is wiped.
	id uint32
}

func homePath(dataDir string) string { return filepath.Join(dataDir, "keeper") }

// socketIn names the socket through an open directory, because a socket's path is limited to 107 bytes.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/socket", dir.Fd()) }

func claimHome(dataDir string) (*home, error) {
	dir, err := Lock(homePath(dataDir))
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		return nil, err
	}
	path, err := filepath.EvalSymlinks(dataDir)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", stat.Ino, path))
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	return &home{dir: dir, null: null, id: binary.BigEndian.Uint32(sum[:])}, err
}

// name tells this node from others on the machine.
func (h *home) name() string { return fmt.Sprintf("berth-%08x", h.id) }

// hold locks the run directory, which keeps systemd-tmpfiles from removing old files in it.
func (h *home) hold(runDir string) (err error) {
	h.run, err = lockExisting(runDir)
	return err
}

func (h *home) listen() (net.Listener, error) {
	if err := os.Remove(socketIn(h.dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.Listen("unix", socketIn(h.dir))
}

// takeStderr sends the keeper's own messages to a file, and so lets go of the agent that started it.
func (h *home) takeStderr() error {
	path := filepath.Join(h.dir.Name(), "log")
	_ = os.Rename(path, path+".old") // says why the last keeper died, if there was one
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Dup2(int(file.Fd()), syscall.Stderr)
}

// deleted reports whether the socket is gone, so that no agent could ever attach again.
func (h *home) deleted() bool {
	_, err := os.Lstat(socketIn(h.dir))
	return errors.Is(err, fs.ErrNotExist)
}
