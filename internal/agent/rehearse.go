package agent

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/transport"
)

// parallelRehearsals is how many of a Commit's workloads are checked, and their artifacts fetched, at once.
const parallelRehearsals = 4

type hostPort struct {
	protocol api.Protocol
	number   int32
}

// Prepare checks that the node could start its part of a Commit. All that it leaves is artifacts in the cache.
func (a *agent) Prepare(ctx context.Context, request *transport.Prepare) error {
	checks := make([][]transport.Check, len(request.Templates))
	for _, check := range request.Checks {
		checks[check.Template] = append(checks[check.Template], check)
	}
	layout, own := a.holdings()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRehearsals)
	for i := range checks {
		if len(checks[i]) == 0 || ctx.Err() != nil {
			continue
		}
		group.Go(func() error {
			// Real tasks count up from 1. Like them, this one has a directory that the next agent would clear up.
			o := &order{transport.Assignment{ID: math.MaxUint64 - a.rehearsals.Add(1)}, parseTemplate(&request.Templates[i])}
			p := &preparation{agent: a, order: o, layout: layout, attempt: 1}
			if err := p.rehearse(ctx, checks[i], own); err != nil {
				return fmt.Errorf("%s: %w", o.workload, err)
			}
			return nil
		})
	}
	skipped := ctx.Err()
	if err := group.Wait(); err != nil {
		return err
	}
	return skipped
}

// holdings is where the node's files are, and the ports of its tasks.
func (a *agent) holdings() (keeper.Layout, map[hostPort]bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ports := map[hostPort]bool{}
	for _, t := range a.tasks {
		if t.order != nil && !t.life.State.Finished {
			for _, port := range t.order.spec.Resources.Ports {
				ports[hostPort{port.Transport(), t.order.binding().Ports[port.Name]}] = true
			}
		}
	}
	return a.layout, ports
}

// rehearse is run, for the tasks of one workload, without their Secrets and without a start.
func (p *preparation) rehearse(ctx context.Context, checks []transport.Check, own map[hostPort]bool) error {
	if err := p.admit(); err != nil {
		return err
	}
	if p.spec.Artifact != nil || len(p.spec.Files) > 0 {
		defer keeper.RemoveTree(homeDir(p.layout, p.ID)) //nolint:errcheck // the next agent tries again
		if err := p.furnish(ctx); err != nil {
			return err
		}
	}
	for _, check := range checks {
		p.Index, p.Binding = check.Index, check.Binding
		if err := errors.Join(p.checkPorts(own, true), p.checkProgram()); err != nil {
			return err
		}
	}
	return nil
}

// checkProgram finds what would make exec fail.
func (p *preparation) checkProgram() error {
	command, err := p.command(p.order, p.layout, p.attempt, p.user, p.spec.Command)
	if errors.Is(err, errNotInPath) && p.programNeedsSecrets() {
		return nil
	} else if err != nil {
		return err
	}
	if p.programNeedsSecrets() {
		return nil
	}
	path := programPath(command)
	if err = mayExecute(p.user, path); err == nil {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			err = unix.EISDIR
		}
	}
	if err != nil {
		return errors.New(p.cannotRun(err.Error()))
	}
	return nil
}

// programNeedsSecrets reports whether it takes a Secret to say which file the program is.
func (p *preparation) programNeedsSecrets() bool {
	program := p.spec.Command[0]
	for name := range p.spec.SecretEnv {
		if strings.Contains(program, "$("+name+")") || name == "PATH" && !strings.Contains(program, "/") {
			return true
		}
	}
	return false
}
