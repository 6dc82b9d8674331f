package quorum

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"berth.dev/berth/internal/durable"
	"berth.dev/berth/internal/durable/boltfile"
)

const (
	// The buckets of raft-boltdb.
	entriesBucket, valuesBucket = "logs", "conf"
	// termKey is Raft's own. snapshotKey has the index and a checksum of the latest snapshot's description.
	termKey, snapshotKey = "CurrentTerm", "Snapshot"

	// compactionStep is the fewest entries that one transaction of a compaction deletes.
	compactionStep = 64

	// roomRetry is how often a term or a vote is offered to a disk that has no room for it.
	roomRetry = 100 * time.Millisecond
)

var valueKeys = []string{termKey, "LastVoteTerm", "LastVoteCand", snapshotKey}

// store is Raft's log and stable store, with a checksum on each entry and value.
type store struct {
	*raftboltdb.BoltStore
	path      string
	snapshots *snapshots
	end       *logEnd
	disk      *disk
	// votedAt is when a term or a vote was last written. It is in the future during the write.
	votedAt atomic.Pointer[time.Time]
	// stopping ends the wait for room.
	stopping <-chan struct{}
	// onDamage hears of damage that shows while Raft runs.
	onDamage func(error)
}

// openStore opens the log and the snapshots, which only the server's user can read, and checks all of both.
func (d *Directory) openStore(log hclog.Logger) (s *store, err error) {
	dir := filepath.Join(d.path, raftDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s = &store{path: filepath.Join(dir, logFile), onDamage: func(error) {}}
	s.votedAt.Store(new(time.Time))
	keys, err := boltfile.Check(s.path)
	if err != nil {
		return nil, err
	}
	for bucket := range keys {
		if bucket != entriesBucket && bucket != valuesBucket {
			return nil, durable.Damaged(s.path, "it has the bucket %.20q", bucket)
		}
	}
	if s.snapshots, err = openSnapshots(dir, s, newQuietLog(log.Named("raft"))); err != nil {
		return nil, err
	}
	s.BoltStore, err = raftboltdb.New(raftboltdb.Options{Path: s.path, MsgpackUseNewTimeFormat: true, BoltOptions: boltfile.Options()})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", s.path, err)
	}
	s.disk = newDisk(s.path, log)
	if s.end, err = openLogEnd(filepath.Join(dir, endFile)); err == nil {
		err = errors.Join(s.check(keys), durable.Sync(dir))
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// check reads every value and entry, and requires the log to carry on from the snapshot.
func (s *store) check(keys map[string][]string) error {
	for _, key := range keys[valuesBucket] {
		if _, err := s.Get([]byte(key)); err != nil {
			return err
		} else if !slices.Contains(valueKeys, key) {
			return durable.Damaged(s.path, "it has the key %.20q", key)
		}
	}
	covered, err := s.snapshots.check()
	if err != nil {
		return err
	}
	for _, key := range keys[entriesBucket] {
		if len(key) != 8 {
			return durable.Damaged(s.path, "an entry has no index")
		}
		index := binary.BigEndian.Uint64([]byte(key))
		if err := s.GetLog(index, new(raft.Log)); err != nil {
			return err
		}
		if index > covered+1 {
			return durable.Damaged(s.path, "entries %d to %d are in neither it nor a snapshot", covered+1, index-1)
		}
		covered = max(covered, index)
	}
	if reached := s.end.index; covered < reached {
		return durable.Damaged(s.path, "it ends at entry %d, and had reached %d", covered, reached)
	}
	return nil
}

func (s *store) Close() error { return errors.Join(s.BoltStore.Close(), s.end.close()) }

func (s *store) damaged(format string, args ...any) error {
	err := durable.Damaged(s.path, format, args...)
	s.onDamage(err)
	return err
}

func sumOf(entry *raft.Log) []byte {
	header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(entry.Type)}, entry.Index), entry.Term)
	return durable.Sum(header, entry.Data)
}

func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs keeps each checksum in Extensions, which berth has no other use for.
func (s *store) StoreLogs(entries []*raft.Log) error {
	summed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		summed[i] = new(*entry)
		summed[i].Extensions = sumOf(entry)
	}
	if err := s.BoltStore.StoreLogs(summed); err != nil {
		_ = s.disk.look() // Room and reports carry the result.
		return err
	}
	s.disk.grew(dataBytes(entries) + int64(len(entries))*entryCost)
	s.end.raise(entries[len(entries)-1].Index)
	return nil
}

func (s *store) DeleteRange(first, last uint64) error {
	if err := s.end.forget(first, last); err != nil {
		return err
	}
	return deleteInSteps(s.BoltStore, first, last)
}

// deleteInSteps lets appends, which wait for each transaction, go on during a compaction. The log's end must go all at once.
// A step also takes twice what was appended since the last, or a busy log would grow faster than it is cut.
func deleteInSteps(log raft.LogStore, first, last uint64) error {
	for seen := uint64(math.MaxUint64); ; {
		end, err := log.LastIndex()
		if err != nil {
			return err
		}
		step := compactionStep + 2*(end-min(seen, end))
		if last >= end || first+step > last {
			return log.DeleteRange(first, last)
		}
		if err := log.DeleteRange(first, first+step-1); err != nil {
			return err
		}
		first, seen = first+step, end
	}
}

func (s *store) GetLog(index uint64, entry *raft.Log) error {
	*entry = raft.Log{}
	err := s.BoltStore.GetLog(index, entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if err != nil || entry.Index != index || string(entry.Extensions) != string(sumOf(entry)) {
		return s.damaged("the checksum of entry %d does not match", index)
	}
	entry.Extensions = nil
	return nil
}

func (s *store) Get(key []byte) ([]byte, error) {
	stored, err := s.BoltStore.Get(key)
	if err != nil {
		return nil, err
	}
	value, ok := durable.CheckSum(key, stored)
	if !ok {
		return nil, s.damaged("the checksum of %.20q does not match", key)
	}
	return value, nil
}

func (s *store) Set(key, value []byte) error {
	if string(key) == snapshotKey {
		return s.BoltStore.Set(key, durable.WithSum(key, value))
	}
	votedAt := s.votedAt.Swap(new(time.Now().Add(rpcTimeout)))
	err := s.BoltStore.Set(key, durable.WithSum(key, value))
	if err == nil {
		votedAt = new(time.Now())
	}
	s.votedAt.Store(votedAt)
	return err
}

// GetUint64 gives 0 for a value that was never set.
func (s *store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

// SetUint64 waits for room, because Raft panics if it cannot store a term.
// If the server stops first, it ends Raft's main loop, which calls it.
func (s *store) SetUint64(key []byte, value uint64) error {
	if old, err := s.GetUint64(key); err != nil || old == value {
		return err
	}
	for {
		err := s.Set(key, binary.BigEndian.AppendUint64(nil, value))
		if !noRoom(err) || s.stopping == nil {
			return err
		}
		select {
		case <-time.After(roomRetry):
		case <-s.stopping:
			runtime.Goexit()
		}
	}
}

func configurationOf(voters []Server) (configuration raft.Configuration) {
	for _, voter := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: raft.ServerID(voter.ID), Address: voter.raftAddress()})
	}
	return configuration
}

// seed writes the first entry of a cluster's log, which names the founding voters.
//
// raft.BootstrapCluster writes the term and then the entry, and refuses to run again after a crash
// between the two. This entry is of term 0, so it is the only write.
func (s *store) seed(voters []Server) error {
	return s.StoreLog(&raft.Log{Index: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configurationOf(voters))})
}
