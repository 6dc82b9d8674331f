package quorum

import (
	"encoding/binary"
	"io"
	"os"
	"sync"

	"berth.dev/berth/internal/durable"
)

const endFile = "log.end"

// logEnd is an index that the log has reached, kept outside it: no checksum shows a log that has lost
// its last entries. It may lag, so raising it needs no sync, and one that a crash garbles counts as 0.
type logEnd struct {
	mu    sync.Mutex
	file  *os.File
	index uint64
}

func openLogEnd(path string) (*logEnd, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	e := &logEnd{file: file}
	stored, _ := io.ReadAll(io.LimitReader(file, 12))
	if index, ok := durable.CheckSum(nil, stored); ok && len(index) == 8 {
		e.index = binary.BigEndian.Uint64(index)
	}
	return e, nil
}

func (e *logEnd) write(index uint64) error {
	_, err := e.file.WriteAt(durable.WithSum(nil, binary.BigEndian.AppendUint64(nil, index)), 0)
	if err == nil {
		e.index = index
	}
	return err
}

func (e *logEnd) raise(index uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = e.write(index) // It may lag.
}

// forget comes before the entries from first to last are deleted.
func (e *logEnd) forget(first, last uint64) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.index < first || e.index > last {
		return nil
	}
	if err := e.write(0); err != nil {
		return err
	}
	return e.file.Sync()
}

func (e *logEnd) close() error {
	if e == nil {
		return nil
	}
	return e.file.Close()
}
