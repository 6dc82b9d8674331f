package quorum

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func openDirectory(t *testing.T, path, name string) *Directory {
	t.Helper()
	d, err := OpenDirectory(path, name, "authority")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func TestDirectoryKeepsItsIDAndRefusesOthers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	refused := func(name, authority, want string) {
		t.Helper()
		if _, err := OpenDirectory(path, name, authority); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want an error with %q and the path", err, want)
		}
	}
	first := openDirectory(t, path, "s1")
	refused("s1", "authority", "in use")
	first.Close()
	refused("s2", "authority", `server "s1"`)
	refused("s1", "another", "another secret")

	again := openDirectory(t, path, "s1")
	if other := openDirectory(t, t.TempDir(), "s1"); again.ID() != first.ID() || other.ID() == first.ID() {
		t.Errorf("ids: first %s, again %s, in another directory %s", first.ID(), again.ID(), other.ID())
	}
	again.Close()

	for text, want := range map[string]string{`{"format":2,"id":{}}`: "format 2", `{"format":1,"i`: "damaged", `{}`: "damaged"} {
		if err := os.WriteFile(filepath.Join(path, identityFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		refused("s1", "authority", want)
	}
}
