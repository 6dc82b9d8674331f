package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
)

const (
	steadyProbeInterval = time.Second
	probeTimeout        = 5 * time.Second
	// A ready task stays so until it fails this many probes in a row.
	probeFailures = 3
)

// probeInterval adds about a tenth to the time that a task takes to become ready, and eases off when probes are slow.
func probeInterval(sinceStart, lastTook time.Duration, passing bool) time.Duration {
	if passing {
		return steadyProbeInterval
	}
	return min(max(sinceStart/10, 2*lastTook, 5*time.Millisecond), steadyProbeInterval)
}

var probeClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// setProbing runs the task's probe exactly while its verdict matters.
func (a *agent) setProbing(t *task) {
	l := &t.life
	if !l.running() || l.Stop != "" || l.Verdict != "" || t.order == nil || !l.Rules.Probed || l.Rules.SocketProbe {
		t.stopProbing()
		return
	}
	if t.cancelProbe != nil {
		return
	}
	ctx, cancel := context.WithCancel(a.ctx)
	t.cancelProbe = cancel
	o, layout, attempt, user, passing := t.order, a.layout, l.Attempts, t.user, l.Passing
	a.workers.Go(func() {
		a.probe(ctx, t, passing, func(ctx context.Context) error {
			if len(o.spec.Ready.Command) == 0 {
				return probeNetwork(ctx, o.spec.Ready, a.probeHost(), o.binding().Ports)
			}
			command, err := a.command(o, layout, attempt, user, o.spec.Ready.Command)
			if err != nil {
				return err
			}
			return a.probeCommand(ctx, o.ID, command)
		})
	})
}

func (t *task) stopProbing() {
	if t.cancelProbe != nil {
		t.cancelProbe()
		t.cancelProbe = nil
	}
}

func (a *agent) probe(ctx context.Context, t *task, passing bool, check func(context.Context) error) {
	began := time.Now()
	for failures := 0; ; {
		asked := time.Now()
		limited, cancel := context.WithTimeout(ctx, probeTimeout)
		err := check(limited)
		cancel()
		if failures++; err == nil {
			failures = 0
		}
		was := passing
		passing = err == nil || passing && failures < probeFailures
		if !passing || !was {
			a.mu.Lock()
			if ctx.Err() == nil { // the lock orders this with the end of the attempt
				t.life.probed(err, uptime.Now())
				a.drive(t)
			}
			a.mu.Unlock()
		}
		if !sleep(ctx, probeInterval(time.Since(began), time.Since(asked), passing)) {
			return
		}
	}
}

// probeHost is the address that clients use, unless that is not one of this machine's own, as behind NAT.
func (a *agent) probeHost() string {
	a.findProbeHost.Do(func() {
		a.localAddress = "127.0.0.1"
		if conn, err := net.ListenPacket("udp", net.JoinHostPort(a.link.Address(), "0")); err == nil {
			conn.Close()
			a.localAddress = a.link.Address()
		}
	})
	return a.localAddress
}

func probeNetwork(ctx context.Context, probe *api.Probe, host string, ports map[string]int32) error {
	address := func(port string) string { return net.JoinHostPort(host, strconv.Itoa(int(ports[port]))) }
	if probe.TCP != nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address(probe.TCP.Port))
		if err == nil {
			conn.Close()
		}
		return err
	}
	if probe.HTTP == nil {
		return errors.New("this node's berth does not know the kind of probe")
	}
	path := cmp.Or(probe.HTTP.Path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address(probe.HTTP.Port)+path, nil)
	if err != nil {
		return err
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return err
	}
	response.Body.Close()
	if response.StatusCode < 200 || response.StatusCode > 399 {
		return fmt.Errorf("GET %s answered %d", path, response.StatusCode)
	}
	return nil
}

// probeCommand runs a command under the keeper, as the task's own process is run.
func (a *agent) probeCommand(ctx context.Context, task uint64, command *keeper.Command) error {
	if a.programs.await(ctx, programPath(command)) != nil {
		return fmt.Errorf("the probe's program could not be read within %v", probeTimeout)
	}
	result := make(chan *keeper.Exit, 1)
	a.mu.Lock()
	a.lastProbe++
	client, key := a.keeper, keeper.Key{Task: task, Probe: a.lastProbe}
	a.probes[key] = result
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.probes, key)
	}()
	if client == nil {
		return errors.New("there is no keeper")
	}
	client.Send(keeper.Request{Key: key, Start: command})
	select {
	case <-ctx.Done():
		client.Send(keeper.Request{Key: key, Stop: new(time.Duration(0))})
		return fmt.Errorf("the probe's command ran for over %v", probeTimeout)
	case exit := <-result:
		if exit.StartError != "" {
			return errors.New("cannot run the probe's command: " + exit.StartError)
		} else if exit.Code != 0 {
			return fmt.Errorf("the probe's command exited with code %d", exit.Code)
		}
		return nil
	}
}
