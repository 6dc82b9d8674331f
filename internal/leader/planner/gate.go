package planner

import (
	"cmp"
	"fmt"
	"slices"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// prerequisite is an object that a workload waits for.
type prerequisite struct {
	kind api.Kind
	key  string
}

// gate is what keeps a workload's tasks from starting, if anything does.
type gate struct {
	on      prerequisite
	message string
}

// satisfies reports whether work that comes after w may start.
func satisfies(w *fsm.Workload) bool {
	return w != nil && w.Ready() && (w.Desired() > 0 || w.Spec().Mode == api.ModeBatch)
}

func (p *Planner) gateOf(w *fsm.Workload) gate {
	if t := p.turns[w.Meta.Namespace]; t != nil && t.frozen[w.Key()] {
		return gate{prerequisite{api.KindCommit, w.Meta.Namespace}, "commit " + t.name + " is about to change it"}
	}
	return cmp.Or(p.secretGate(w, nil), p.orderGate(w))
}

// secretGate takes the new Secrets to exist, with every key.
func (p *Planner) secretGate(w *fsm.Workload, newSecrets []string) gate {
	namespace, size := w.Meta.Namespace, 0
	for _, name := range w.Spec().SecretNames() {
		if slices.Contains(newSecrets, name) {
			continue
		}
		on := prerequisite{api.KindSecret, api.Key(namespace, name)}
		secret := fsm.Lookup[*fsm.Secret](p.view, on.key)
		if secret == nil {
			return gate{on, fmt.Sprintf("it needs secret %s, which does not exist", name)}
		}
		if size += len(secret.Body); size > api.MaxWorkloadSecretBytes {
			return gate{on, fmt.Sprintf("with %s, its secrets come to over %s", name, api.Bytes(api.MaxWorkloadSecretBytes))}
		}
		if missing := p.missingKey(w.Spec(), secret); missing != "" {
			return gate{on, missing}
		}
	}
	return gate{}
}

func (p *Planner) orderGate(w *fsm.Workload) gate {
	for _, name := range w.Spec().After {
		on := prerequisite{api.KindWorkload, api.Key(w.Meta.Namespace, name)}
		switch first := p.view.Workload(on.key); {
		case satisfies(first):
		case first == nil:
			return gate{on, absentPrerequisite(name)}
		case first.Counts.Failed > 0:
			return gate{on, fmt.Sprintf("it starts after %s, which has failed", name)}
		case first.Spec().Mode == api.ModeBatch:
			return gate{on, fmt.Sprintf("it starts after %s, which has not succeeded yet", name)}
		default:
			return gate{on, fmt.Sprintf("it starts after %s, which is not ready", name)}
		}
	}
	return gate{}
}

func absentPrerequisite(name string) string {
	return "it starts after " + name + ", which does not exist"
}

// mayStart reports whether a task may start, in place of one that leaves for this reason or of none.
// `after` orders releases: it does not hold up a task that only changes node.
func (d *decision) mayStart(reason api.StopReason) bool {
	moves := reason == api.StopDrained || reason == api.StopNodeLost || reason == api.StopMisplaced
	if d.gate.message == "" || moves && d.gate.on.kind == api.KindWorkload {
		return true
	}
	d.needs = []prerequisite{d.gate.on}
	d.wait("Prerequisite", d.gate.message)
	return false
}

func (p *Planner) noteDependencies(d *decision) {
	for _, on := range d.needs {
		if p.dependents[on] == nil {
			p.dependents[on] = map[string]struct{}{}
		}
		p.dependents[on][d.key] = struct{}{}
	}
}

func (p *Planner) forgetDependencies(d *decision) {
	for _, on := range d.needs {
		if delete(p.dependents[on], d.key); len(p.dependents[on]) == 0 {
			delete(p.dependents, on)
		}
	}
}
