package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"berth.dev/berth/api"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve offers content under a name, and counts the requests.
func serve(t *testing.T, name string, content []byte) (*api.Artifact, *atomic.Int32) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Encoding", "gzip") // as object stores label .tar.gz
		_ = http.NewResponseController(w).Flush()  // so that no length is declared
		_, _ = w.Write(content)
	}))
	t.Cleanup(server.Close)
	return &api.Artifact{URL: server.URL + "/" + name + "?token=hunter2", SHA256: fmt.Sprintf("%x", sha256.Sum256(content))}, &requests
}

func open(t *testing.T, limits Limits) *Cache {
	cache, err := Open(t.Context(), t.TempDir(), limits)
	must(t, err)
	return cache
}

func get(t *testing.T, cache *Cache, artifact *api.Artifact) error {
	download, err := cache.Get(t.Context(), artifact)
	if err == nil {
		download.Close()
	}
	return err
}

func TestCache(t *testing.T) {
	limits := DefaultLimits
	limits.CacheBytes = 5
	cache := open(t, limits)
	first, requests := serve(t, "first", []byte("first"))
	var tasks sync.WaitGroup
	for range 20 {
		tasks.Go(func() {
			if err := get(t, cache, first); err != nil {
				t.Error(err)
			}
		})
	}
	tasks.Wait()
	cached := filepath.Join(cache.dir, first.SHA256)
	must(t, os.WriteFile(cached, []byte("frist"), 0o600))
	must(t, get(t, cache, first))
	if requests.Load() != 2 {
		t.Errorf("%d downloads, want one at first and one for the damaged copy", requests.Load())
	}
	must(t, os.Chtimes(cached, time.Time{}, time.Now().Add(-time.Hour)))
	second, _ := serve(t, "second", []byte("second"))
	must(t, get(t, cache, second))
	if entries, _ := os.ReadDir(cache.dir); len(entries) != 1 || entries[0].Name() != second.SHA256 {
		t.Errorf("the cache holds %v", entries)
	}
}

func TestChecks(t *testing.T) {
	limits := DefaultLimits
	limits.DownloadBytes = 10
	cache := open(t, limits)
	signed, _ := serve(t, "tool", []byte("tool"))
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	sum := sha256.Sum256([]byte("tool"))
	signed.Signer, signed.Signature = base64.StdEncoding.EncodeToString(public), base64.StdEncoding.EncodeToString(ed25519.Sign(private, sum[:]))
	must(t, get(t, cache, signed))

	forged, unsigned := *signed, *signed
	forged.Signature, unsigned.Signature = base64.StdEncoding.EncodeToString(ed25519.Sign(private, nil)), ""
	large, _ := serve(t, "large", make([]byte, 11))
	for artifact, want := range map[*api.Artifact]error{
		&forged: ErrInvalid, &unsigned: ErrInvalid, large: ErrInvalid, {URL: signed.URL, SHA256: large.SHA256}: ErrWrongHash,
	} {
		if err := get(t, cache, artifact); !errors.Is(err, want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want %v and no credential", artifact, err, want)
		}
	}
}

func TestStalledDownloadIsGivenUp(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	limits := DefaultLimits
	limits.Stall = 10 * time.Millisecond
	err := get(t, open(t, limits), &api.Artifact{URL: server.URL + "/a?hunter2", SHA256: strings.Repeat("0", 64)})
	if err == nil || !strings.Contains(err.Error(), "nothing arrived") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestARedirectIsNotToldTheURL(t *testing.T) {
	mirror := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if headers := fmt.Sprint(r.Header); strings.Contains(headers, "hunter2") {
			t.Errorf("the mirror got %s", headers)
		}
	}))
	defer mirror.Close()
	origin, loop := httptest.NewServer(http.RedirectHandler(mirror.URL, http.StatusFound)), httptest.NewServer(http.RedirectHandler("/", http.StatusFound))
	defer origin.Close()
	defer loop.Close()
	empty := fmt.Sprintf("%x", sha256.Sum256(nil))
	must(t, get(t, open(t, DefaultLimits), &api.Artifact{URL: origin.URL + "/a?token=hunter2", SHA256: empty}))
	if err := get(t, open(t, DefaultLimits), &api.Artifact{URL: loop.URL, SHA256: empty}); err == nil || !strings.Contains(err.Error(), "10 redirects") {
		t.Errorf("a loop gives %v", err)
	}
}

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		must(t, w.WriteHeader(&header))
		_, err := w.Write(make([]byte, header.Size))
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func gzipOf(t testing.TB, data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func zipOf(t testing.TB, name string) []byte {
	var out bytes.Buffer
	w, header := zip.NewWriter(&out), &zip.FileHeader{Name: name}
	header.SetMode(0o700)
	_, err := w.CreateHeader(header)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func TestUnpack(t *testing.T) {
	symlink := func(name, target string) tar.Header {
		return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
	}
	good := tarOf(t, tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "./bin/run", Mode: 0o4700, Size: 3}, symlink("run", "bin/run"),
		tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "./bin/run"}, tar.Header{Name: "pipe", Typeflag: tar.TypeFifo})
	const unpacked, invalid = "bin/run -rwx, hard -rwx, run Lrwx", "invalid"
	limits := DefaultLimits
	limits.UnpackedBytes, limits.Entries = 1000, 6
	for _, c := range []struct {
		name    string
		content []byte
		want    string
	}{
		{"a.tar", good, unpacked},
		{"download", gzipOf(t, good), unpacked},
		{"a.zip", zipOf(t, "bin/run"), "bin/run -rwx"},
		{"a.jar", zipOf(t, "Main.class"), "a.jar -rwx"},
		{"tool", []byte("#!/bin/sh"), "tool -rwx"},
		{"data.gz", gzipOf(t, []byte("text")), "data.gz -rwx"},
		{"", nil, "artifact -rwx"},
		{"replaced.tar", tarOf(t, symlink("x", "../outside"), tar.Header{Name: "x", Size: 1}), "x -rw-"},
		{"twice.tar", tarOf(t, tar.Header{Name: "x", Size: 1}, tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "./x"}), "x -rw-"},
		{"up.tar", tarOf(t, tar.Header{Name: "../escaped"}), invalid},
		{"up.zip", zipOf(t, "../escaped"), invalid},
		{"through.tar", tarOf(t, symlink("up", ".."), tar.Header{Name: "up/escaped"}), invalid},
		{"hard.tar", tarOf(t, tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "../outside"}), invalid},
		{"large.tgz", gzipOf(t, tarOf(t, tar.Header{Name: "a", Size: 600}, tar.Header{Name: "b", Size: 600})), invalid},
		{"many.tar", tarOf(t, slices.Repeat([]tar.Header{symlink("a", "x")}, 7)...), invalid},
		{"deep.tar", tarOf(t, tar.Header{Name: "a/b/c/d/e/f/g"}), invalid},
		{"cut.tar", good[:1025], invalid},
	} {
		artifact, _ := serve(t, c.name, c.content)
		download, err := open(t, limits).Get(t.Context(), artifact)
		must(t, err)
		parent := t.TempDir()
		must(t, errors.Join(os.Mkdir(parent+"/home", 0o700), os.WriteFile(parent+"/outside", nil, 0o600)))
		root, err := os.OpenRoot(parent + "/home")
		must(t, err)
		err = download.Unpack(t.Context(), root)
		if got := contents(t, root); c.want == invalid && !errors.Is(err, ErrInvalid) || c.want != invalid && (err != nil || got != c.want) {
			t.Errorf("%s: got %q and %v, want %s", c.name, got, err, c.want)
		}
		entries, _ := os.ReadDir(parent)
		if outside, _ := os.ReadFile(parent + "/outside"); len(entries) != 2 || len(outside) > 0 {
			t.Errorf("%s wrote outside its directory", c.name)
		}
		must(t, errors.Join(download.Close(), root.Close()))
	}
}

// contents lists the files with their type and their owner's permissions.
func contents(t *testing.T, root *os.Root) string {
	var files []string
	must(t, fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, _ error) error {
		info, err := root.Lstat(name)
		if err == nil && !info.IsDir() {
			files = append(files, name+" "+info.Mode().String()[:4])
		}
		return err
	}))
	return strings.Join(files, ", ")
}
