package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync/atomic"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	// maxPrefixedLine bounds what is held back for want of a newline.
	maxPrefixedLine = 64 << 10
	// A broken stream is opened again every reopenEvery: without end while its task runs, else finishedReopens times.
	reopenEvery     = 500 * time.Millisecond
	finishedReopens = 4
)

var errCannotPrint = errors.New("cannot print the output")

// logPrinter writes the output of tasks to standard output, byte for byte.
type logPrinter struct {
	app      *app
	client   *client.Client
	prefixed atomic.Bool // each line starts with its task's name
}

// print copies one task's output. When it follows, it outlasts a lost server or a restarted agent.
func (p *logPrinter) print(ctx context.Context, task *api.Task, options api.LogOptions) error {
	if options.Follow && task.Status.Attempt == 0 {
		if started, err := p.awaitStart(ctx, task); !started {
			return err
		}
	}
	out := &taskOutput{printer: p, prefix: "[" + task.Name + "] "}
	defer out.close()
	err := p.copy(ctx, task, options, 0, out)
	for reopens := 0; err != nil && options.Follow && out.err == nil && ctx.Err() == nil; {
		current, getErr := p.client.Get[api.Task](ctx, task.Namespace, task.Name)
		if getErr != nil && !errors.Is(getErr, client.ErrUnavailable) {
			break
		}
		if getErr == nil && (current.Status.FinishedAt != nil || current.Spec.Stop == api.StopNodeLost) {
			if reopens++; reopens > finishedReopens || current.Spec.Stop == api.StopNodeLost {
				break
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(reopenEvery):
			err = p.resume(ctx, task, options, out)
		}
	}
	if out.err != nil {
		return fmt.Errorf("%w: %w", errCannotPrint, out.err)
	} else if err != nil {
		return fmt.Errorf("the output of task %s: %w", task.Name, err)
	}
	return nil
}

func (p *logPrinter) awaitStart(ctx context.Context, task *api.Task) (bool, error) {
	var current *api.Task
	for event, err := range p.client.Watch[api.Task](ctx, task.Namespace, client.Named(task.Name)) {
		if err != nil || event.Type == client.Deleted {
			return false, err
		}
		if event.Type != client.Synced {
			current = event.Object
		}
		if current == nil || current.Status.Attempt > 0 || current.Status.FinishedAt != nil {
			break
		}
	}
	return current != nil && current.Status.Attempt > 0, nil
}

func (p *logPrinter) copy(ctx context.Context, task *api.Task, options api.LogOptions, skip int64, to io.Writer) error {
	stream, err := p.client.Logs(ctx, task.Namespace, task.Name, options)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := io.CopyN(io.Discard, stream, skip); err != nil {
		return err
	}
	_, err = io.Copy(to, stream)
	return err
}

// resume goes on where a broken stream ended, if the stored output still begins with what was printed.
func (p *logPrinter) resume(ctx context.Context, task *api.Task, options api.LogOptions, out *taskOutput) error {
	if out.size == 0 {
		return p.copy(ctx, task, options, 0, out)
	}
	stored, err := p.client.Logs(ctx, task.Namespace, task.Name, api.LogOptions{})
	if err != nil {
		return err
	}
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, io.LimitReader(stored, out.size))
	stored.Close()
	if err != nil {
		return err
	}
	if size == out.size && sum.Sum32() == out.sum {
		return p.copy(ctx, task, api.LogOptions{Follow: true}, size, out)
	}
	p.app.progressf("The output of task %s was interrupted; it goes on from its latest line.", task.Name)
	return p.copy(ctx, task, api.LogOptions{Follow: true, TailLines: 1}, 0, out)
}

// taskOutput writes one task's bytes. With prefixes it writes whole lines, so that tasks do not mix within one.
type taskOutput struct {
	printer *logPrinter
	prefix  string
	size    int64  // of all that it was given
	sum     uint32 // and its CRC
	partial []byte
	lines   []byte
	err     error // of standard output, which no new stream will cure
}

func (o *taskOutput) Write(data []byte) (int, error) {
	o.size, o.sum = o.size+int64(len(data)), crc32.Update(o.sum, crc32.IEEETable, data)
	out := data
	if o.printer.prefixed.Load() {
		o.lines = o.lines[:0]
		for line := range bytes.Lines(data) {
			o.partial = append(o.partial, line...)
			if line[len(line)-1] == '\n' || len(o.partial) >= maxPrefixedLine {
				o.endLine()
			}
		}
		out = o.lines
	}
	o.emit(out)
	return len(data), o.err
}

func (o *taskOutput) endLine() {
	o.lines = append(append(append(o.lines, o.prefix...), bytes.TrimSuffix(o.partial, []byte{'\n'})...), '\n')
	o.partial = o.partial[:0]
}

func (o *taskOutput) emit(data []byte) {
	o.printer.app.printing.Lock()
	defer o.printer.app.printing.Unlock()
	_, o.err = o.printer.app.stdout.Write(data)
}

func (o *taskOutput) close() {
	if len(o.partial) > 0 {
		o.lines = o.lines[:0]
		o.endLine()
		o.emit(o.lines)
	}
}
