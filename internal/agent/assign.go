package agent

import (
	"encoding/json/v2"
	"math"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// secrets has the data of Secrets, by name and key.
type secrets map[string]map[string][]byte

// template is one generation of a workload, shared by its tasks. It never changes.
type template struct {
	namespace, workload string
	spec                api.WorkloadSpec
	secrets             secrets
	// remnant is what each task's note keeps of the spec, in JSON.
	remnant []byte
	// unreadable is set for a spec that this agent does not wholly understand, and so must not start.
	unreadable error
}

func parseTemplate(from *transport.Template) *template {
	t := &template{namespace: from.Namespace, workload: from.Workload, secrets: from.Secrets}
	if t.unreadable = json.Unmarshal(from.Spec, &t.spec, json.RejectUnknownMembers(true)); t.unreadable != nil {
		t.spec = api.WorkloadSpec{}
		_ = json.Unmarshal(from.Spec, &t.spec) // the part that it knows serves a task that already runs
	}
	t.remnant, _ = json.Marshal(t.spec.Remnant(), json.Deterministic(true)) // it was decoded from JSON
	return t
}

// Assign takes a change to the set of tasks that the node should hold.
func (a *agent) Assign(message *transport.Assignments) {
	templates := make([]*template, len(message.Templates))
	for i := range message.Templates {
		templates[i] = parseTemplate(&message.Templates[i])
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	now := uptime.Now()
	assigned := map[uint64]bool{}
	var changed []*task
	for _, assignment := range message.Tasks {
		assigned[assignment.ID] = true
		if assignment.Template < 0 || int(assignment.Template) >= len(templates) {
			a.log.Error("the leader sent a task without its spec", "task", assignment.ID)
			continue
		}
		changed = append(changed, a.assign(assignment, templates[assignment.Template], message.Full, now))
	}
	for _, id := range message.Removed {
		if t := a.tasks[id]; t != nil {
			changed = append(changed, a.abandon(t, now))
		}
	}
	if message.Full {
		for id, t := range a.tasks {
			if !assigned[id] {
				changed = append(changed, a.abandon(t, now))
			}
		}
	}
	for _, t := range changed {
		a.drive(t)
	}
}

// assign lets a full set lower the generation, which a restored state may have from before.
func (a *agent) assign(assignment transport.Assignment, template *template, full bool, now uptime.Instant) *task {
	t, held := a.tasks[assignment.ID]
	if !held {
		t = a.newTask(assignment.ID)
	} else if t.order == nil {
		t.life.resume(now) // nobody has probed it since the last agent went
	}
	if t.order != nil && !full && assignment.Generation < t.order.Generation {
		return t
	}
	t.order, t.abandoned, t.reported = &order{assignment, template}, false, api.TaskState{}
	t.intake.follow(assignment.Intake, assignment.Generation)
	close(t.reordered)
	t.reordered = make(chan struct{})
	t.life.Rules = rulesOf(&template.spec)
	t.account = transport.Running{
		ID: t.id, Namespace: template.namespace, Workload: template.workload, Index: assignment.Index, Binding: assignment.Binding, Spec: template.remnant,
	}
	t.endIfForgotten(&assignment, held, now)
	t.life.countFrom(assignment.PriorAttempts, assignment.Attempt, now)
	if assignment.Stop != "" {
		delay, grace := t.life.Rules.StopDelay, t.life.Rules.Grace
		if seconds := assignment.GraceSeconds; seconds != nil {
			grace = time.Duration(min(max(*seconds, 0), math.MaxInt32)) * time.Second
		}
		if assignment.Stop == api.StopRevoked || assignment.GraceSeconds != nil && grace == 0 {
			delay = 0
		}
		t.life.stop(assignment.Stop, delay, grace, now)
	}
	return t
}

// abandon ends a task that the leader no longer counts. It is in no one's endpoints, so there is no delay.
func (a *agent) abandon(t *task, now uptime.Instant) *task {
	t.abandoned = true
	grace := t.life.Rules.Grace
	if t.life.Rules.Exclusive {
		grace = 0 // its index may be about to start elsewhere
	}
	t.life.stop(api.StopNodeLost, 0, grace, now)
	if t.life.Launched {
		a.leaving[t.id] = t
	}
	return t
}
