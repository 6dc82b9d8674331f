package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"
	"uuid"
)

// nomadSyncInterval is how long a real client batches status updates.
const nomadSyncInterval = 200 * time.Millisecond

// nomadNode is a simulated client. It holds one connection to one server,
// and runs nothing: an allocation is running as soon as it is fetched.
type nomadNode struct {
	id, secret string
	received   func(string)
	stop       context.CancelFunc

	ttl   time.Duration     // until the next heartbeat
	index uint64            // of the last allocation list
	known map[string]uint64 // allocation ID to the version fetched
	dirty chan struct{}     // signals pending updates

	mu      sync.Mutex
	token   string // empty until registration returns an identity
	pending []object
}

// startNomadNode returns once the node is registered and ready.
func startNomadNode(ctx context.Context, name, server string, received func(string)) (*nomadNode, error) {
	n := &nomadNode{
		id: uuid.New().String(), secret: uuid.New().String(), received: received,
		known: map[string]uint64{}, dirty: make(chan struct{}, 1),
	}
	ctx, n.stop = context.WithCancel(ctx)
	mux, err := dialNomad(ctx, server)
	if err != nil {
		return nil, err
	}
	s, err := openNomadStream(mux)
	if err != nil {
		return nil, err
	}
	if err := n.announce(s, "Node.Register", object{"Node": nomadNodeSpec(name, n.id, n.secret)}); err != nil {
		return nil, err
	}
	if err := n.ready(s); err != nil {
		return nil, err
	}
	go repeat(ctx, s, n.heartbeat)
	for _, step := range []nomadStep{n.watch, n.report} {
		s, err := openNomadStream(mux)
		if err != nil {
			return nil, err
		}
		go repeat(ctx, s, step)
	}
	return n, nil
}

type nomadStep func(context.Context, *nomadStream) error

// repeat runs step until ctx ends, logging failures and pausing after them.
func repeat(ctx context.Context, s *nomadStream, step nomadStep) {
	for ctx.Err() == nil {
		if err := step(ctx, s); err != nil && sleep(ctx, time.Second) == nil {
			log.Println("simulated node:", err)
		}
	}
}

func (n *nomadNode) call(s *nomadStream, method string, args object, reply any) error {
	n.mu.Lock()
	args["Region"], args["AuthToken"] = "global", n.token
	n.mu.Unlock()
	return s.call(method, args, reply)
}

// announce makes a call that renews the node's lease, and maybe its identity.
func (n *nomadNode) announce(s *nomadStream, method string, args object) error {
	var reply struct {
		HeartbeatTTL   time.Duration
		SignedIdentity string
	}
	err := n.call(s, method, args, &reply)
	n.ttl = reply.HeartbeatTTL
	if reply.SignedIdentity != "" {
		n.mu.Lock()
		n.token = reply.SignedIdentity
		n.mu.Unlock()
	}
	return err
}

func (n *nomadNode) ready(s *nomadStream) error {
	return n.announce(s, "Node.UpdateStatus", object{"NodeID": n.id, "Status": "ready"})
}

func (n *nomadNode) heartbeat(ctx context.Context, s *nomadStream) error {
	if err := sleep(ctx, n.ttl); err != nil {
		return err
	}
	return n.ready(s)
}

// watch blocks until the node's allocations change, and fetches the changes.
// Only the first query goes to the leader; later ones may be stale.
func (n *nomadNode) watch(_ context.Context, s *nomadStream) error {
	var list struct {
		Allocs map[string]uint64
		Index  uint64
	}
	args := object{"NodeID": n.id, "SecretID": n.secret, "MinQueryIndex": n.index, "AllowStale": n.index > 0}
	if err := n.call(s, "Node.GetClientAllocs", args, &list); err != nil {
		return err
	}
	var changed []string
	var newest uint64
	for id, version := range list.Allocs {
		if version > n.known[id] {
			changed, newest = append(changed, id), max(newest, version)
		}
	}
	if len(changed) > 0 {
		if err := n.fetch(s, changed, newest); err != nil {
			return err
		}
	}
	n.index = max(n.index, list.Index)
	return nil
}

func (n *nomadNode) fetch(s *nomadStream, ids []string, newest uint64) error {
	var reply struct {
		Allocs []struct {
			ID, DesiredStatus string
			AllocModifyIndex  uint64
		}
	}
	args := object{"AllocIDs": ids, "MinQueryIndex": newest - 1, "AllowStale": true}
	if err := n.call(s, "Alloc.GetAllocs", args, &reply); err != nil {
		return err
	}
	if len(reply.Allocs) != len(ids) {
		return fmt.Errorf("fetched %d of %d allocations", len(reply.Allocs), len(ids))
	}
	for _, a := range reply.Allocs {
		n.known[a.ID] = a.AllocModifyIndex
		status, state := "complete", "dead"
		if a.DesiredStatus == "run" {
			status, state = "running", "running"
			n.received(a.ID)
		}
		n.queue(object{
			"ID": a.ID, "NodeID": n.id, "ClientStatus": status,
			"TaskStates":       object{"main": object{"State": state}},
			"DeploymentStatus": object{"Healthy": true},
		})
	}
	return nil
}

func (n *nomadNode) queue(update object) {
	n.mu.Lock()
	n.pending = append(n.pending, update)
	n.mu.Unlock()
	notify(n.dirty)
}

// report sends one batch of status updates.
func (n *nomadNode) report(ctx context.Context, s *nomadStream) error {
	select {
	case <-n.dirty:
	case <-ctx.Done():
	}
	if err := sleep(ctx, nomadSyncInterval); err != nil {
		return err
	}
	n.mu.Lock()
	batch := n.pending
	n.pending = nil
	n.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	return n.call(s, "Node.UpdateAlloc", object{"Alloc": batch}, &struct{}{})
}
