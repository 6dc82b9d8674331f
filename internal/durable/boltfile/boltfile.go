// Package boltfile says how berth opens a bbolt file, and checks one for damage first.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"time"

	"go.etcd.io/bbolt"

	"berth.dev/berth/internal/durable"
)

// The layout of a bbolt file, which is in the machine's byte order.
const (
	pageHeader   = 16 // id, flags, count of elements, count of further pages
	elementSize  = 16
	bucketHeader = 16 // root page, sequence
	metaSize     = 64 // of which the last 8 are a checksum
	branchPage   = 1
	leafPage     = 2
	bucketFlag   = 1

	minPageSize  = 512
	maxPageSize  = 1 << 20
	maxTreeDepth = 64
)

var order = binary.NativeEndian

// Options keep no list of free pages on disk, which saves writes, and leaves Check nothing else to check.
func Options() *bbolt.Options {
	return &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
}

// Check reads the whole of a bbolt file that nobody has open, and gives the keys of each bucket.
// A missing or empty file has none.
//
// Run it before bbolt opens the file. The library panics on a damaged page, in a goroutine of its own,
// and answers a damaged meta page by silently dropping the last transaction.
// A pointer that is changed to another sound page passes, and so does a changed key or value.
func Check(path string) (keys map[string][]string, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return nil, err
	}
	if keys, err = (&pageFile{ReaderAt: file}).check(uint64(info.Size())); err != nil {
		return nil, durable.Damaged(path, "%v", err)
	}
	return keys, nil
}

// Used is how many bytes of a file bbolt has written, which grows it in much larger steps.
// It may fail while a transaction commits.
func Used(file io.ReaderAt) (int64, error) {
	f := &pageFile{ReaderAt: file}
	_, err := f.readMetas(math.MaxInt64)
	return int64(f.pages * f.pageSize), err
}

type pageFile struct {
	io.ReaderAt
	pageSize, pages uint64
	used            map[uint64]bool
}

func (f *pageFile) check(size uint64) (map[string][]string, error) {
	f.used = map[uint64]bool{0: true, 1: true}
	root, err := f.readMetas(size)
	if err != nil {
		return nil, err
	}
	keys := map[string][]string{}
	buckets := treeWalk{pageFile: f, flags: bucketFlag, visit: func(name, header []byte) error {
		if len(header) < bucketHeader {
			return errors.New("a bucket is cut short")
		}
		bucket := string(name)
		keys[bucket] = nil
		entries := treeWalk{pageFile: f, visit: func(key, _ []byte) error {
			keys[bucket] = append(keys[bucket], string(key))
			return nil
		}}
		if root := order.Uint64(header); root != 0 {
			return entries.load(root, 0)
		}
		return entries.walk(header[bucketHeader:], maxTreeDepth) // a small bucket is one leaf, stored in place
	}}
	return keys, buckets.load(root, 0)
}

// readMetas checks both meta pages. Each lies within a sector, so a crash tears neither.
func (f *pageFile) readMetas(size uint64) (root uint64, err error) {
	var newest uint64
	for page := range uint64(2) {
		meta := make([]byte, metaSize)
		if _, err := f.ReadAt(meta, int64(page*f.pageSize+pageHeader)); err != nil {
			return 0, fmt.Errorf("page %d: %w", page, err)
		}
		sum := fnv.New64a()
		sum.Write(meta[:metaSize-8])
		f.pageSize = uint64(order.Uint32(meta[8:]))
		if sum.Sum64() != order.Uint64(meta[metaSize-8:]) || f.pageSize < minPageSize || f.pageSize > maxPageSize || bits.OnesCount64(f.pageSize) != 1 {
			return 0, fmt.Errorf("the checksum of page %d does not match", page)
		}
		header := make([]byte, pageHeader)
		const metaPage = 4
		if _, err := f.ReadAt(header, int64(page*f.pageSize)); err != nil || order.Uint64(header) != page || order.Uint16(header[8:]) != metaPage {
			return 0, fmt.Errorf("page %d has the wrong header", page)
		}
		if transaction := order.Uint64(meta[48:]); transaction >= newest {
			newest, root, f.pages = transaction, order.Uint64(meta[16:]), order.Uint64(meta[40:])
		}
	}
	if f.pages > size/f.pageSize {
		return 0, fmt.Errorf("it is cut short, to %d of its %d pages", size/f.pageSize, f.pages)
	}
	return root, nil
}

// treeWalk visits the entries of one B+tree in order.
type treeWalk struct {
	*pageFile
	flags uint32
	visit func(key, value []byte) error
	// last is the greatest key so far. separates says that it is a branch's, which the next key may equal.
	last      []byte
	separates bool
}

func (w *treeWalk) load(id uint64, depth int) error {
	header := make([]byte, pageHeader)
	if id >= w.pages || depth > maxTreeDepth {
		return fmt.Errorf("page %d is out of range", id)
	}
	if _, err := w.ReadAt(header, int64(id*w.pageSize)); err != nil {
		return fmt.Errorf("page %d: %w", id, err)
	}
	length := 1 + uint64(order.Uint32(header[12:]))
	if order.Uint64(header) != id || length > w.pages-id {
		return fmt.Errorf("page %d has the wrong header", id)
	}
	for page := id; page < id+length; page++ {
		if w.used[page] {
			return fmt.Errorf("page %d is used twice", page)
		}
		w.used[page] = true
	}
	page := make([]byte, length*w.pageSize)
	if _, err := w.ReadAt(page, int64(id*w.pageSize)); err != nil {
		return fmt.Errorf("page %d: %w", id, err)
	}
	return w.walk(page, depth)
}

func (w *treeWalk) walk(page []byte, depth int) error {
	if len(page) < pageHeader {
		return errors.New("a page is cut short")
	}
	malformed := fmt.Errorf("page %d is malformed", order.Uint64(page))
	kind, count := order.Uint16(page[8:]), uint64(order.Uint16(page[10:]))
	// Keys and values follow the elements with no gap, which shows a wrong count.
	next := pageHeader + count*elementSize
	emptied := count == 0 && len(bytes.Trim(page[pageHeader:], "\x00")) > 0
	if kind != leafPage && (kind != branchPage || count == 0) || next > uint64(len(page)) || emptied {
		return malformed
	}
	for at := uint64(pageHeader); at < pageHeader+count*elementSize; at += elementSize {
		field := func(i uint64) uint64 { return uint64(order.Uint32(page[at+4*i:])) }
		position, keySize, valueSize := field(0), field(1), uint64(0)
		if kind == leafPage {
			position, keySize, valueSize = field(1), field(2), field(3)
		}
		start := next
		if next += keySize + valueSize; at+position != start || next > uint64(len(page)) || kind == leafPage && field(0) != uint64(w.flags) {
			return malformed
		}
		key := page[start : start+keySize]
		if rise := bytes.Compare(key, w.last); rise < 0 || rise == 0 && !w.separates {
			return fmt.Errorf("the keys of page %d are out of order", order.Uint64(page))
		}
		w.last, w.separates = key, kind == branchPage
		var err error
		if kind == branchPage {
			err = w.load(order.Uint64(page[at+8:]), depth+1)
		} else {
			err = w.visit(key, page[start+keySize:next])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
