package durable

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestEveryChangeToStoredJSONIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file.json")
	if err := WriteJSON(path, 1, &map[string]int{"epoch": 1234}); err != nil {
		t.Fatal(err)
	}
	whole, _ := os.ReadFile(path)
	if value, err := ReadJSON[map[string]int](path, 1); err != nil || value["epoch"] != 1234 {
		t.Fatal(value, err)
	}
	for at := range len(whole) - 1 {
		flipped := bytes.Clone(whole)
		flipped[at] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:at]} {
			if err := os.WriteFile(path, damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := ReadJSON[map[string]int](path, 1); !errors.Is(err, ErrDamaged) {
				t.Errorf("%s gives %v", damaged, err)
			}
		}
	}
}
