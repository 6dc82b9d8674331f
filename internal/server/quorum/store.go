package quorum

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"berth.dev/berth/internal/durable"
)

// snapshotsKept is one, because the log does not reach back to an older one: starting from it would lose writes.
const snapshotsKept = 1

// openStores opens the log and the snapshots, which only the server's user can read.
func (d *Directory) openStores(log hclog.Logger) (*raftboltdb.BoltStore, *raft.FileSnapshotStore, error) {
	path := filepath.Join(d.path, raftDir)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(path, snapshotsKept, log)
	if err != nil {
		return nil, nil, err
	}
	file := filepath.Join(path, logFile)
	store, err := raftboltdb.New(raftboltdb.Options{
		Path:                    file,
		MsgpackUseNewTimeFormat: true,
		BoltOptions:             &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, nil, fmt.Errorf("open %s: %w", file, err)
	}
	if err = durable.SyncDir(path); err == nil && !d.identity().HasLog {
		err = d.update(func(i *identity) { i.HasLog = true })
	}
	if err != nil {
		store.Close()
		return nil, nil, err
	}
	return store, snapshots, nil
}

// seed writes the first entry of a cluster's log, which names the founding voters.
//
// raft.BootstrapCluster writes the term and then the entry, and refuses to run again after a crash
// between the two. This entry is of term 0, so it is the only write.
func seed(store *raftboltdb.BoltStore, voters []Server) error {
	var configuration raft.Configuration
	for _, voter := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: raft.ServerID(voter.ID), Address: voter.raftAddress()})
	}
	return store.StoreLog(&raft.Log{Index: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configuration)})
}
