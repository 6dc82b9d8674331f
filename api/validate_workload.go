package api

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const maxWeight = 100

var portNameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// stopSignals leaves out those that only pause a process.
var stopSignals = []string{
	"SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGWINCH", "SIGABRT", "SIGALRM", "SIGPWR",
}

func (c *checker) workloadSpec(spec *WorkloadSpec, path *field.Path) {
	c.oneOf(path.Child("mode"), spec.Mode, ModeService, ModeBatch, ModePerNode)
	c.between(path.Child("replicas"), spec.ReplicaCount(), 0, MaxReplicas)
	c.process(spec, path)
	c.resources(&spec.Resources, path.Child("resources"))
	c.placement(spec, path.Child("placement"))
	c.restart(spec, path.Child("restart"))
	c.duration(path.Child("timeout"), spec.Timeout)
	c.probe(spec, path.Child("ready"))
	c.update(&spec.Update, path.Child("update"))
	c.oneOf(path.Child("stop", "signal"), spec.Stop.Signal, stopSignals...)
	c.duration(path.Child("stop", "delay"), spec.Stop.Delay)
	c.duration(path.Child("stop", "grace"), spec.Stop.Grace)
	if spec.Stateful() && (spec.Mode == ModeBatch || spec.Mode == ModePerNode || spec.Placement.Gang) {
		c.invalid(path.Child("update", "strategy"), string(spec.Update.Strategy), "needs a Service that is not a gang; write Rolling or Recreate")
	}
	c.duration(path.Child("replaceAfter"), spec.ReplaceAfter)
	names := map[string]bool{}
	for at, name := range c.list(path.Child("after"), spec.After, MaxEntries) {
		c.form(at, name, workloadName(name, false))
		c.distinct(at, names, name)
	}
	c.schedule(spec, path.Child("schedule"))
	c.line(path.Child("restartToken"), spec.RestartToken, MaxNameBytes)
}

func (c *checker) notAfterItself(name string, spec *WorkloadSpec, path *field.Path) {
	if i := slices.Index(spec.After, name); i >= 0 {
		c.invalid(path.Child("after").Index(i), name, "a workload cannot wait for itself")
	}
}

func (c *checker) resources(r *ResourceRequest, path *field.Path) {
	c.amounts(path, r.CPU, r.Memory, r.Capacity)
	if gpu := r.GPU; gpu != nil {
		at := path.Child("gpu")
		c.between(at.Child("count"), gpu.Units(), 1, MaxEntries)
		c.between(at.Child("share"), gpu.Fraction(), MinGPUShare, 1)
		c.bytes(at.Child("memory"), gpu.Memory)
		for at, model := range c.list(at.Child("models"), gpu.Models, MaxEntries) {
			c.name(at, model)
		}
	}
	variables, numbers := map[string]bool{}, map[string]bool{}
	for at, port := range c.list(path.Child("ports"), r.Ports, MaxEntries) {
		switch variable := portVariable(port); {
		case port.Name == "":
			c.required(at.Child("name"), "name the port, such as http: the task gets its number in PORT_HTTP")
		case !portNameForm.MatchString(port.Name):
			c.invalid(at.Child("name"), port.Name, "must be up to 63 letters, digits, '-', '_' and '.', such as http")
		case variables[variable]:
			c.invalid(at.Child("name"), port.Name, "duplicate name: another port also gives the variable %s", variable)
		default:
			variables[variable] = true
		}
		c.oneOf(at.Child("protocol"), port.Protocol, TCP, UDP)
		if port.Port != 0 {
			c.between(at.Child("port"), port.Port, 1, maxPort)
			c.distinctPort(at.Child("port"), numbers, port.Port, port.Transport())
		}
	}
	for at, request := range c.list(path.Child("capabilities"), r.Capabilities, MaxEntries) {
		c.capability(at, request.Name, request.Attributes)
		c.between(at.Child("count"), request.Units(), 1, MaxUnits)
		c.oneOf(at.Child("minProvenance"), request.MinProvenance, provenances...)
	}
}

func portVariable(port Port) string { return "PORT_" + EnvName(port.Name) }

func (c *checker) placement(spec *WorkloadSpec, path *field.Path) {
	p := &spec.Placement
	c.oneOf(path.Child("strategy"), p.Strategy, Spread, Pack)
	c.selector(path.Child("nodeSelector"), p.NodeSelector)
	if p.SpreadBy != "" {
		c.form(path.Child("spreadBy"), p.SpreadBy, content.IsLabelKey(p.SpreadBy))
	}
	c.between(path.Child("maxPerNode"), p.MaxPerNode, 0, MaxReplicas)
	c.oneOf(path.Child("minTrust"), p.MinTrust, trustTiers...)
	for at, label := range c.list(path.Child("labels"), p.Labels, MaxEntries) {
		c.name(at, label)
	}
	for at, label := range c.list(path.Child("excludes"), p.Excludes, MaxEntries) {
		c.name(at, label)
	}
	for at, preference := range c.list(path.Child("prefer"), p.Prefer, MaxEntries) {
		if strings.TrimSpace(preference.NodeSelector) == "" {
			c.required(at.Child("nodeSelector"), "say which nodes to prefer, such as rack=7")
		}
		c.selector(at.Child("nodeSelector"), preference.NodeSelector)
		if preference.Weight == 0 {
			c.required(at.Child("weight"), "write 1 to 100 to favour these nodes, or -1 to -100 to avoid them")
		}
		c.between(at.Child("weight"), preference.Weight, -maxWeight, maxWeight)
	}
	if performance := p.Performance; performance != nil {
		at := path.Child("performance")
		if name := performance.Capability; strings.HasPrefix(name, "perf.") {
			c.name(at.Child("capability"), name)
		} else {
			c.invalid(at.Child("capability"), name, `must start with "perf.", as in perf.encode.fps`)
		}
		c.figure(at.Child("min"), performance.Min)
	}
	if spec.Mode == ModePerNode && p.Gang {
		c.forbidden(path.Child("gang"), "a PerNode workload has no fixed set of replicas; use mode Service or Batch")
	}
	if spec.Mode == ModePerNode && p.Sticky {
		c.forbidden(path.Child("sticky"), "a PerNode task never leaves its node; remove sticky, or use mode Service")
	}
	if p.Gang && spec.ReplicaCount() > MaxGangReplicas {
		c.invalid(path.Child("gang"), true, "a gang has at most %d replicas", MaxGangReplicas)
	}
}

func (c *checker) selector(path *field.Path, selector string) {
	if selector == "" || !c.size(path, len(selector), MaxDataBytes) {
		return
	}
	if _, err := labels.Parse(selector); err != nil {
		c.invalid(path, selector, `must be a label selector, such as "zone in (a,b),disk=ssd": %.200s`, err)
	}
}

func (c *checker) restart(spec *WorkloadSpec, path *field.Path) {
	r := &spec.Restart
	c.oneOf(path.Child("policy"), r.Policy, RestartAlways, RestartOnFailure, RestartNever)
	if spec.Mode == ModeBatch && r.Policy == RestartAlways {
		c.invalid(path.Child("policy"), string(r.Policy), "a Batch workload would never complete; write OnFailure or Never")
	}
	if retries := valueOr(r.MaxRetries, 0); retries < 0 {
		c.invalid(path.Child("maxRetries"), retries, "must not be negative; leave it out for no limit")
	} else if retries > 0 && spec.Mode == ModeBatch && r.Policy == "" {
		c.required(path.Child("policy"), "a Batch workload retries only with policy OnFailure; write that, or remove maxRetries")
	}
	path = path.Child("backoff")
	hasFirst, hasMax := c.duration(path.Child("first"), r.Backoff.First), c.duration(path.Child("max"), r.Backoff.Max)
	if hasFirst && hasMax && r.Backoff.Max.Or(0) < r.Backoff.First.Or(0) {
		c.invalid(path.Child("max"), string(r.Backoff.Max), "must be at least backoff.first, %s", r.Backoff.First)
	}
}

func (c *checker) probe(spec *WorkloadSpec, path *field.Path) {
	probe := spec.Ready
	if probe == nil {
		return
	}
	kinds := 0
	if probe.HTTP != nil {
		kinds++
		c.probedPort(path.Child("http", "port"), probe.HTTP.Port, spec.Resources.Ports)
		c.requestPath(path.Child("http", "path"), probe.HTTP.Path)
	}
	if probe.TCP != nil {
		kinds++
		c.probedPort(path.Child("tcp", "port"), probe.TCP.Port, spec.Resources.Ports)
	}
	if len(probe.Command) > 0 {
		kinds++
		c.command(path.Child("command"), probe.Command)
	}
	if probe.Socket {
		kinds++
	}
	if kinds != 1 {
		c.forbidden(path, "must have exactly one of http, tcp, command and socket")
	}
	c.duration(path.Child("restartAfter"), probe.RestartAfter)
}

func (c *checker) probedPort(path *field.Path, name string, ports []Port) {
	i := slices.IndexFunc(ports, func(port Port) bool { return port.Name == name })
	switch {
	case len(ports) == 0:
		c.invalid(path, name, "must be the name of one of resources.ports, which is empty; add [{name: http}] there, and write http here")
	case i < 0:
		c.invalid(path, name, "must be the name of one of resources.ports, such as %.63s", ports[0].Name)
	case ports[i].Transport() == UDP:
		c.invalid(path, name, "is a udp port; probe a tcp port, or use a command")
	}
}

func (c *checker) update(update *Update, path *field.Path) {
	c.oneOf(path.Child("strategy"), update.Strategy, Rolling, Recreate, Handover, Cutover)
	c.between(path.Child("minAvailable"), valueOr(update.MinAvailable, 0), 0, MaxReplicas)
	c.between(path.Child("maxSurge"), valueOr(update.MaxSurge, 0), 0, MaxReplicas)
	c.duration(path.Child("minReady"), update.MinReady)
}

func (c *checker) schedule(spec *WorkloadSpec, path *field.Path) {
	schedule := spec.Schedule
	if schedule == nil {
		return
	}
	if spec.Mode != ModeBatch {
		c.forbidden(path, "only a Batch workload has a schedule; add mode: Batch")
	}
	c.oneOf(path.Child("overlap"), schedule.Overlap, OverlapDrop, OverlapQueue, OverlapReplace)
	if schedule.Cron == "" {
		c.required(path.Child("cron"), `write five fields, such as "30 2 * * *"`)
		return
	}
	if !c.size(path.Child("cron"), len(schedule.Cron), MaxTextBytes) || !c.size(path.Child("timeZone"), len(schedule.TimeZone), MaxNameBytes) {
		return
	}
	if _, err := schedule.Parse(); errors.Is(err, ErrTimeZone) {
		c.invalid(path.Child("timeZone"), schedule.TimeZone, "%v", err)
	} else if err != nil {
		c.invalid(path.Child("cron"), schedule.Cron, "%v", err)
	} else if every, ok := strings.CutPrefix(strings.Join(strings.Fields(schedule.Cron), " "), "@every "); ok && Duration(every).Or(0) <= 0 {
		c.invalid(path.Child("cron"), schedule.Cron, "the interval must be above zero") // the parser would take it for a second
	}
}
