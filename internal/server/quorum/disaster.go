package quorum

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/backup"
	"berth.dev/berth/internal/durable"
)

// Restoring and recovering come to the same thing: a directory that belongs to no cluster, and holds
// a backup of a state in a new epoch. Its server begins a quorum of one from that, and the others join it.

// Restore prepares a directory that has no server in it from a backup, whose state enters a new epoch.
func Restore(path string, from *backup.Backup, now time.Time) error {
	d := &Directory{path: path}
	defer d.Close()
	err := d.acquire()
	for _, name := range []string{identityFile, raftDir} {
		if _, statErr := os.Lstat(filepath.Join(path, name)); err == nil && statErr == nil {
			err = fmt.Errorf("it holds a server's %s; restore into an empty directory", name)
		}
	}
	if err == nil {
		err = d.stage(from, "", now)
	}
	return d.explain(err)
}

// Recover prepares a stopped server's directory to carry on alone, with all that it had stored, in a new epoch.
func Recover(path string, now time.Time) (*backup.Backup, error) {
	d := &Directory{path: path}
	defer d.Close()
	own, err := d.ownState(now)
	if err == nil {
		err = d.stage(own, newID(NameOf(d.ID())), now)
	}
	if err != nil {
		return nil, d.explain(err)
	}
	return own, nil
}

func (d *Directory) ownState(now time.Time) (*backup.Backup, error) {
	if _, err := os.Stat(filepath.Join(d.path, identityFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("it has no %s, so it is not a server's", identityFile)
	}
	if err := d.acquire(); err != nil {
		return nil, err
	}
	if err := d.load(); err != nil {
		return nil, err
	}
	stored := d.identity()
	if stored.Staged != nil {
		return d.readStaged()
	}
	own := &backup.Backup{Authority: stored.Authority, Time: now, State: fsm.New(), Checksum: randomHex(16)}
	if stored.HasLog {
		s, err := d.openStore(hclog.NewNullLogger())
		if err != nil {
			return nil, err
		}
		defer s.Close()
		if own.Term, err = s.replay(newMachine(own.State)); err != nil {
			return nil, err
		}
	}
	if own.State.View().ClusterID() == "" {
		return nil, errors.New("it holds none of a cluster's state; recover from another server, or restore a backup")
	}
	return own, nil
}

// replay applies the snapshot and then every entry, committed or not, and gives the latest term.
func (s *store) replay(into *machine) (term uint64, err error) {
	var index uint64
	if meta, err := s.snapshots.latest(); err != nil {
		return 0, err
	} else if meta != nil {
		_, content, err := s.snapshots.Open(meta.ID)
		if err != nil {
			return 0, err
		}
		if err := into.Restore(content); err != nil {
			return 0, err
		}
		index = meta.Index
	}
	last, err := s.LastIndex()
	for index++; err == nil && index <= last; index++ {
		var entry raft.Log
		if err = s.GetLog(index, &entry); err == nil {
			into.Apply(&entry)
		}
	}
	if err != nil {
		return 0, err
	}
	return s.GetUint64([]byte(termKey))
}

// stage stores the state in a new epoch. Until the identity is replaced, the directory is as it was.
func (d *Directory) stage(from *backup.Backup, id string, now time.Time) error {
	from.State.BeginEpoch(now)
	view := from.State.View()
	var data bytes.Buffer
	if err := backup.Write(&data, from.Header, view); err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(d.path, stagedFile), data.Bytes(), 0o600); err != nil {
		return err
	}
	err := d.update(func(i *identity) {
		*i = identity{ID: id, Authority: from.Authority, Known: i.Known, Staged: &staged{ClusterID: view.ClusterID(), Epoch: view.Epoch(), Source: from.Checksum}}
	})
	return errors.Join(err, d.giveToOwner(lockFile, stagedFile, identityFile))
}

// giveToOwner lets root prepare the directory of a server that runs as another user.
func (d *Directory) giveToOwner(names ...string) error {
	info, err := os.Stat(d.path)
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	for _, name := range names {
		err = errors.Join(err, os.Lchown(filepath.Join(d.path, name), int(owner.Uid), int(owner.Gid)))
	}
	return err
}

func (d *Directory) readStaged() (*backup.Backup, error) {
	path := filepath.Join(d.path, stagedFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return backup.Read(path, data)
}

// install makes the staged state the only snapshot of a quorum of one. It may be run again after a crash.
func (d *Directory) install(self Server, log hclog.Logger) (*staged, error) {
	from, err := d.readStaged()
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(filepath.Join(d.path, raftDir)); err != nil {
		return nil, err
	}
	s, err := d.openStore(log)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	view, term := from.State.View(), from.Term+1
	_, addresses := raft.NewInmemTransport("") // Create asks it only to encode addresses.
	out, err := s.snapshots.Create(raft.SnapshotVersionMax, view.Index(), term, configurationOf([]Server{self}), view.Index(), addresses)
	if err != nil {
		return nil, err
	}
	if err := view.WriteSnapshot(out); err != nil {
		return nil, errors.Join(err, out.Cancel())
	}
	installed := &staged{ClusterID: view.ClusterID(), Epoch: view.Epoch(), Source: d.identity().Staged.Source}
	return installed, errors.Join(out.Close(), s.SetUint64([]byte(termKey), term))
}
