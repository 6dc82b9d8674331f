package fsm

import (
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

const (
	// KeptCommits is how many finished Commits a namespace keeps.
	KeptCommits = 256
	// maxPlanned bounds the Commits that wait their turn in one namespace.
	maxPlanned = 64
	// maxAwaiting bounds the Commits that wait for one workload to be ready.
	maxAwaiting = 16
)

// Decision is the leader's answer to the Commit that holds a catalog: append it, or with a Reason, abort it.
type Decision struct {
	Namespace string `msgpack:"namespace"`
	Commit    string `msgpack:"commit"`
	Reason    string `msgpack:"reason"`
	Message   string `msgpack:"message"`
}

func (d *draft) admitCommit(base Base) (stored, error) {
	c := &Commit{Base: base, User: d.command.User}
	targets, err := d.targets(c)
	if err != nil {
		return nil, err
	}
	cat := d.catalog(base.Meta.Namespace)
	if len(cat.Planned) >= maxPlanned {
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("%d commits already wait in this namespace", maxPlanned), 1)
	}
	cat.Planned = append(slices.Clip(cat.Planned), base.Meta.Name)
	cat.Finished = without(cat.Finished, base.Meta.Name) // a deleted Commit had this name
	d.setCatalog(cat)
	c.noteChanges(targets)
	d.advance(c, api.CommitPlanned)
	return c, nil
}

func (c *Commit) noteChanges(targets []Target) (edits []authority.Edit) {
	c.Changes = nil
	for _, t := range targets {
		if t.Changed() {
			edit := t.edit()
			edits = append(edits, edit)
			c.Changes = append(c.Changes, authority.Change{Workload: edit.Workload, Action: edit.Action()})
		}
	}
	return edits
}

func (d *draft) decide(decision Decision) {
	c := d.NextCommit(decision.Namespace)
	if c == nil || c.Meta.Name != decision.Commit {
		return
	}
	if decision.Reason != "" {
		d.abortCommit(c, decision.Reason, decision.Message)
	} else if targets, err := d.targets(c); err != nil {
		d.abortCommit(c, api.AbortRefused, err.Error())
	} else {
		d.appendCommit(c.copyWith(c.Base), targets)
	}
}

// appendCommit is the one irreversible step: it swaps every spec and adds the link.
func (d *draft) appendCommit(c *Commit, targets []Target) {
	namespace := c.Meta.Namespace
	for _, t := range targets {
		if t.Template == nil {
			d.removeWorkload(t.Old)
			continue
		}
		var w *Workload
		if t.Changed() {
			w = d.changeSpec(t.base, t.Template)
		} else {
			w = d.editWorkload(t.base.key)
			w.Base = t.base
		}
		if w.Spec().Mode != api.ModeBatch {
			if len(w.Commits) >= maxAwaiting {
				d.supersede(w)
			}
			w.Commits = append(slices.Clip(w.Commits), c.Meta.Name)
			c.Awaited++
		}
	}
	if edits := c.noteChanges(targets); len(edits) > 0 {
		d.appendLink(namespace, edits, c.User, c.Meta.Name)
	}
	c.Version = d.catalog(namespace).Head.Version
	if c.Awaited == 0 {
		d.advance(c, api.CommitCommitted, api.CommitActivating, api.CommitActive)
	} else {
		d.advance(c, api.CommitCommitted, api.CommitActivating)
	}
}

func (d *draft) abortCommit(c *Commit, reason, message string) {
	c = c.copyWith(c.Base)
	c.Reason, c.Message = reason, message
	d.advance(c, api.CommitAborted)
}

// noteReady tells a Commit that one more of its workloads is ready.
func (d *draft) noteReady(key string) {
	c := Lookup[*Commit](&d.View, key)
	if c == nil || c.Phase() != api.CommitActivating {
		return
	}
	c = c.copyWith(c.Base)
	if c.Awaited--; c.Awaited == 0 {
		d.advance(c, api.CommitActive)
	} else {
		d.objects(api.KindCommit).set(key, c) // nothing that a reader sees has changed
	}
}

// supersede ends the Commits that wait for a workload that is changing again.
func (d *draft) supersede(w *Workload) {
	namespace, names := w.Meta.Namespace, w.Commits
	w.Commits = nil
	for _, name := range names {
		c := Lookup[*Commit](&d.View, api.Key(namespace, name))
		if c == nil || c.Phase() != api.CommitActivating {
			continue
		}
		c = c.copyWith(c.Base)
		c.Message = fmt.Sprintf("workload %s was changed again before it was ready", w.Meta.Name)
		d.advance(c, api.CommitSuperseded)
		for _, entry := range c.Spec().Workloads {
			if other := d.editWorkload(api.Key(namespace, entry.Name)); other != nil {
				other.Commits = without(other.Commits, name)
			}
		}
	}
}

// advance saves a copy of a Commit in its next phases, and keeps up its namespace's lists.
func (d *draft) advance(c *Commit, phases ...api.CommitPhase) {
	for _, phase := range phases {
		var entered bool
		if c.Timeline, entered = c.Timeline.Enter(phase, d.command.Time); !entered {
			return
		}
	}
	d.save(c)
	if c.Phase() == api.CommitPlanned {
		return
	}
	cat := d.catalog(c.Meta.Namespace)
	cat.Planned = without(cat.Planned, c.Meta.Name)
	if c.Phase().Finished() {
		cat.Finished = append(slices.Clip(cat.Finished), c.Meta.Name)
	}
	if len(cat.Finished) > KeptCommits {
		if oldest := Lookup[*Commit](&d.View, api.Key(cat.Namespace, cat.Finished[0])); oldest != nil {
			d.erase(oldest)
		}
		cat.Finished = cat.Finished[1:]
	}
	d.setCatalog(cat)
}

// without returns names less one, and leaves the original as it was.
func without(names []string, name string) []string {
	if i := slices.Index(names, name); i >= 0 {
		return slices.Concat(names[:i], names[i+1:])
	}
	return names
}
