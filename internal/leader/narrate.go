package leader

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// taskEventsPerBatch bounds the events about one workload's tasks in one batch, so that a large one does not flood the ring.
const taskEventsPerBatch = 8

// happening is an Event without its subject. The zero value means nothing to tell.
type happening struct{ kind, reason, message string }

func normal(reason, message string) happening {
	return happening{corev1.EventTypeNormal, reason, message}
}
func warning(reason, message string) happening {
	return happening{corev1.EventTypeWarning, reason, message}
}

// narrate turns changes to the state into Events.
func (l *Leader) narrate(ctx context.Context) error {
	return l.follow(ctx, func(batch fsm.Batch) {
		now, told := time.Now(), map[string]int{}
		tell := func(kind api.Kind, namespace, name string, uid types.UID, h happening) {
			if h.reason != "" {
				about := corev1.ObjectReference{APIVersion: api.GroupVersion, Kind: string(kind), Namespace: namespace, Name: name, UID: uid}
				l.events.Record(now, about, h.kind, h.reason, h.message)
			}
		}
		for _, change := range batch.Changes {
			switch r := change.New.(type) {
			case *fsm.Task:
				old, _ := change.Old.(*fsm.Task)
				if t := r.Template; told[t.Key] < taskEventsPerBatch {
					if h := taskHappening(old, r); h.reason != "" {
						told[t.Key]++
						tell(api.KindWorkload, t.Namespace, t.Workload, t.UID, h)
					}
				}
			case *fsm.Workload:
				old, _ := change.Old.(*fsm.Workload)
				tell(api.KindWorkload, r.Meta.Namespace, r.Meta.Name, r.Meta.UID, workloadHappening(old, r))
			case *fsm.Node:
				old, _ := change.Old.(*fsm.Node)
				for _, h := range nodeHappenings(old, r) {
					tell(api.KindNode, "", r.Meta.Name, r.Meta.UID, h)
					if h.kind == corev1.EventTypeWarning {
						l.config.Logger.Warn(h.message, "node", r.Meta.Name)
					}
				}
			}
		}
	}, func(*fsm.View) {})
}

func taskHappening(old, t *fsm.Task) happening {
	name, state := func() string { return "task " + t.Name() + " on " + t.Node }, &t.State
	switch {
	case old == nil:
		return normal("Placed", "placed "+name())
	case old.Stop == "" && t.Stop != "":
		return normal("Stopping", fmt.Sprintf("stopping %s: %s", name(), t.Stop))
	case state.Refused() && old.Live():
		return warning("Refused", name()+" was refused: "+state.Outcome.Error)
	case state.Phase == old.State.Phase && state.Attempt == old.State.Attempt, t.Stop != "":
	case state.Phase == api.PhaseSucceeded:
		return normal("Succeeded", name()+" succeeded")
	case state.Outcome != nil:
		return warning("Failed", fmt.Sprintf("%s: %s (%s)", name(), state.Outcome.Error, state.Phase))
	}
	return happening{}
}

func workloadHappening(old, w *fsm.Workload) happening {
	switch {
	case old == nil:
	case old.Template != w.Template:
		return normal("Updated", fmt.Sprintf("the spec is now at generation %d", w.Meta.Generation))
	case old.Run.Due != w.Run.Due && w.Run.Due != 0:
		return normal("Scheduled", "began the run due at "+time.Unix(0, w.Run.Due).UTC().Format(time.RFC3339))
	case old.Run.Checked != w.Run.Checked && w.Run.Queued == 0:
		return warning("Dropped", "dropped a scheduled run, as the last one has not ended")
	case w.Verdict != nil && w.Verdict.Waiting != "" && (old.Verdict == nil || old.Verdict.WaitingReason != w.Verdict.WaitingReason):
		return warning(w.Verdict.WaitingReason, w.Verdict.Waiting)
	}
	return happening{}
}

func nodeHappenings(old, n *fsm.Node) (all []happening) {
	if old == nil {
		return []happening{normal("Enrolled", "enrolled as "+string(n.Spec.Trust))}
	}
	note := func(happened bool, h happening) {
		if happened {
			all = append(all, h)
		}
	}
	became := func(liveness api.Liveness) bool { return n.Liveness == liveness && old.Liveness != liveness }
	note(became(api.Alive), normal("Alive", "the node renews its lease"))
	note(became(api.Suspect), normal("Suspect", "the node gets no new work until its lease is in order"))
	note(became(api.Dead), warning("Dead", "the node is dead"))
	note(old.Spec.Trust != n.Spec.Trust, normal("Trust", "the node is now "+string(n.Spec.Trust)))
	note(n.Spec.Unschedulable && !old.Spec.Unschedulable, normal("Cordoned", "the node gets no new work"))
	note(!n.Spec.Unschedulable && old.Spec.Unschedulable, normal("Uncordoned", "the node takes work again"))
	note(n.Draining() && !old.Draining(), normal("Draining", "moving the node's work away"))
	if old.Draining() && n.Drain != nil {
		note(n.Drain.Phase == api.Drained, normal("Drained", "the node is empty"))
		note(n.Drain.Phase == api.DrainExpired, warning("DrainExpired", "the drain met its deadline: "+strings.Join(n.Drain.Blocked, "; ")))
	}
	if before, after := len(old.Facts.Inventory.GPUs), len(n.Facts.Inventory.GPUs); after < before {
		all = append(all, warning("GPULost", fmt.Sprintf("the node has %d GPUs, down from %d", after, before)))
	}
	return all
}
