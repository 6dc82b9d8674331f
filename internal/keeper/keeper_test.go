package keeper

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	bolt "go.etcd.io/bbolt"
)

// The agent's tests drive real keepers. These cover what they cannot reach.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLimitsAreWrittenInTheKernelsFormat(t *testing.T) {
	for _, c := range []struct {
		command Command
		want    string // cpu.max, memory.max and memory.oom.group
	}{
		{Command{MilliCPU: 1500, Memory: 1 << 20}, "150000 100000|1048576|1"},
		{Command{MilliCPU: 1}, "1000 100000||"},
		{Command{}, "||"},
	} {
		dir, files := t.TempDir(), []string{"cpu.max", "memory.max", "memory.oom.group"}
		for _, file := range files {
			must(t, os.WriteFile(filepath.Join(dir, file), nil, 0o600))
		}
		must(t, cgroup(dir).limit([]string{"cpu", "memory"}, &c.command))
		for i, file := range files {
			value, err := os.ReadFile(filepath.Join(dir, file))
			must(t, err)
			files[i] = string(value)
		}
		if got := strings.Join(files, "|"); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.command, got, c.want)
		}
	}
}

func TestOutOfMemoryIsReadFromTheEvents(t *testing.T) {
	dir := t.TempDir()
	for kills, want := range map[string]bool{"0": false, "10": true} {
		must(t, os.WriteFile(filepath.Join(dir, "memory.events"), []byte("low 0\nhigh 0\nmax 31\noom 1\noom_kill "+kills+"\noom_group_kill 0\n"), 0o600))
		if cgroup(dir).ranOutOfMemory() != want {
			t.Errorf("with %s kills, got %v", kills, !want)
		}
	}
}

func TestJournal(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j, err := openJournal(path, hclog.NewNullLogger())
	must(t, err)
	j.note(1, []byte("note"))
	j.put(Record{Key: Key{Task: 1}, Attempt: 1, Exit: &Exit{Code: 3}})
	j.put(Record{Key: Key{Task: 2}, Attempt: 1})
	j.put(Record{Key: Key{Task: 3}, Attempt: 1})
	j.saveOrRetry()
	j.forget(3)
	must(t, j.close())

	j, err = openJournal(path, hclog.NewNullLogger())
	must(t, err)
	if r := j.records; len(r) != 2 || string(r[1].Note) != "note" || *r[1].Exit != (Exit{Code: 3}) || !r[2].Exit.Lost {
		t.Errorf("the records are %+v", r)
	}
	must(t, errors.Join(j.db.Update(func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte("records.v2"))
		return err
	}), j.close()))
	if _, err := openJournal(path, hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), "records.v2") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestWorkStaysInADataDirectoryThatTasksCanReach(t *testing.T) {
	dataDir, err := os.MkdirTemp("/tmp", "berth-test-")
	must(t, err)
	defer os.RemoveAll(dataDir)
	must(t, os.Chmod(dataDir, 0o711))
	must(t, makeOwnDir(filepath.Join(dataDir, "own")))
	if work, err := makeWork(dataDir); err != nil || work != filepath.Join(dataDir, "work") {
		t.Errorf("got %q and %v", work, err)
	}
	must(t, os.Symlink("own", filepath.Join(dataDir, "planted")))
	if makeOwnDir(filepath.Join(dataDir, "planted")) == nil {
		t.Error("a link passed for a directory of our own")
	}
}

func TestUnlockFreesADirectoryThatAForkedChildStillHasOpen(t *testing.T) {
	dir := t.TempDir()
	lock, err := Lock(dir)
	if err != nil {
		t.Fatal(err)
	}
	inherited, err := syscall.Dup(int(lock.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(inherited)
	Unlock(lock)
	if lock, err = Lock(dir); err != nil {
		t.Fatal(err)
	}
	Unlock(lock)
}
