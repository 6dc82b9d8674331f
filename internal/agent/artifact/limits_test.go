package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/api"
)

// install takes content the whole way, from a server into a directory.
func install(t *testing.T, limits Limits, content []byte) error {
	artifact, _ := serve(t, "a", content)
	download, err := open(t, limits).Get(t.Context(), artifact)
	if err != nil {
		return err
	}
	defer download.Close()
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer root.Close()
	return download.Unpack(t.Context(), root)
}

func wantInvalid(t *testing.T, err error, cause string) {
	t.Helper()
	if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an invalid artifact and %q", err, cause)
	}
}

// zipOfZeros has a file of each size.
func zipOfZeros(t *testing.T, sizes ...int) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for i, size := range sizes {
		file, err := w.Create(fmt.Sprint(i))
		must(t, err)
		_, err = file.Write(make([]byte, size))
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

// Each case makes an artifact of a given size, which must pass at the limit and not past it.
func TestEachLimitBitesOnePastIt(t *testing.T) {
	limits := DefaultLimits
	limits.DownloadBytes, limits.UnpackedBytes, limits.Entries = 4096, 8192, 5
	for name, c := range map[string]struct {
		content func(n int) []byte
		limit   int
		cause   string
	}{
		"download": {func(n int) []byte { return make([]byte, n) }, 4096, "larger than 4Ki"},
		"tar bytes": {func(n int) []byte {
			return gzipOf(t, tarOf(t, tar.Header{Name: "a", Size: 100}, tar.Header{Name: "b", Size: int64(n) - 100}))
		}, 8192, "more than 8Ki"},
		"zip bytes":   {func(n int) []byte { return zipOfZeros(t, 100, n-100) }, 8192, "more than 8Ki"},
		"tar entries": {func(n int) []byte { return gzipOf(t, tarOf(t, slices.Repeat([]tar.Header{{Name: "a"}}, n)...)) }, 5, "more than 5 entries"},
		"zip entries": {func(n int) []byte { return zipOfZeros(t, make([]int, n)...) }, 5, "more than 5 entries"},
		"directories": {func(n int) []byte { return tarOf(t, tar.Header{Name: strings.Repeat("d/", n-1) + "a"}) }, 5, "more than 5 entries"},
	} {
		t.Run(name, func(t *testing.T) {
			must(t, install(t, limits, c.content(c.limit)))
			wantInvalid(t, install(t, limits, c.content(c.limit+1)), c.cause)
		})
	}
}

func TestANodeRefusesByTheDeclaredSize(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(8<<30+1))
	}))
	defer server.Close()
	cache := open(t, DefaultLimits)
	wantInvalid(t, get(t, cache, &api.Artifact{URL: server.URL, SHA256: strings.Repeat("0", 64)}), "larger than 8Gi")
	if left, _ := os.ReadDir(cache.dir); len(left) > 0 {
		t.Errorf("the cache holds %v", left)
	}

	var header bytes.Buffer
	must(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "a", Size: 32<<30 + 1}))
	wantInvalid(t, install(t, DefaultLimits, header.Bytes()), "more than 32Gi")
	wantInvalid(t, install(t, DefaultLimits, tarOf(t, tar.Header{Name: strings.Repeat("a", 4097)})), "longer than 4096 bytes")
}
