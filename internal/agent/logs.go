package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper/tasklog"
)

const (
	// A request for logs can overtake the task's assignment, but not by more than this.
	assignmentWait = 5 * time.Second
	// A follower looks for more output soon after some came, and at least this often.
	maxFollowPause = 50 * time.Millisecond
	outcomeLines   = 10
)

// WriteLogs writes the output of a task's latest attempt, or the one before. A follower also gets later attempts.
func (a *agent) WriteLogs(ctx context.Context, id uint64, options api.LogOptions, w io.Writer) error {
	dir, t, attempt := a.findLogs(id)
	follow := options.Follow && !options.Previous
	for deadline := time.Now().Add(assignmentWait); follow && t == nil && attempt == 0 && time.Now().Before(deadline); {
		if !sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
		dir, t, attempt = a.findLogs(id)
	}
	if options.Previous {
		attempts := tasklog.Attempts(dir, id)
		before, _ := slices.BinarySearch(attempts, attempt)
		if before == 0 {
			return errors.New("the task has no previous attempt")
		}
		attempt = attempts[before-1]
	}
	reader := tasklog.NewReader(dir, id, attempt)
	if options.TailLines > 0 {
		reader.SeekTail(options.TailLines, math.MaxInt64)
	}
	if !follow || t == nil {
		_, err := reader.Copy(w, attempt)
		return err
	}
	return followLogs(ctx, reader, w, t.finished)
}

// findLogs gives the task, if the node still holds it, and its latest attempt, or 0.
func (a *agent) findLogs(id uint64) (dir string, t *task, attempt uint32) {
	a.mu.Lock()
	if dir, t = a.layout.Logs, a.tasks[id]; t != nil && t.life.running() {
		attempt = t.life.State.Attempt
	}
	a.mu.Unlock()
	return dir, t, slices.Max(append(tasklog.Attempts(dir, id), attempt))
}

func followLogs(ctx context.Context, reader *tasklog.Reader, w io.Writer, finished <-chan struct{}) error {
	for pause, last := time.Duration(0), false; ; {
		written, err := reader.Copy(w, math.MaxUint32)
		if err != nil || last {
			return err
		}
		if pause = min(2*pause+time.Millisecond, maxFollowPause); written > 0 {
			pause = 0
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-finished:
			last = true
		case <-time.After(pause):
		}
	}
}

// lastLines is the end of an attempt's output, fit for an Outcome. That is stored and shown widely, so Secrets are blanked.
func lastLines(dir string, id uint64, attempt uint32, hide ...secrets) string {
	hidden := secretLines(hide)
	margin := 0 // so that a Secret that the limit would cut is still seen whole
	if len(hidden) > 0 {
		margin = len(hidden[0])
	}
	var tail bytes.Buffer
	reader := tasklog.NewReader(dir, id, attempt)
	reader.SeekTail(outcomeLines, int64(api.MaxOutcomeText+margin))
	_, _ = reader.Copy(&tail, attempt) // the Outcome does without
	text := tail.Bytes()
	for _, line := range hidden {
		text = bytes.ReplaceAll(text, line, bytes.Repeat([]byte("*"), len(line)))
	}
	valid := strings.TrimRight(strings.ToValidUTF8(string(lastBytes(text)), "\uFFFD"), "\r\n")
	return strings.ToValidUTF8(string(lastBytes([]byte(valid))), "")
}

func lastBytes(text []byte) []byte { return text[max(0, len(text)-api.MaxOutcomeText):] }

// secretLines lists the lines of Secrets, longest first, less those too short to tell from other text.
func secretLines(sets []secrets) (lines [][]byte) {
	for _, set := range sets {
		for _, data := range set {
			for _, value := range data {
				for line := range bytes.Lines(value) {
					if line = bytes.TrimSpace(line); len(line) >= 4 {
						lines = append(lines, line)
					}
				}
			}
		}
	}
	slices.SortFunc(lines, func(a, b []byte) int { return cmp.Compare(len(b), len(a)) })
	return lines
}
