package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
)

// versioned is an object or a list.
type versioned struct {
	Metadata struct{ ResourceVersion string }
}

// watchObjects times creations from the first request until every watcher has had them all.
func watchObjects(ctx context.Context, b *bench, r result) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	o := b.objects()
	var empty versioned
	if err := o.api.do(ctx, "GET", o.url, nil, &empty); err != nil {
		return err
	}
	done := make(chan error, b.watchers)
	err := parallel(b.watchers, b.clients, func(int) error {
		events, err := o.watch(ctx, empty.Metadata.ResourceVersion)
		if err == nil {
			go func() { done <- o.awaitAll(ctx, events) }()
		}
		return err
	})
	if err != nil {
		return err
	}
	return b.rate(ctx, r, "delivered", b.watchers*b.workloads, func() error {
		err := o.createAll(ctx)
		for waiting := b.watchers; waiting > 0 && err == nil; waiting-- {
			err = <-done
		}
		return err
	})
}

func (o objects) watch(ctx context.Context, after string) (io.ReadCloser, error) {
	return o.api.open(ctx, "GET", o.url+"?watch=true&resourceVersion="+after, nil)
}

// awaitAll counts events without decoding them, which would cost more than the servers' work.
// It resumes a watch that the server closes for falling behind.
func (o objects) awaitAll(ctx context.Context, events io.ReadCloser) error {
	const bufferSize = 32 << 10
	var last []byte
	for added, lines := 0, bufio.NewReaderSize(events, bufferSize); added < o.workloads; {
		line, err := lines.ReadSlice('\n')
		switch {
		case err != nil:
			events.Close()
			var event struct{ Object versioned }
			if json.Unmarshal(last, &event) != nil {
				return fmt.Errorf("a watch ended before its first event: %w", err)
			}
			if events, err = o.watch(ctx, event.Object.Metadata.ResourceVersion); err != nil {
				return err
			}
			lines.Reset(events)
		case bytes.HasPrefix(line, []byte(`{"type":"ADDED"`)):
			added, last = added+1, append(last[:0], line...)
		default:
			return fmt.Errorf("a watch got %.300s", line)
		}
	}
	// The watch stays open until ctx ends, so that closing it is not timed.
	return nil
}
