package tasklog

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var small = Limits{FileBytes: 10, TaskBytes: 40, TotalBytes: 60, Attempts: 2, EndedTasks: 3}

func open(t *testing.T, dir string) *Store {
	store, err := Open(dir, small)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// writeLines appends numbered lines of five bytes, in pieces that do not end where lines do.
func writeLines(w *Writer, from, to int) {
	for i := from; i < to; i++ {
		w.Append(fmt.Appendf(nil, "%03d", i))
		w.Append([]byte(".\n"))
	}
}

func expectCopy(t *testing.T, r *Reader, lastAttempt uint32, want string) {
	t.Helper()
	var out bytes.Buffer
	if _, err := r.Copy(&out, lastAttempt); err != nil || out.String() != want {
		t.Errorf("read %q and %v, want %q", &out, err, want)
	}
}

func onDisk(dir string) (total int64) {
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestReaderFollowsRotationAndSaysWhatItMissed(t *testing.T) {
	dir := t.TempDir()
	store, r := open(t, dir), NewReader(dir, 1, 0)
	w := store.Begin(1, 1)
	writeLines(w, 0, 3)
	expectCopy(t, r, 1, "000.\n001.\n002.\n")
	expectCopy(t, r, 1, "")
	writeLines(w, 3, 12)
	w.Close()
	w = store.Begin(1, 2)
	writeLines(w, 0, 1)
	w.Close()
	expectCopy(t, r, 1, "\n[berth: 15 bytes of output were not kept]\n006.\n007.\n008.\n009.\n010.\n011.\n")
	expectCopy(t, r, 2, "000.\n")
	store.Begin(1, 3).Close()
	if got := Attempts(dir, 1); !slices.Equal(got, []uint32{2, 3}) {
		t.Errorf("attempts %v are kept", got)
	}
}

func TestTail(t *testing.T) {
	const text = "one\n\nthree is a long line\nfour\n5"
	for _, text := range []string{text, text + "\n"} {
		dir := t.TempDir()
		w := open(t, dir).Begin(1, 1)
		for piece := range slices.Chunk([]byte(text), 4) {
			w.Append(piece)
		}
		w.Close()
		lines := slices.Collect(strings.Lines(text))
		for n := 1; n <= len(lines)+1; n++ {
			r := NewReader(dir, 1, 1)
			r.SeekTail(int64(n), math.MaxInt64)
			expectCopy(t, r, 1, strings.Join(lines[max(0, len(lines)-n):], ""))
		}
		r := NewReader(dir, 1, 1)
		r.SeekTail(100, 15)
		expectCopy(t, r, 1, text[len(text)-15:])
	}
}

func TestBoundsHoldAcrossKeepersAndSpareQuietTasks(t *testing.T) {
	dir := t.TempDir()
	quiet := open(t, dir).Begin(1, 1)
	writeLines(quiet, 0, 1)
	quiet.Close()
	store := open(t, dir)
	noisy := []*Writer{store.Begin(2, 1), store.Begin(3, 1)}
	for i := range 50 {
		writeLines(noisy[i%2], i, i+1)
		if total := onDisk(dir); total > small.TotalBytes {
			t.Fatalf("%d bytes are on disk", total)
		}
	}
	expectCopy(t, NewReader(dir, 1, 1), 1, "000.\n")
	for _, w := range append(noisy, store.Begin(4, 1)) {
		w.Close()
	}
	if entries, _ := os.ReadDir(dir); len(entries) != small.EndedTasks || len(Attempts(dir, 1)) > 0 {
		t.Errorf("the directory has %v", entries)
	}
}

func TestFullDiskDropsOutputAndRecovers(t *testing.T) {
	dir := t.TempDir()
	w := open(t, dir).Begin(1, 1)
	defer w.Close()
	writeLines(w, 0, 1)
	for range 100 {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		if w.open == nil {
			w.rotate()
		}
		w.open.Close()
		w.open = full
		w.Append([]byte("lost"))
	}
	writeLines(w, 1, 2)
	expectCopy(t, NewReader(dir, 1, 1), 1, "000.\n\n[berth: 400 bytes of output were not kept]\n001.\n")
	if files := list(taskDir(dir, 1)); len(files) != 2 {
		t.Errorf("the files are %v", files)
	}
}
