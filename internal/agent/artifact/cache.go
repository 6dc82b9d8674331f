// Package artifact fetches, checks, caches and unpacks the files that workloads name.
package artifact

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"berth.dev/berth/api"
)

var (
	// ErrInvalid marks an artifact that no node could use.
	ErrInvalid = errors.New("the artifact is invalid")
	// ErrWrongHash marks a download that is not what the spec names.
	ErrWrongHash = errors.New("sha256 mismatch")
)

// Limits bound a Cache.
type Limits struct {
	DownloadBytes int64
	CacheBytes    int64
	UnpackedBytes int64
	Entries       int
	// Stall is how long a download may go without receiving anything.
	Stall time.Duration
}

// DefaultLimits are a node's.
var DefaultLimits = Limits{DownloadBytes: 8 << 30, CacheBytes: 16 << 30, UnpackedBytes: 32 << 30, Entries: 500_000, Stall: 30 * time.Second}

const (
	partialPrefix = "partial-"
	maxRedirects  = 10
)

// Cache is a directory of downloads, each named by its hash. The least recently used go first.
type Cache struct {
	ctx       context.Context
	dir       string
	limits    Limits
	client    *http.Client
	downloads singleflight.Group
}

// Open opens a cache. Downloads run until ctx ends, even if the task that asked has gone.
func Open(ctx context.Context, dir string, limits Limits) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), partialPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	// Without compression, the hash is of the file as it is served.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true}
	return &Cache{ctx: ctx, dir: dir, limits: limits, client: &http.Client{Transport: transport, CheckRedirect: redirect}}, err
}

// redirect follows as the default does, but keeps the last URL, which often holds a credential, from the next host.
func redirect(next *http.Request, via []*http.Request) error {
	next.Header.Del("Referer")
	if len(via) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	return nil
}

// Download is an artifact that has passed its checks. It stays readable until closed, even if the cache drops it.
type Download struct {
	*os.File
	name   string
	limits Limits
}

// Get checks an artifact's signature, fetches it unless it is cached, and checks its hash.
func (c *Cache) Get(ctx context.Context, artifact *api.Artifact) (*Download, error) {
	source, err := url.Parse(artifact.URL)
	sum, sumErr := hex.DecodeString(artifact.SHA256)
	if err != nil || sumErr != nil || len(sum) != sha256.Size {
		return nil, fmt.Errorf("%w: its url or sha256 is malformed", ErrInvalid)
	}
	if !signatureHolds(artifact, sum) {
		return nil, fmt.Errorf("%w: its signature is not the signer's signature of its sha256", ErrInvalid)
	}
	name := hex.EncodeToString(sum)
	// Tasks that start together share one download and one check.
	result := c.downloads.DoChan(name+artifact.URL, func() (any, error) { return nil, c.ensure(source, name) })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case done := <-result:
		if done.Err != nil {
			// The rest of a URL often holds a credential.
			return nil, fmt.Errorf("fetch %s://%s%s: %w", source.Scheme, source.Host, source.EscapedPath(), done.Err)
		}
	}
	file, err := os.Open(filepath.Join(c.dir, name))
	if err != nil {
		return nil, err
	}
	return &Download{file, path.Base(source.Path), c.limits}, nil
}

func signatureHolds(artifact *api.Artifact, sum []byte) bool {
	if artifact.Signer == "" && artifact.Signature == "" {
		return true
	}
	signer, signerErr := base64.StdEncoding.DecodeString(artifact.Signer)
	signature, signatureErr := base64.StdEncoding.DecodeString(artifact.Signature)
	return signerErr == nil && signatureErr == nil && len(signer) == ed25519.PublicKeySize && ed25519.Verify(signer, sum, signature)
}

// ensure leaves a file with this hash in the cache. Each use checks it again, so a crash or a bad disk costs only a download.
func (c *Cache) ensure(source *url.URL, sum string) error {
	cached := filepath.Join(c.dir, sum)
	if file, err := os.Open(cached); err == nil {
		defer file.Close()
		if copyChecked(io.Discard, file, sum) == nil {
			return os.Chtimes(cached, time.Time{}, time.Now())
		}
	}
	partial, err := os.CreateTemp(c.dir, partialPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	if err := errors.Join(c.fetch(partial, source, sum), partial.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), cached); err != nil {
		return err
	}
	c.trim()
	return nil
}

func (c *Cache) fetch(w io.Writer, source *url.URL, sum string) error {
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.limits.Stall, func() { cancel(fmt.Errorf("nothing arrived for %v", c.limits.Stall)) })
	defer stall.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source.String(), nil)
	if err != nil {
		return errors.New("the url is malformed")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the wrapper repeats the URL
	}
	defer response.Body.Close()
	tooLarge := fmt.Errorf("%w: it is larger than %s", ErrInvalid, api.Bytes(c.limits.DownloadBytes))
	switch {
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	case response.ContentLength > c.limits.DownloadBytes:
		return tooLarge
	}
	var received int64
	return copyChecked(w, &meter{response.Body, func(n int) error {
		stall.Reset(c.limits.Stall)
		if received += int64(n); received > c.limits.DownloadBytes {
			return tooLarge
		}
		return nil
	}}, sum)
}

func copyChecked(w io.Writer, r io.Reader, sum string) error {
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), r); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return fmt.Errorf("%w: the download's hash is %s, and the spec's is %s", ErrWrongHash, got, sum)
	}
	return nil
}

// meter tells count of each read, and fails when it does.
type meter struct {
	reader io.Reader
	count  func(n int) error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.reader.Read(p)
	if over := m.count(n); over != nil {
		return 0, over
	}
	return n, err
}

// trim keeps the most recently used files that fit, and always the last.
func (c *Cache) trim() {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !strings.HasPrefix(entry.Name(), partialPrefix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for i, file := range files {
		if total += file.Size(); total > c.limits.CacheBytes && i > 0 {
			_ = os.Remove(filepath.Join(c.dir, file.Name())) // the next trim tries again
		}
	}
}
