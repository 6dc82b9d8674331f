package quorum

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
)

func TestTheLogsCacheIsBoundedInBytesAndAgreesWithItsStore(t *testing.T) {
	const size, count = 1 << 20, 2 * logCacheBytes >> 20
	cache, data := &logCache{LogStore: raft.NewInmemStore()}, make([]byte, size)
	store := func(index, term uint64) {
		if err := cache.StoreLog(&raft.Log{Index: index, Term: term, Data: data}); err != nil {
			t.Fatal(err)
		}
	}
	want := func(index, term uint64, wantErr error) {
		t.Helper()
		var entry raft.Log
		if err := cache.GetLog(index, &entry); !errors.Is(err, wantErr) || err == nil && (entry.Index != index || entry.Term != term) {
			t.Errorf("entry %d reads as %d of term %d: %v", index, entry.Index, entry.Term, err)
		}
	}
	for index := range uint64(count) {
		store(index+1, 1)
	}
	if kept := len(cache.entries) * size; kept > logCacheBytes || kept < logCacheBytes/2 {
		t.Errorf("it keeps %d bytes", kept)
	}
	for index := range uint64(count) {
		want(index+1, 1, nil)
	}

	if err := cache.DeleteRange(count-1, count); err != nil {
		t.Fatal(err)
	}
	store(count-1, 2)
	want(count-1, 2, nil)
	want(count, 0, raft.ErrLogNotFound)
	store(count+10, 2) // as after a snapshot from the leader
	want(count, 0, raft.ErrLogNotFound)
	want(count+10, 2, nil)
}
