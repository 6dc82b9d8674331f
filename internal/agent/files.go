package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"berth.dev/berth/internal/keeper"
)

func fileName(task uint64) string { return strconv.FormatUint(task, 36) }

func homeDir(l keeper.Layout, task uint64) string { return filepath.Join(l.Tasks(), fileName(task)) }

func socketPath(l keeper.Layout, task uint64) string {
	return filepath.Join(l.Run, fileName(task)+".sock")
}

func secretsDir(l keeper.Layout, task uint64) string {
	return filepath.Join(l.Run, fileName(task)+".secrets")
}

func dataDir(l keeper.Layout, o *order) string {
	return filepath.Join(l.Data(), o.namespace, o.workload, strconv.Itoa(int(o.Index)))
}

func removeTaskFiles(l keeper.Layout, task uint64) error {
	return errors.Join(keeper.RemoveTree(secretsDir(l, task)), os.RemoveAll(socketPath(l, task)), keeper.RemoveTree(homeDir(l, task)))
}

// removeStrayFiles clears up after an agent that was killed as it made or removed a task's files.
func removeStrayFiles(l keeper.Layout, known func(task uint64) bool) {
	for _, dir := range []string{l.Run, l.Tasks()} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			name := strings.TrimSuffix(strings.TrimSuffix(entry.Name(), ".sock"), ".secrets")
			if task, err := strconv.ParseUint(name, 36, 64); err == nil && !known(task) {
				_ = removeTaskFiles(l, task) // the next agent tries again
			}
		}
	}
}

// makeOtherFiles makes what lies outside the task's directory.
func (p *preparation) makeOtherFiles() (err error) {
	p.disk <- struct{}{}
	defer func() { <-p.disk }()
	if len(p.spec.Secrets) > 0 {
		if err := makePrivate(secretsDir(p.layout, p.ID), p.user, p.writeSecrets); err != nil {
			return err
		}
	}
	if p.spec.Placement.Sticky {
		if err := p.makeDataDir(); err != nil {
			return err
		}
	}
	p.socket, err = p.listen(p.layout, p.ID, p.attempt, p.user)
	return err
}

func (p *preparation) makeHome(unpack func(*os.Root) error) error {
	if unpack == nil && len(p.spec.Files) == 0 {
		return makePrivate(homeDir(p.layout, p.ID), p.user, nil)
	}
	return makePrivate(homeDir(p.layout, p.ID), p.user, func(root *os.Root) error {
		if unpack != nil {
			if err := unpack(root); err != nil {
				return err
			}
		}
		for name, text := range p.spec.Files {
			mode := fs.FileMode(0o644)
			if strings.HasPrefix(text, "#!") {
				mode = 0o755
			}
			_ = root.Remove(name) // the artifact's, if it has one
			if err := writeFile(root, name, []byte(text), 0o755, mode); err != nil {
				return fmt.Errorf("files: %w", err)
			}
		}
		return nil
	})
}

func (p *preparation) writeSecrets(root *os.Root) error {
	for _, name := range p.spec.Secrets {
		for key, value := range p.secrets[name] {
			if err := writeFile(root, filepath.Join(name, key), value, 0o700, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

func writeFile(root *os.Root, name string, data []byte, dirMode, mode fs.FileMode) error {
	if err := root.MkdirAll(filepath.Dir(name), dirMode); err != nil {
		return err
	}
	return root.WriteFile(name, data, mode)
}

// makePrivate makes a fresh directory, fills it, and only then lets its owner in.
func makePrivate(dir string, owner *keeper.User, fill func(*os.Root) error) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		err = errors.Join(keeper.RemoveTree(dir), os.Mkdir(dir, 0o700))
	}
	if err != nil {
		return err
	}
	if fill != nil {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		if err := errors.Join(fill(root), giveContents(root, 0, owner)); err != nil {
			return err
		}
	}
	return give(dir, owner)
}

func give(path string, owner *keeper.User) error {
	if owner == nil {
		return nil
	}
	return os.Lchown(path, int(owner.UID), int(owner.GID))
}

// giveContents hands over whatever one uid owns below a directory.
func giveContents(root *os.Root, from uint32, to *keeper.User) error {
	if to == nil {
		return nil
	}
	// root.FS would refuse names that are not UTF-8.
	return filepath.WalkDir(root.Name(), func(path string, entry fs.DirEntry, err error) error {
		name, inside := strings.CutPrefix(path, root.Name()+"/")
		if err != nil || !inside {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil || ownerOf(info) != from {
			return err
		}
		return root.Lchown(name, int(to.UID), int(to.GID))
	})
}

func ownerOf(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

// makeDataDir makes the index's lasting directory, or hands it over if the workload's user has changed.
func (p *preparation) makeDataDir() error {
	dir := dataDir(p.layout, p.order)
	workload := filepath.Dir(dir)
	if err := errors.Join(makePassable(filepath.Dir(workload)), makePassable(workload), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil || p.user == nil || ownerOf(info) == p.user.UID {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := giveContents(root, ownerOf(info), p.user); err != nil {
		return err
	}
	return root.Lchown(".", int(p.user.UID), int(p.user.GID))
}

// makePassable makes one of berth's directories that tasks pass through, whatever the umask.
func makePassable(dir string) error {
	return errors.Join(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711))
}
