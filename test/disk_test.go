package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

// smallDisk gives a member a file system of its own, and returns what fills it and what frees it again.
func smallDisk(t *testing.T, m *harness.Member) (fill, free func()) {
	disk := t.TempDir()
	if err := syscall.Mount("none", disk, "tmpfs", 0, "size=24m"); err != nil {
		t.Skip("cannot mount a small file system:", err)
	}
	t.Cleanup(func() { harness.Must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	m.DataDir = filepath.Join(disk, "data")
	filler := filepath.Join(disk, "filler")
	fill = func() {
		if err := os.WriteFile(filler, make([]byte, 24<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatal("the disk did not fill:", err)
		}
	}
	return fill, func() { harness.Must(t, os.Remove(filler)) }
}

func TestAFullDiskStopsWritesCleanlyAndTheyResume(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	fill, free := map[string]func(){}, map[string]func(){}
	for _, server := range c.Servers {
		fill[server.Name], free[server.Name] = smallDisk(t, server)
	}
	c.StartAll()
	var stored []string
	write := func() error {
		name := fmt.Sprintf("w%04d", len(stored))
		_, err := c.Client.Create(t.Context(), newWorkload(name))
		if err == nil {
			stored = append(stored, name)
		} else if !strings.Contains(err.Error(), "the disk is full on") {
			t.Fatal("a write was not refused cleanly:", err)
		}
		return err
	}

	first := c.Leader()
	fill[first.Name]()
	first.AwaitOutput("handing over leadership")
	awaitWarning(t, first, "the disk of server "+first.Name+" is full")
	harness.Await(t, "a write while one disk is full", write)

	others := append(c.Followers(), c.Leader())
	for _, server := range others {
		if server != first {
			fill[server.Name]()
		}
	}
	harness.Await(t, "writes to stop", func() error {
		if write() == nil {
			return errors.New("they go on")
		}
		return nil
	})
	exitsWith(t, c.Spawn("", "health", "--data-dir", first.DataDir), 1, "the disk is full")
	c.Run("backup", filepath.Join(c.Dir, "berth.backup"))
	leader := c.Leader()
	leader.Kill()
	leader.Start() // An election and a start both work with no room.
	c.AwaitQuorum()
	requireWorkloads(t, c.Client, stored...)

	for _, server := range c.Servers {
		free[server.Name]()
	}
	harness.Await(t, "writes to resume", write)
	requireWorkloads(t, c.Client, stored...)
	for _, server := range c.Servers {
		awaitSaying(t, c, "health --data-dir "+server.DataDir)
	}
}
