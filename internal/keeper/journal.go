package keeper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"
	bolt "go.etcd.io/bbolt"

	"berth.dev/berth/internal/durable"
	"berth.dev/berth/internal/durable/boltfile"
	"berth.dev/berth/internal/uptime"
)

const (
	// journalFormat is the name of the file's only bucket. A new format takes a new name.
	journalFormat = "records.v1"
	// An exit goes to disk at once. The rest can be worked out again after a crash, and waits for company.
	journalDelay = time.Second
)

// journal holds the record of each task, and keeps a copy on disk for the next keeper.
type journal struct {
	db  *bolt.DB
	log hclog.Logger

	mu      sync.Mutex
	records map[uint64]Record
	dirty   map[uint64]struct{}
	timer   *time.Timer

	saving  sync.Mutex
	failing bool
}

// openJournal reads the records of earlier keepers. What ran under them is lost.
func openJournal(path string, log hclog.Logger) (*journal, error) {
	if _, err := boltfile.Check(path); err != nil {
		return nil, explainJournal(path, err)
	}
	db, err := bolt.Open(path, 0o600, boltfile.Options())
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	j := &journal{db: db, log: log, records: map[uint64]Record{}, dirty: map[uint64]struct{}{}}
	j.timer = time.AfterFunc(journalDelay, j.saveOrRetry)
	err = db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(format []byte, bucket *bolt.Bucket) error {
			if string(format) != journalFormat {
				return fmt.Errorf("it has the format %q, so it is damaged or from a newer berth", format)
			}
			return bucket.ForEach(j.load)
		})
	})
	if err != nil {
		return nil, errors.Join(explainJournal(path, err), j.close())
	}
	return j, nil
}

func explainJournal(path string, err error) error {
	if errors.Is(err, durable.ErrDamaged) {
		return fmt.Errorf("%w; remove it to carry on, and jobs that ended here unreported will run again", err)
	}
	return fmt.Errorf("read %s: %w", path, err)
}

func (j *journal) load(key, stored []byte) error {
	value, ok := durable.CheckSum(key, stored)
	if !ok {
		return durable.Damaged(j.db.Path(), "the checksum of a task's record does not match")
	}
	var record Record
	if err := msgpack.Unmarshal(value, &record); err != nil {
		return err
	}
	if record.Attempt > 0 && record.Exit == nil {
		record.Exit = &Exit{At: uptime.Now(), Lost: true}
	}
	j.records[record.Key.Task] = record
	return nil
}

func (j *journal) all() []Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Values(j.records))
}

// put replaces all of a record but its note.
func (j *journal) put(record Record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	task := record.Key.Task
	record.Note = j.records[task].Note
	j.records[task] = record
	j.touch(task)
	if record.Exit != nil {
		j.timer.Reset(0)
	}
}

func (j *journal) note(task uint64, note []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	record := j.records[task]
	record.Key.Task, record.Note = task, note
	j.records[task] = record
	j.touch(task)
}

func (j *journal) forget(task uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.records, task)
	j.touch(task)
}

func (j *journal) touch(task uint64) {
	if len(j.dirty) == 0 {
		j.timer.Reset(journalDelay)
	}
	j.dirty[task] = struct{}{}
}

// saveOrRetry outlasts a full disk: tasks go on, and the agent still hears of them.
func (j *journal) saveOrRetry() {
	j.saving.Lock()
	defer j.saving.Unlock()
	err := j.save()
	if err != nil && !j.failing {
		j.log.Error("cannot record tasks on disk; finished work may run again after a reboot", "error", err)
	}
	j.failing = err != nil
}

func (j *journal) save() error {
	j.mu.Lock()
	dirty, records := j.dirty, map[uint64]Record{}
	j.dirty = map[uint64]struct{}{}
	for task := range dirty {
		if record, ok := j.records[task]; ok {
			records[task] = record
		}
	}
	j.mu.Unlock()
	if len(dirty) == 0 {
		return nil
	}
	err := j.db.Update(func(tx *bolt.Tx) error { return write(tx, slices.Sorted(maps.Keys(dirty)), records) })
	if err != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		for task := range dirty {
			j.touch(task)
		}
	}
	return err
}

// write stores the tasks that have a record, and deletes the others.
func write(tx *bolt.Tx, tasks []uint64, records map[uint64]Record) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(journalFormat))
	for _, task := range tasks {
		if err != nil {
			break
		}
		key := binary.BigEndian.AppendUint64(nil, task)
		if record, ok := records[task]; ok {
			value, encodeErr := msgpack.Marshal(record)
			err = errors.Join(encodeErr, bucket.Put(key, durable.WithSum(key, value)))
		} else {
			err = bucket.Delete(key)
		}
	}
	return err
}

func (j *journal) close() error {
	j.saving.Lock()
	defer j.saving.Unlock()
	defer j.timer.Stop()
	return errors.Join(j.save(), j.db.Close())
}
