package quorum

import (
	"crypto/rand"
	"encoding/hex"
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
	stagedFile   = "restored.backup"
	raftDir      = "raft"
	logFile      = "log.db"
)

// identity is what a server must remember before it has a Raft log.
type identity struct {
	// ID is empty in a restored directory, until a server gives it a name.
	ID string `json:"id"`
	// Authority is the fingerprint of the CA, which tells one cluster secret from another.
	Authority string `json:"authority"`
	// ClusterID never changes once it is set.
	ClusterID string `json:"clusterId,omitempty"`
	// Epoch is 0 until the cluster is restored or recovered. Source then names the state that it carries on from.
	Epoch  uint64 `json:"epoch,omitzero"`
	Source string `json:"source,omitempty"`
	// Staged is set, in place of the three above, from a restore or recovery until the server has started.
	Staged *staged `json:"staged,omitempty"`
	// Retired says why the server must take no part any more.
	Retired string `json:"retired,omitempty"`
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
		return nil, d.explain(err)
	}
	return d, nil
}

// explain names the directory, and says what to do about damage.
func (d *Directory) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, durable.ErrDamaged):
		return fmt.Errorf("%w; if the other servers have a quorum, empty %s to join them afresh, and otherwise use `berth recover` on another server or `berth restore`", err, d.path)
	}
	return fmt.Errorf("data directory %s: %w", d.path, err)
}

func (d *Directory) acquire() (err error) {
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
	return nil
}

func (d *Directory) load() (err error) {
	if d.stored, err = durable.ReadJSON[identity](filepath.Join(d.path, identityFile), directoryFormat); err != nil {
		return err
	}
	if info, err := os.Stat(filepath.Join(d.path, raftDir, logFile)); d.stored.HasLog && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
		return errors.New("it has lost its log; empty it to join as a new member")
	}
	return nil
}

func (d *Directory) open(name, authority string) error {
	if err := d.acquire(); err != nil {
		return err
	}
	switch err := d.load(); {
	case errors.Is(err, fs.ErrNotExist):
		return d.create(name, authority)
	case err != nil:
		return err
	case d.stored.Authority != authority:
		return errors.New("it belongs to a cluster with another secret; check --secret-file")
	case d.stored.Retired != "":
		return retirement(d.stored.Retired)
	case d.stored.ID == "":
		return d.update(func(i *identity) { i.ID = newID(name) })
	case NameOf(d.stored.ID) != name:
		return fmt.Errorf("it belongs to server %q, not %q; check --name", NameOf(d.stored.ID), name)
	}
	return nil
}

func (d *Directory) create(name, authority string) error {
	if _, err := os.Stat(filepath.Join(d.path, raftDir)); err == nil {
		return fmt.Errorf("it has a log but no %s; empty it to join as a new member", identityFile)
	}
	if _, err := os.Stat(filepath.Join(d.path, stagedFile)); err == nil {
		return errors.New("a restore into it did not finish; run `berth restore` again")
	}
	return d.update(func(i *identity) { *i = identity{ID: newID(name), Authority: authority} })
}

func newID(name string) string { return name + "_" + randomHex(8) }

// ID is the server's Raft id.
func (d *Directory) ID() string { return d.identity().ID }

// ClusterID is empty until the server has founded or found its cluster.
func (d *Directory) ClusterID() string { return d.identity().ClusterID }

// Epoch is 0 unless the cluster has been restored or recovered.
func (d *Directory) Epoch() uint64 { return d.identity().Epoch }

// Authority is the fingerprint of the cluster's CA.
func (d *Directory) Authority() string { return d.identity().Authority }

func (d *Directory) lineage() lineage {
	stored := d.identity()
	return lineage{stored.ClusterID, stored.Epoch}
}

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
	if err := durable.WriteJSON(filepath.Join(d.path, identityFile), directoryFormat, &next); err != nil {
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
