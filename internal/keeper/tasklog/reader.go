package tasklog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// Reader is a position in a task's output. It holds nothing that a writer waits for.
type Reader struct {
	dir string
	at  segment
}

// Attempts lists the attempts of a task that have a log, oldest first.
func Attempts(dir string, task uint64) []uint32 {
	var attempts []uint32
	for _, s := range list(taskDir(dir, task)) {
		attempts = append(attempts, s.attempt)
	}
	return slices.Compact(attempts)
}

// NewReader starts at the beginning of an attempt.
func NewReader(dir string, task uint64, attempt uint32) *Reader {
	return &Reader{dir: taskDir(dir, task), at: segment{attempt: attempt}}
}

// SeekTail moves to the attempt's last lines, and at most maxBytes from its end.
func (r *Reader) SeekTail(lines, maxBytes int64) {
	buffer := make([]byte, min(maxBytes, 64<<10))
	atEnd := true
	for _, s := range slices.Backward(list(r.dir)) {
		if s.attempt != r.at.attempt {
			continue
		}
		file, err := os.Open(s.path(r.dir))
		if err != nil {
			return
		}
		defer file.Close()
		for end, _ := file.Seek(0, io.SeekEnd); end > 0; {
			chunk := buffer[:min(end, maxBytes, int64(len(buffer)))]
			if _, err := file.ReadAt(chunk, end-int64(len(chunk))); err != nil || maxBytes == 0 {
				return
			}
			end, maxBytes = end-int64(len(chunk)), maxBytes-int64(len(chunk))
			if atEnd {
				chunk, atEnd = bytes.TrimSuffix(chunk, []byte("\n")), false
			}
			for i := bytes.LastIndexByte(chunk, '\n'); i >= 0; i = bytes.LastIndexByte(chunk[:i], '\n') {
				if lines--; lines == 0 {
					r.at.offset = s.offset + end + int64(i) + 1
					return
				}
			}
			r.at.offset = s.offset + end
		}
	}
}

// Copy writes the output that there is now, up to the end of lastAttempt, and moves past it.
// Where some is missing, a line says how much.
func (r *Reader) Copy(w io.Writer, lastAttempt uint32) (written int64, err error) {
	// A file is complete once a later one exists, so listing before reading skips nothing.
	segments := list(r.dir)
	for i, s := range segments {
		passed := s.attempt < r.at.attempt || i+1 < len(segments) && segments[i+1].attempt == s.attempt && segments[i+1].compare(r.at) <= 0
		if passed || s.attempt > lastAttempt {
			continue
		}
		n, err := r.copySegment(w, s)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *Reader) copySegment(w io.Writer, s segment) (int64, error) {
	file, err := os.Open(s.path(r.dir))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil // rotated away since it was listed
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	if s.attempt > r.at.attempt {
		r.at = segment{attempt: s.attempt}
	}
	if missing := s.offset - r.at.offset; missing > 0 {
		if _, err := fmt.Fprintf(w, "\n[berth: %d bytes of output were not kept]\n", missing); err != nil {
			return 0, err
		}
		r.at = s
	}
	start := r.at.offset - s.offset
	if start >= size {
		return 0, nil
	}
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(file, start, size-start), make([]byte, min(size-start, 256<<10)))
	r.at.offset += n
	return n, err
}
