package agent

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"berth.dev/berth/internal/agent/artifact"
	"berth.dev/berth/internal/agent/inventory"
	"berth.dev/berth/internal/keeper"
)

// refusal is a failure to prepare a task that another node, or a later try, might not meet. Any other is final.
type refusal struct {
	reason string
	error
}

func refuse(reason, format string, args ...any) error {
	return &refusal{reason, fmt.Errorf(format, args...)}
}

// preparation makes everything that one attempt needs.
type preparation struct {
	*agent
	*order
	layout    keeper.Layout
	attempt   uint32
	furnished bool

	user   *keeper.User
	socket net.Listener
}

func (p *preparation) run(ctx context.Context) (*keeper.Command, error) {
	if err := p.admit(); err != nil {
		return nil, err
	}
	if err := errors.Join(p.checkSecrets(), p.checkPorts(nil, false)); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(homeDir(p.layout, p.ID)); err != nil || !p.furnished {
		if err := p.furnish(ctx); err != nil {
			return nil, err
		}
	}
	if err := p.makeOtherFiles(); err != nil {
		return nil, &refusal{"FilesNotWritten", err}
	}
	command, err := p.command(p.order, p.layout, p.attempt, p.user, p.spec.Command)
	if err != nil {
		return nil, err
	}
	return command, p.programs.await(ctx, programPath(command))
}

// admit makes sure that this node understands the spec, and finds its user.
func (p *preparation) admit() (err error) {
	if p.unreadable != nil {
		return refuse("UnsupportedSpec", "this node's berth cannot read the spec, and may need an upgrade: %v", p.unreadable)
	}
	p.user, err = p.userOf(p.template)
	return err
}

// furnish makes the task's directory, with its artifact and its files.
func (p *preparation) furnish(ctx context.Context) error {
	var unpack func(*os.Root) error
	if p.spec.Artifact != nil { // unpacking can take minutes, so it takes no turn from the quick work
		download, err := p.artifacts.Get(ctx, p.spec.Artifact)
		if err != nil {
			return artifactFailure(err)
		}
		defer download.Close()
		unpack = func(root *os.Root) error { return download.Unpack(ctx, root) }
	} else {
		p.disk <- struct{}{}
		defer func() { <-p.disk }()
	}
	err := p.makeHome(unpack)
	if err != nil && !errors.Is(err, artifact.ErrInvalid) {
		return &refusal{"FilesNotWritten", err}
	}
	return err
}

func artifactFailure(err error) error {
	switch {
	case errors.Is(err, artifact.ErrInvalid):
		return err
	case errors.Is(err, artifact.ErrWrongHash):
		return &refusal{"ArtifactMismatch", err}
	}
	return &refusal{"ArtifactUnreachable", err}
}

func (p *preparation) checkSecrets() error {
	for _, name := range p.spec.SecretNames() {
		if _, ok := p.secrets[name]; !ok {
			return refuse("SecretMissing", "the Secret %q does not exist in the namespace %s", name, p.namespace)
		}
	}
	for variable, reference := range p.spec.SecretEnv {
		name, key, _ := strings.Cut(reference, "/")
		switch value, ok := p.secrets[name][key]; {
		case !ok:
			return refuse("SecretMissing", "the Secret %q has no key %q, which secretEnv.%s needs", name, key, variable)
		case slices.Contains(value, 0):
			return refuse("SecretUnusable", "secretEnv.%s: %s has a zero byte, which no variable can hold; list it under secrets instead", variable, reference)
		}
	}
	return nil
}

// checkPorts looks for outside use of all but the ports in own. The leader keeps berth's own tasks apart.
// A rehearsal passes a picked port that is taken, since the task can be given another.
func (p *preparation) checkPorts(own map[hostPort]bool, rehearsal bool) error {
	host := "" // every address, unless this node is one of several on loopback
	if address, err := netip.ParseAddr(p.link.Address()); err == nil && address.IsLoopback() {
		host = address.String()
	}
	for _, wanted := range p.spec.Resources.Ports {
		port := inventory.Port{Host: host, Protocol: wanted.Transport(), Number: p.binding().Ports[wanted.Name]}
		if own[hostPort{port.Protocol, port.Number}] || !port.Taken() {
			continue
		}
		if wanted.Port == 0 {
			p.reserveFrom(port)
		}
		if wanted.Port != 0 || !rehearsal {
			return refuse("PortInUse", "port %d/%s is in use by something outside berth", port.Number, port.Protocol)
		}
	}
	return nil
}

// reserveFrom keeps the leader from picking a taken port again. It would try the next ones, so those up to a free one go too.
func (a *agent) reserveFrom(port inventory.Port) {
	_, own := a.holdings()
	taken := []inventory.Port{port}
	for port.Number++; port.Number <= math.MaxUint16; port.Number++ {
		if own[hostPort{port.Protocol, port.Number}] {
			continue
		} else if !port.Taken() {
			break
		}
		taken = append(taken, port)
	}
	a.machine.Reserve(taken)
}
