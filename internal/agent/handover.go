package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uplink"
)

// This file is the part of the job socket that Handover and Cutover use.

const checkpointTimeout = 10 * time.Second

var errNotRunning = fmt.Errorf("%w: the calling attempt has ended", uplink.ErrRefused)

// calling is the task of a caller whose attempt still runs. It needs the lock.
func (a *agent) calling(c caller) (*task, error) {
	if t := a.tasks[c.task]; t != nil && t.life.Launched && t.life.Attempts == c.attempt {
		return t, nil
	}
	return nil, errNotRunning
}

// fail gives each kind of failure its own status.
func fail(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, uplink.ErrRefused):
		http.Error(w, err.Error(), http.StatusConflict)
	case errors.Is(err, uplink.ErrOutcomeUnknown):
		http.Error(w, err.Error(), http.StatusGatewayTimeout)
	default:
		w.Header().Set("Retry-After", "1")
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// parameters reads a query that may have only these names, each once. A mistyped one must not pass for an absent one.
func parameters(r *http.Request, names ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	for name, values := range query {
		if !slices.Contains(names, name) || len(values) > 1 {
			return nil, fmt.Errorf("the parameter %q is unknown or repeated; this request takes %q", name, names)
		}
	}
	return query, err
}

func (a *agent) serveNext(w http.ResponseWriter, r *http.Request) {
	query, err := parameters(r, "after", "wait")
	heard := query.Get("after")
	if heard != "" && !isWord(heard) {
		err = errors.New("after: must be the last word that the process heard, exactly as it was given")
	}
	var expired <-chan time.Time
	if query.Has("wait") {
		wait, parseErr := time.ParseDuration(query.Get("wait"))
		if expired = time.After(wait); parseErr != nil || wait < 0 {
			err = errors.New("wait: must be a duration, such as 0s or 500ms")
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // fails only once the caller has gone
	for {
		word, changed, err := a.nextWord(callerOf(r), heard)
		switch {
		case err != nil:
			fail(w, err)
			return
		case word != "":
			fmt.Fprintln(w, word)
			return
		}
		select {
		case <-changed:
		case <-expired:
			w.WriteHeader(http.StatusNoContent)
			return
		case <-r.Context().Done():
			fail(w, errors.New("the agent is stopping"))
			return
		}
	}
}

func (a *agent) nextWord(c caller, heard string) (word string, changed <-chan struct{}, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t, err := a.calling(c)
	if err != nil {
		return "", nil, err
	}
	if t.order != nil {
		word = t.intake.next(heard, t.life.Stop != "")
	}
	return word, t.reordered, nil
}

// takeTurn waits until the task has no other checkpoint call under way, so that they take effect in order.
func (a *agent) takeTurn(ctx context.Context, c caller) (done func(), err error) {
	a.mu.Lock()
	t, err := a.calling(c)
	a.mu.Unlock()
	if err != nil {
		return nil, err
	}
	select {
	case t.turn <- struct{}{}:
		return func() { <-t.turn }, nil
	case <-ctx.Done():
		return nil, errors.New("an earlier call is still waiting for the leader")
	}
}

func (a *agent) serveGetCheckpoint(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), checkpointTimeout)
	defer cancel()
	done, err := a.takeTurn(ctx, callerOf(r))
	if err != nil {
		fail(w, err)
		return
	}
	data, found, err := a.link.GetCheckpoint(ctx, callerOf(r).task)
	done()
	switch {
	case err != nil:
		fail(w, err)
	case !found:
		http.Error(w, "the index has no checkpoint", http.StatusNotFound)
	default:
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(data))) // so that a cut-off answer shows
		_, _ = w.Write(data)                                      // the caller has gone
	}
}

func (a *agent) servePutCheckpoint(w http.ResponseWriter, r *http.Request) {
	data, readErr := io.ReadAll(http.MaxBytesReader(w, r.Body, api.MaxCheckpointBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](readErr); tooLarge {
		http.Error(w, "a checkpoint may have at most "+string(api.Bytes(api.MaxCheckpointBytes))+"B", http.StatusRequestEntityTooLarge)
		return
	}
	query, err := parameters(r, "final")
	final := query.Get("final")
	if query.Has("final") && (!isWord(final) || !strings.HasPrefix(final, wordQuiesce)) {
		err = errors.New("final: must be the word of a quiesce, exactly as it was given")
	}
	if err = errors.Join(readErr, err); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), checkpointTimeout)
	defer cancel()
	if err := a.putCheckpoint(ctx, callerOf(r), final, data); err != nil {
		fail(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (a *agent) putCheckpoint(ctx context.Context, c caller, final string, data []byte) error {
	done, err := a.takeTurn(ctx, c)
	if err != nil {
		return err
	}
	defer done()
	sum := sha256.Sum256(data)
	t, err := a.beginPut(c, final, sum[:])
	if t == nil {
		return err
	}
	if err = a.link.PutCheckpoint(ctx, c.task, data); err == nil && final != "" {
		err = a.keepAnswer(t, final, sum[:])
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	t.intake.putting = false
	a.drive(t)
	return err
}

// beginPut gives the task, if the put is to go to the leader.
func (a *agent) beginPut(c caller, final string, sum []byte) (*task, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t, err := a.calling(c)
	switch {
	case err != nil:
		return nil, err
	case t.order == nil || a.keeper == nil:
		return nil, errors.New("the agent has not heard from a leader yet")
	case c.connection < t.lastPut: // its caller gave up on it, and has put another
		return nil, fmt.Errorf("%w: a later put came first", uplink.ErrRefused)
	}
	if done, err := t.intake.admit(final, sum); err != nil {
		return nil, fmt.Errorf("%w: %w", uplink.ErrRefused, err)
	} else if done {
		return nil, nil
	}
	t.lastPut, t.intake.putting = c.connection, true
	return t, nil
}

// keepAnswer leaves a final put with the keeper before anyone hears of it, since nobody would repeat it to the next agent.
func (a *agent) keepAnswer(t *task, final string, sum []byte) error {
	a.mu.Lock()
	t.intake.stored(final, sum)
	client := a.keeper
	a.drive(t)
	a.mu.Unlock()
	if client == nil || !client.Flush() {
		return fmt.Errorf("%w: the agent is stopping", uplink.ErrOutcomeUnknown)
	}
	return nil
}
