package uplink

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"berth.dev/berth/internal/durable"
	"berth.dev/berth/transport"
)

const (
	storeVersion = 1
	maxServers   = 9
	// revisionForm has a fixed width, so that one write replaces it.
	revisionForm = "1 %016x %08x\n"
)

// identity is what a node must not forget.
type identity struct {
	Name string `json:"name"`
	// Key is an Ed25519 seed.
	Key           []byte `json:"key"`
	CAFingerprint []byte `json:"caFingerprint"`
	GossipKey     []byte `json:"gossipKey"`
	// ClusterID is empty until the node has enrolled.
	ClusterID string `json:"clusterId"`
	// Epoch is that of the latest session.
	Epoch uint64 `json:"epoch,omitzero"`
	// Servers are the last known addresses, newest first.
	Servers []string `json:"servers"`
	// Run rises at each start, and is the high part of the sequence of facts.
	Run uint64 `json:"run"`
}

func (i *identity) membership() transport.Membership {
	return transport.Membership{Fingerprint: [sha256.Size]byte(i.CAFingerprint), GossipKey: transport.GossipKey(i.GossipKey)}
}

// store keeps the identity, and the highest revision acted on. Without a directory it keeps them in memory.
type store struct {
	path     string
	identity identity
	// mu guards identity.Servers, which a search reads while a session adds to it.
	mu sync.Mutex

	revision     uint64
	revisionFile *os.File
}

func openStore(config Config, now time.Time) (*store, error) {
	s := &store{}
	dir := filepath.Join(config.DataDir, "uplink")
	if config.DataDir != "" {
		// Tasks' users must be able to pass through the data directory.
		if err := errors.Join(os.MkdirAll(config.DataDir, 0o711), os.MkdirAll(dir, 0o700)); err != nil {
			return nil, err
		}
		s.path = filepath.Join(dir, "identity.json")
		if err := s.load(); err != nil {
			return nil, err
		}
	}
	if err := s.adopt(config); err != nil {
		return nil, err
	}
	// The clock keeps it rising even if the directory was put back from a copy.
	s.identity.Run = max(s.identity.Run+1, uint64(max(0, now.Unix())))
	if err := s.save(); err != nil || s.path == "" {
		return s, err
	}
	return s, s.openRevision(filepath.Join(dir, "revision"), config.Logger)
}

func (s *store) load() error {
	i, err := durable.ReadJSON[identity](s.path, storeVersion)
	if err == nil && (len(i.Key) != ed25519.SeedSize || len(i.CAFingerprint) != sha256.Size || len(i.GossipKey) != len(transport.GossipKey{})) {
		err = durable.Damaged(s.path, "it lacks a key")
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, durable.ErrDamaged):
		return fmt.Errorf("%w; to enrol afresh, remove its directory and run `berth delete node` for this node", err)
	}
	s.identity = i
	return err
}

// adopt checks the configuration against an enrolled identity, and otherwise takes it over.
func (s *store) adopt(config Config) error {
	i, token := &s.identity, config.Token
	switch enrolled := i.ClusterID != ""; {
	case enrolled && i.Name != config.Name:
		return fmt.Errorf("%s belongs to node %s; give that --name, or another --data-dir", config.DataDir, i.Name)
	case enrolled && token != nil && token.Membership != i.membership():
		return fmt.Errorf("%s belongs to another cluster than the token does; give another --data-dir or token", config.DataDir)
	case enrolled:
		return nil
	case token == nil:
		return errors.New("a node that has not enrolled needs a token: give --token-file")
	}
	// The key stays with its name: an earlier run may have bound the two and not heard the answer.
	if i.Name != config.Name {
		_, key, err := ed25519.GenerateKey(nil)
		if err != nil {
			return err
		}
		i.Key = key.Seed()
	}
	i.Name = config.Name
	i.CAFingerprint, i.GossipKey = token.Membership.Fingerprint[:], token.Membership.GossipKey[:]
	return nil
}

func (s *store) save() error {
	if s.path == "" {
		return nil
	}
	return durable.WriteJSON(s.path, storeVersion, &s.identity)
}

func (s *store) pin(clusterID string, epoch uint64) error {
	if s.identity.ClusterID == clusterID && s.identity.Epoch == epoch {
		return nil
	}
	s.identity.ClusterID, s.identity.Epoch = clusterID, epoch
	return s.save()
}

// remember adds addresses of servers. Those that it had stay, as room allows: they may only be down.
func (s *store) remember(servers []string) error {
	servers, old := servers[:min(len(servers), maxServers)], s.identity.Servers
	if !slices.ContainsFunc(servers, func(address string) bool { return !slices.Contains(old, address) }) {
		return nil
	}
	all := union(servers, old)
	s.mu.Lock()
	s.identity.Servers = all[:min(len(all), maxServers)]
	s.mu.Unlock()
	return s.save()
}

func (s *store) knownServers() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity.Servers
}

// union joins lists of addresses, in order and without repeats.
func union(lists ...[]string) (all []string) {
	for _, address := range slices.Concat(lists...) {
		if !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

func formatRevision(revision uint64) string {
	return fmt.Sprintf(revisionForm, revision, crc32.ChecksumIEEE(fmt.Append(nil, revision)))
}

// The revision is written before each change to tasks, and so is not synced. It survives the end of
// the agent. A power cut may lose it, but also ends the tasks that an old assignment could have harmed.
func (s *store) openRevision(path string, log hclog.Logger) (err error) {
	if s.revisionFile, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(s.revisionFile, int64(len(formatRevision(0)))))
	if err != nil {
		s.close()
		return err
	}
	var revision, sum uint64
	if _, err := fmt.Sscanf(string(text), revisionForm, &revision, &sum); err == nil && string(text) == formatRevision(revision) {
		s.revision = revision
	} else if len(text) > 0 {
		log.Warn("the record of the latest assignments is damaged; the leader's next replace it", "file", path)
	}
	return nil
}

func (s *store) advance(revision uint64) error {
	s.revision = revision
	if s.revisionFile == nil {
		return nil
	}
	_, err := s.revisionFile.WriteAt([]byte(formatRevision(revision)), 0)
	return err
}

func (s *store) close() {
	if s.revisionFile != nil {
		s.revisionFile.Close()
	}
}
