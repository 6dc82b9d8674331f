package quorum

import (
	"sync"

	"github.com/hashicorp/raft"
)

// logCacheBytes holds all that can be in flight.
const logCacheBytes = maxBytesInFlight + maxClientBytes

// logCache keeps the latest entries in memory. Raft's own is bounded by their number alone, and large ones would fill gigabytes.
type logCache struct {
	raft.LogStore

	mu      sync.RWMutex
	entries []*raft.Log // consecutive
	bytes   int
}

func cachedBytes(entry *raft.Log) int { return cap(entry.Data) + entryCost }

func (c *logCache) StoreLog(entry *raft.Log) error { return c.StoreLogs([]*raft.Log{entry}) }

func (c *logCache) StoreLogs(entries []*raft.Log) error {
	if err := c.LogStore.StoreLogs(entries); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range entries {
		if last := len(c.entries) - 1; last >= 0 && c.entries[last].Index+1 != entry.Index {
			c.entries, c.bytes = nil, 0
		}
		c.entries, c.bytes = append(c.entries, entry), c.bytes+cachedBytes(entry)
	}
	for c.bytes > logCacheBytes {
		c.bytes -= cachedBytes(c.entries[0])
		c.entries[0], c.entries = nil, c.entries[1:]
	}
	return nil
}

func (c *logCache) GetLog(index uint64, entry *raft.Log) error {
	if cached := c.find(index); cached != nil {
		*entry = *cached
		return nil
	}
	return c.LogStore.GetLog(index, entry)
}

func (c *logCache) find(index uint64) *raft.Log {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if len(c.entries) == 0 || index < c.entries[0].Index || index > c.entries[len(c.entries)-1].Index {
		return nil
	}
	return c.entries[index-c.entries[0].Index]
}

func (c *logCache) DeleteRange(first, last uint64) error {
	c.mu.Lock()
	c.entries, c.bytes = nil, 0
	c.mu.Unlock()
	return c.LogStore.DeleteRange(first, last)
}
