package client

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"berth.dev/berth/api"
)

// refreshAfter is how long a client that only watches goes without asking who the servers are.
const refreshAfter = 10 * time.Second

// directory has the addresses of a cluster's servers: those that were configured, and those that its answers have named.
type directory struct {
	configured []string
	file       string // where learned is kept, if anywhere

	mu      sync.Mutex
	learned []string // the members that are not among the configured
	// header is that of the last answer, which came at heard. allNew says that it names no configured address.
	header string
	heard  time.Time
	allNew bool
	// moved puts the learned first, for as long as one of them serves. It is not kept in the file: a configured
	// address may be a proxy's or a name, which was down for a moment, and which later leads to a restored cluster.
	moved bool
}

// cacheFile is empty if the user has no cache directory. Two clusters from one backup
// have one certificate authority, so the name stands for the configured servers too.
func cacheFile(credentials Credentials) string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	name := sha256.Sum256(fmt.Append(nil, credentials.CA, slices.Sorted(slices.Values(credentials.Servers))))
	return filepath.Join(dir, "berth", fmt.Sprintf("servers-%x.json", name[:16]))
}

// keepIn takes up what earlier clients have learned. A file that cannot be read has nothing.
func (d *directory) keepIn(file string) {
	d.file = file
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &d.learned) != nil {
		d.learned = nil
	}
}

// tiers returns the servers to dial, and those for when none of them accepts.
func (d *directory) tiers() (preferred, others []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.moved {
		return d.learned, d.configured
	}
	return d.configured, d.learned
}

// learn takes the list of members that a server has answered with.
func (d *directory) learn(answer *http.Response, from string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.heard = time.Now()
	isConfigured := func(server string) bool { return slices.Contains(d.configured, server) }
	if header := answer.Header.Get(api.ServersHeader); header != "" && header != d.header {
		members := slices.Sorted(strings.SplitSeq(header, ","))
		d.header, d.allNew = header, !slices.ContainsFunc(members, isConfigured)
		members = slices.DeleteFunc(members, isConfigured)
		if d.file != "" && !slices.Equal(members, d.learned) {
			_ = save(d.file, members) // without it, this client still knows the servers for as long as it lives
		}
		d.learned = members
	}
	d.moved = d.allNew && !isConfigured(from) && answer.StatusCode != http.StatusServiceUnavailable
}

// save replaces the file in one step, since other clients may be reading it.
func save(file string, servers []string) error {
	data, err := json.Marshal(servers)
	if err != nil {
		return err
	}
	draft := file + "." + randomID()
	defer os.Remove(draft)
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(draft, data, 0o600)); err != nil {
		return err
	}
	return os.Rename(draft, file)
}

// refreshServers asks in the background, if no answer has come lately: a watch has its one header at its start.
func (c *Client) refreshServers(ctx context.Context) {
	d := c.servers
	d.mu.Lock()
	defer d.mu.Unlock()
	if c.config.Learn && time.Since(d.heard) > refreshAfter {
		d.heard = time.Now()
		go func() { _ = c.call(ctx, &request{method: http.MethodGet, path: "/healthz"}, nil) }() // the next may do better
	}
}
