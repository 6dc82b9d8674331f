package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const stdinPath = "-"

var (
	extensions  = []string{".yaml", ".yml", ".json"}
	errTooLarge = fmt.Errorf("larger than the limit of %d MiB; split it into several files", MaxFileBytes>>20)
)

// expand replaces each directory by the manifests directly in it, in order of name.
func expand(paths []string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); path == stdinPath || err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		before := len(files)
		for _, entry := range entries {
			name := entry.Name()
			if !entry.IsDir() && name[0] != '.' && slices.Contains(extensions, strings.ToLower(filepath.Ext(name))) {
				files = append(files, filepath.Join(path, name))
			}
		}
		if len(files) == before {
			return nil, fmt.Errorf("%s: no .yaml, .yml or .json file is in this directory", path)
		}
	}
	return files, nil
}

// load parses one file, and makes it the one that errors name.
func (r *reader) load(path string, stdin io.Reader) []node {
	r.file = path
	if path == stdinPath {
		r.file = "<stdin>"
	}
	var documents []node
	text, err := readText(path, stdin)
	if err == nil {
		documents, err = parse(text)
	}
	if syntax, ok := errors.AsType[*syntaxError](err); ok {
		r.reportf(int32(syntax.line), "%s", syntax.message)
	} else if failed, ok := errors.AsType[*os.PathError](err); ok {
		r.errs = append(r.errs, fmt.Errorf("%s: %w", r.file, failed.Err))
	} else if err != nil {
		r.errs = append(r.errs, fmt.Errorf("%s: %w", r.file, err))
	}
	return documents
}

func readText(path string, from io.Reader) ([]byte, error) {
	if path != stdinPath {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Size() > MaxFileBytes {
			return nil, errTooLarge
		}
		from = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), MaxFileBytes+1))
	if len(text) > MaxFileBytes {
		return nil, errTooLarge
	}
	return text, err
}
