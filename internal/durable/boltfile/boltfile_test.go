package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const sampleKeys = 40

func sampleKey(i int) []byte { return fmt.Appendf(nil, "key %03d", i) }

// sampleBolt has a small bucket, an emptied one, and a tree with a branch and a value of several pages.
func sampleBolt(t testing.TB) []byte {
	path, options := filepath.Join(t.TempDir(), "db"), Options()
	options.PageSize, options.NoSync = minPageSize, true
	db, err := bbolt.Open(path, 0o600, options)
	check(t, err)
	var size int64
	for i := range sampleKeys {
		check(t, db.Update(func(tx *bbolt.Tx) error {
			small, _ := tx.CreateBucketIfNotExists([]byte("small"))
			emptied, _ := tx.CreateBucketIfNotExists([]byte("emptied"))
			tree, _ := tx.CreateBucketIfNotExists([]byte("tree"))
			if i < sampleKeys-1 {
				check(t, emptied.Put(sampleKey(0), nil))
			} else {
				check(t, emptied.Delete(sampleKey(0)))
			}
			return errors.Join(small.Put(sampleKey(0), nil), tree.Put(sampleKey(i), make([]byte, 10+i/(sampleKeys-1)*2000)))
		}))
	}
	check(t, errors.Join(db.View(func(tx *bbolt.Tx) error { size = tx.Size(); return nil }), db.Close()))
	data, err := os.ReadFile(path)
	check(t, err)
	return data[:size]
}

func checkBytes(data []byte) (keys map[string][]string, pages map[uint64]bool, err error) {
	f := &pageFile{ReaderAt: bytes.NewReader(data)}
	keys, err = f.check(uint64(len(data)))
	return keys, f.used, err
}

func TestDamageToABoltFileNeverReachesTheLibrary(t *testing.T) {
	whole, path := sampleBolt(t), filepath.Join(t.TempDir(), "db")
	_, sound, err := checkBytes(whole)
	check(t, err)
	if _, _, err := checkBytes(whole[:len(whole)-1]); err == nil {
		t.Error("a file that was cut short passes")
	}
	passed, refused := 0, 0
	for at := range whole {
		damaged := bytes.Clone(whole)
		damaged[at] ^= 1 << (at % 3)
		keys, pages, err := checkBytes(damaged)
		if err != nil {
			refused++
			continue
		}
		var counts []int
		for _, bucket := range keys {
			counts = append(counts, len(bucket))
		}
		redirected := !maps.Equal(pages, sound)
		if slices.Sort(counts); !redirected && !slices.Equal(counts, []int{0, 1, sampleKeys}) {
			t.Fatalf("with byte %d changed, the buckets have %v keys", at, counts)
		}
		if passed++; redirected || at%minPageSize < 2*pageHeader+elementSize {
			check(t, os.WriteFile(path, damaged, 0o600))
			db, err := bbolt.Open(path, 0o600, Options())
			check(t, err)
			check(t, db.Close())
		}
	}
	if passed == 0 || refused == 0 {
		t.Errorf("%d changes passed and %d were refused", passed, refused)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(sampleBolt(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, _, _ := checkBytes(data)
		for bucket, names := range keys {
			if !slices.IsSorted(names) {
				t.Errorf("the keys of %q are out of order", bucket)
			}
		}
	})
}
