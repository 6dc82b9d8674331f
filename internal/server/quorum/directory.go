package quorum

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/durable"
)

const (
	// directoryFormat rises when an older release could misread a data directory.
	directoryFormat = 1

	identityFile = "server.json"
	lockFile     = "server.lock"
	raftDir      = "raft"
	logFile      = "log.db"
)

// identity is what a server must remember before it has a Raft log.
type identity struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Authority is the fingerprint of the CA, which tells one cluster secret from another.
	Authority string `json:"authority"`
	// ClusterID never changes once it is set.
	ClusterID string `json:"clusterId,omitempty"`
	// Plan is the founding that this server is pledged to, or took part in.
	Plan *plan `json:"plan,omitempty"`
	// HasLog is set before Raft first runs. From then on this id has made promises that only the log remembers.
	HasLog bool `json:"hasLog,omitempty"`
	// Known are the addresses at which the other servers were last heard of.
	Known []string `json:"known,omitempty"`
}

// Directory is a server's data directory, locked against other processes.
type Directory struct {
	path string
	lock *os.File

	mu     sync.Mutex
	stored identity
}

// OpenDirectory locks the directory at path, and gives a new one a random server id.
// It refuses one that belongs to another name, another authority or a newer release.
func OpenDirectory(path, name, authority string) (*Directory, error) {
	d := &Directory{path: path}
	if err := d.open(name, authority); err != nil {
		d.Close()
		return nil, fmt.Errorf("data directory %s: %w", path, err)
	}
	return d, nil
}

func (d *Directory) open(name, authority string) (err error) {
	// Others may pass through, because the tasks of a server that runs them live below.
	if err = os.MkdirAll(d.path, 0o711); err != nil {
		return err
	}
	if d.lock, err = os.OpenFile(filepath.Join(d.path, lockFile), os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		return err
	}
	if err = unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("it is in use by another server")
	} else if err != nil {
		return fmt.Errorf("lock: %w", err)
	}

	data, err := os.ReadFile(filepath.Join(d.path, identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return d.create(name, authority)
	} else if err != nil {
		return err
	}
	err = json.Unmarshal(data, &d.stored)
	switch {
	case d.stored.Format > directoryFormat:
		return fmt.Errorf("it has format %d, from a newer release of berth; this one reads up to %d", d.stored.Format, directoryFormat)
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", identityFile, err)
	case d.stored.Format < 1 || d.stored.ID == "":
		return fmt.Errorf("%s is damaged: it has no format or id", identityFile)
	case d.stored.Authority != authority:
		return errors.New("it belongs to a cluster with another secret; check --secret-file")
	case NameOf(d.stored.ID) != name:
		return fmt.Errorf("it belongs to server %q, not %q; check --name", NameOf(d.stored.ID), name)
	}
	if info, err := os.Stat(filepath.Join(d.path, raftDir, logFile)); d.stored.HasLog && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
		return errors.New("it has lost its log; empty it to join as a new member")
	}
	return nil
}

func (d *Directory) create(name, authority string) error {
	if _, err := os.Stat(filepath.Join(d.path, raftDir)); err == nil {
		return fmt.Errorf("it has a log but no %s; empty it to join as a new member", identityFile)
	}
	return d.update(func(i *identity) {
		*i = identity{Format: directoryFormat, ID: name + "_" + randomHex(8), Authority: authority}
	})
}

// ID is the server's Raft id.
func (d *Directory) ID() string { return d.identity().ID }

// ClusterID is empty until the server has founded or found its cluster.
func (d *Directory) ClusterID() string { return d.identity().ClusterID }

// Known lists the other servers' last addresses, for when those given to join lead nowhere.
func (d *Directory) Known() []string { return d.identity().Known }

// Close releases the lock.
func (d *Directory) Close() error { return d.lock.Close() }

// NameOf is the name in a server id. Raft's configuration thus names its members, dead ones too.
func NameOf(id string) string {
	name, _, _ := strings.CutLast(id, "_")
	return name
}

func (d *Directory) identity() identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stored
}

// update changes the identity. Nobody sees the change before it is on disk.
func (d *Directory) update(change func(*identity)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.stored
	change(&next)
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(d.path, identityFile), data, 0o600); err != nil {
		return err
	}
	d.stored = next
	return nil
}

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	rand.Read(random)
	return hex.EncodeToString(random)
}
