package artifact

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"berth.dev/berth/api"
)

// These are zip files that programs read as they are.
var zipPackages = []string{".jar", ".war", ".whl", ".egg", ".pyz", ".pex", ".pt", ".pth", ".npz"}

// These are archives that Unpack does not open.
var otherArchives = []string{".xz", ".txz", ".bz2", ".tbz", ".tbz2", ".zst", ".tzst", ".lz4", ".7z", ".rar"}

// LeftPacked gives an artifact's file name, if that is the name of an archive that Unpack does not open.
func LeftPacked(artifact *api.Artifact) (name string, packed bool) {
	source, err := url.Parse(artifact.URL)
	if err != nil {
		return "", false
	}
	return path.Base(source.Path), slices.Contains(otherArchives, strings.ToLower(path.Ext(source.Path)))
}

// These errors are the node's, and not the artifact's.
var nodeErrors = []error{context.Canceled, syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}

// Unpack extracts a tar, gzipped tar or zip archive. Anything else becomes one executable file, named as in its URL.
func (d *Download) Unpack(ctx context.Context, root *os.Root) error {
	err := d.unpack(&unpacker{ctx: ctx, root: root, limits: d.limits})
	if err == nil || slices.ContainsFunc(nodeErrors, func(target error) bool { return errors.Is(err, target) }) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}

func (d *Download) unpack(u *unpacker) error {
	info, err := d.Stat()
	if err != nil {
		return err
	}
	whole := func() *bufio.Reader { return bufio.NewReaderSize(io.NewSectionReader(d, 0, info.Size()), 64<<10) }
	content := whole()
	if magic, _ := content.Peek(4); string(magic) == "PK\x03\x04" && !slices.Contains(zipPackages, strings.ToLower(path.Ext(d.name))) {
		return u.zip(d, info.Size())
	} else if bytes.HasPrefix(magic, []byte("\x1f\x8b")) {
		inflated, err := gzip.NewReader(content)
		if err != nil {
			return err
		}
		content = bufio.NewReader(inflated)
	}
	if header, _ := content.Peek(262); len(header) == 262 && string(header[257:]) == "ustar" {
		return u.tar(content)
	}
	name := d.name
	if !filepath.IsLocal(name) || name == "." {
		name = "artifact"
	}
	return u.add(entry{name: name, mode: 0o755, content: whole()})
}

// entry is one member of an archive.
type entry struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	content  io.Reader
	// size is what the archive says of the content, which is counted all the same.
	size uint64
	// link is the target of a symbolic link, or on a regular file, of a hard one.
	link string
}

type unpacker struct {
	ctx     context.Context
	root    *os.Root
	limits  Limits
	entries int
	bytes   int64
}

func (u *unpacker) tar(r io.Reader) error {
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			err = u.countEntry()
		} else {
			err = u.add(entry{header.Name, header.FileInfo().Mode(), header.ModTime, archive, uint64(header.Size), header.Linkname})
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) zip(r io.ReaderAt, size int64) error {
	archive, err := openZip(r, size, u.limits.Entries)
	if err != nil {
		return err
	}
	for _, file := range archive.File {
		if err := u.addZipped(file); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) addZipped(file *zip.File) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	e := entry{name: file.Name, mode: file.Mode(), modified: file.Modified, content: content, size: file.UncompressedSize64}
	if e.mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(content, syscall.PathMax))
		if err != nil {
			return err
		}
		e.link = string(target)
	}
	return u.add(e)
}

// add writes an entry, without set-id bits. It leaves out devices and pipes. os.Root refuses any path that leads outside.
func (u *unpacker) add(e entry) error {
	switch {
	case len(e.name) > syscall.PathMax:
		return fmt.Errorf("the path that starts with %.64q is longer than %d bytes", e.name, syscall.PathMax)
	case !filepath.IsLocal(e.name):
		return fmt.Errorf("the entry %q lies outside the archive's directory", e.name)
	case e.size > uint64(u.limits.UnpackedBytes-u.bytes):
		return u.tooLarge()
	}
	name := filepath.Clean(e.name)
	if err := u.countEntry(); err != nil {
		return err
	}
	if err := u.makeParents(name); err != nil {
		return err
	}
	if e.mode.IsDir() {
		return u.root.MkdirAll(name, 0o755)
	}
	if e.mode.IsRegular() && e.link != "" && filepath.Clean(e.link) == name {
		return nil // GNU tar stores a file that is listed twice as a link to itself
	}
	_ = u.root.Remove(name) // a later entry replaces an earlier one, and never writes through it
	switch {
	case e.mode&fs.ModeSymlink != 0:
		return u.root.Symlink(e.link, name)
	case !e.mode.IsRegular():
		return nil
	case e.link != "":
		return u.root.Link(e.link, name)
	}
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.mode.Perm()&0o755|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, &meter{e.content, u.count})
	return errors.Join(err, file.Close(), u.root.Chtimes(name, time.Time{}, e.modified))
}

// makeParents counts each directory that it makes as an entry, or one path could stand for thousands.
func (u *unpacker) makeParents(name string) error {
	for dir := filepath.Dir(name); ; dir = filepath.Dir(dir) {
		if _, err := u.root.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
			return u.root.MkdirAll(filepath.Dir(name), 0o755)
		}
		if err := u.countEntry(); err != nil {
			return err
		}
	}
}

func (u *unpacker) countEntry() error {
	if u.entries++; u.entries > u.limits.Entries {
		return fmt.Errorf("it has more than %d entries", u.limits.Entries)
	}
	return u.ctx.Err()
}

func (u *unpacker) count(n int) error {
	if u.bytes += int64(n); u.bytes > u.limits.UnpackedBytes {
		return u.tooLarge()
	}
	return u.ctx.Err()
}

func (u *unpacker) tooLarge() error {
	return fmt.Errorf("it unpacks to more than %s", api.Bytes(u.limits.UnpackedBytes))
}
