package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestABackupReplacesOnlyABackup(t *testing.T) {
	t.Parallel()
	const fresh = "berth-backup 1\nnew"
	for old, want := range map[string]string{
		"":                    fresh,
		"berth-backup 1\nold": fresh,
		"berth-secret.v1.abc": "berth-secret.v1.abc",
		"x":                   "x",
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(old), 0o600); err != nil {
			t.Fatal(err)
		}
		err := replaceBackup(path, []byte(fresh))
		if got := string(noError(os.ReadFile(path))); got != want || (err == nil) != (want == fresh) {
			t.Errorf("over %q, the file has %q, and the error is %v", old, got, err)
		}
	}
	absent := filepath.Join(t.TempDir(), "absent")
	if err, ok := errors.AsType[*fs.PathError](replaceBackup(filepath.Join(absent, "file"), nil)); !ok || err.Path != absent {
		t.Errorf("the error does not name the missing directory: %v", err)
	}
}
