package placement

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"berth.dev/berth/api"
)

// Simulation is where the indexes that have no task would go.
type Simulation struct {
	Placements []Placement `json:"placements"`
	Unplaced   []Unplaced  `json:"unplaced"`
}

// Placement is one index that found a node.
type Placement struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Index     int32  `json:"index"`
	Node      string `json:"node"`
	api.Binding
}

// Unplaced is one index that fits nowhere.
type Unplaced struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Index     int32  `json:"index"`
	// Node is set for a sticky or PerNode index, which can run only there.
	Node string `json:"node,omitempty"`
	// Reasons counts the nodes that fail each constraint.
	Reasons     map[string]int `json:"reasons"`
	NearestMiss string         `json:"nearestMiss,omitempty"`
	Note        string         `json:"note,omitempty"`
}

// Simulate reads valid Nodes, Tasks, Revocations and Workloads, no two of a kind with one name, and
// ignores other kinds. Live Tasks hold their room. The indexes that have none are placed one
// Workload after another, in the order given. A Node that gives no trust or liveness is paired and alive.
func Simulate(objects []api.Object, now time.Time) *Simulation {
	s := &simulator{engine: NewEngine(), now: now, workloads: map[workloadID]*simulated{}, refusals: map[string]Unplaced{}}
	s.Placements, s.Unplaced = []Placement{}, []Unplaced{}
	var (
		workloads   []*simulated
		tasks       []*api.Task
		revocations []api.RevocationSpec
	)
	for _, object := range objects {
		switch o := object.(type) {
		case *api.Node:
			n := *o
			n.Spec.Trust, n.Status.Liveness = cmp.Or(n.Spec.Trust, api.TrustPaired), cmp.Or(n.Status.Liveness, api.Alive)
			s.engine.SetNode(&n)
			s.nodes = append(s.nodes, &n)
		case *api.Workload:
			w := &simulated{Workload: o, request: NewRequest(o.Namespace, o.Name, &o.Spec)}
			workloads, s.workloads[w.request.workload] = append(workloads, w), w
		case *api.Task:
			tasks = append(tasks, o)
		case *api.Revocation:
			revocations = append(revocations, o.Spec)
		}
	}
	s.engine.SetRevocations(revocations)
	s.claim(tasks)
	slices.SortFunc(s.nodes, func(a, b *api.Node) int { return cmp.Compare(a.Name, b.Name) })
	for _, w := range workloads {
		if w.DeletionTimestamp == nil {
			s.place(w)
		}
	}
	return &s.Simulation
}

type simulator struct {
	Simulation
	engine    *Engine
	now       time.Time
	nodes     []*api.Node
	workloads map[workloadID]*simulated
	// refusals has, by shape, those found since the last placement.
	refusals map[string]Unplaced
}

type simulated struct {
	*api.Workload
	request *Request
	tasks   []*api.Task // the oldest first
}

// claim adds the live tasks. A node's free memory reflects those that have started.
func (s *simulator) claim(tasks []*api.Task) {
	slices.SortStableFunc(tasks, func(a, b *api.Task) int { return cmp.Compare(a.Spec.FencingToken, b.Spec.FencingToken) })
	pending, earlier := map[string]int64{}, map[generation]*Request{}
	for _, t := range tasks {
		w := s.workloads[workloadID{t.Namespace, t.Spec.Workload}]
		if w != nil && w.UID != "" && len(t.OwnerReferences) > 0 && t.OwnerReferences[0].UID != w.UID {
			w = nil // the task is left from an earlier workload of this name
		}
		if w != nil {
			w.tasks = append(w.tasks, t)
		}
		if !live(t) {
			continue
		}
		c := Claim{t.Spec.Node, w.requestOf(t, earlier).holding(t), t.Spec.Index, &t.Spec.Binding}
		s.engine.Add(c)
		if t.Status.Attempt == 0 {
			pending[c.Node] = min(maxAmount, pending[c.Node]+c.Request.amounts[memory])
		}
	}
	for _, n := range s.nodes {
		vitals := vitalsOf(&n.Status)
		vitals.PendingMemory = pending[n.Name]
		s.engine.SetVitals(n.Name, vitals)
	}
}

func live(t *api.Task) bool {
	return t.Status.FinishedAt == nil && t.Status.Phase != api.PhaseCanceled && t.Status.Phase != api.PhaseExhausted
}

// generation is one spec of a workload.
type generation struct {
	workload *simulated
	number   int64
}

// requestOf is the workload's request, unless the task says that it was started with another. W is nil if it is not known.
func (w *simulated) requestOf(t *api.Task, earlier map[generation]*Request) *Request {
	if w == nil {
		return NewRequest("", "", &api.WorkloadSpec{Resources: t.Spec.Resources})
	}
	key := generation{w, t.Spec.WorkloadGeneration}
	if key.number == w.Generation || reflect.ValueOf(t.Spec.Resources).IsZero() {
		return w.request
	}
	if earlier[key] == nil {
		spec := w.Spec
		spec.Resources = t.Spec.Resources
		earlier[key] = NewRequest(w.Namespace, w.Name, &spec)
	}
	return earlier[key]
}

// holding is r, with any port that the task holds from an earlier spec. Its protocol is not known, so both are held.
func (r *Request) holding(t *api.Task) *Request {
	held := r
	for name := range t.Spec.Ports {
		if !slices.ContainsFunc(r.ports, func(p portRequest) bool { return p.name == name }) {
			held = new(*held)
			held.ports = append(slices.Clip(held.ports), portRequest{name, port{}}, portRequest{name, port{udp: true}})
		}
	}
	return held
}

// settles reports whether a finished task ended in a way that leaves its index done, well or badly.
func (w *simulated) settles(t *api.Task) bool {
	if t.Status.Phase == api.PhaseCanceled || t.Status.Phase == api.PhasePending {
		return false
	}
	return t.Spec.Stop == "" || t.Status.Phase == api.PhaseSucceeded && w.request.batch && !w.request.rules.Gang
}

// covering is the tasks that leave their indexes nothing to place.
func (w *simulated) covering() (tasks []*api.Task) {
	// An edit may have started the work afresh. The status counts the tasks that still settle an index: the newest.
	settled := w.Status.Succeeded + w.Status.Failed
	for _, t := range slices.Backward(w.tasks) {
		edited := 0 < t.Spec.WorkloadGeneration && t.Spec.WorkloadGeneration < w.Generation
		if live(t) {
			tasks = append(tasks, t)
		} else if w.settles(t) && (!edited || settled > 0) {
			tasks, settled = append(tasks, t), settled-1
		}
	}
	return tasks
}

func (s *simulator) slots(w *simulated) (slots []Slot) {
	indexes, nodes, previous := map[int32]bool{}, map[string]bool{}, map[int32]string{}
	for _, t := range w.tasks {
		previous[t.Spec.Index] = t.Spec.Node
	}
	for _, t := range w.covering() {
		indexes[t.Spec.Index], nodes[t.Spec.Node] = true, true
	}
	if w.Spec.Mode == api.ModePerNode {
		var index int32
		for _, n := range s.nodes {
			if !nodes[n.Name] && s.engine.Suits(w.request, n.Name) {
				for indexes[index] {
					index++
				}
				slots, indexes[index] = append(slots, Slot{Index: index, Node: n.Name}), true
			}
		}
		return slots
	}
	bound := map[int32]string{}
	for _, binding := range w.Status.Bindings {
		if w.Spec.Placement.Sticky {
			bound[binding.Index] = binding.Node
		}
	}
	for index := range w.Spec.ReplicaCount() {
		if !indexes[index] {
			slots = append(slots, Slot{Index: index, Node: bound[index], Prefer: previous[index]})
		}
	}
	return slots
}

func (s *simulator) place(w *simulated) {
	d := Demand{Request: w.request, Slots: s.slots(w)}
	placed := s.engine.Place(d, s.now)
	if len(placed) > 0 && len(s.refusals) > 0 {
		s.refusals = map[string]Unplaced{}
	}
	var refusal *Unplaced
	for _, slot := range d.Slots {
		if len(placed) > 0 && placed[0].Index == slot.Index {
			c := placed[0]
			s.Placements = append(s.Placements, Placement{w.Namespace, w.Name, c.Index, c.Node, *cmp.Or(c.Binding, &api.Binding{})})
			placed = placed[1:]
			continue
		}
		gang := w.Spec.Placement.Gang
		if refusal == nil || !gang && refusal.Node != slot.Node {
			asked := Demand{Request: w.request, Slots: []Slot{slot}}
			if gang {
				asked = d
			}
			refusal = new(s.refuse(asked))
		}
		refusal.Namespace, refusal.Workload, refusal.Index, refusal.Node = w.Namespace, w.Name, slot.Index, slot.Node
		s.Unplaced = append(s.Unplaced, *refusal)
	}
}

// refuse explains a demand that Place has refused.
func (s *simulator) refuse(d Demand) Unplaced {
	var shape string
	if d.Slots[0].Node == "" {
		shape = d.Request.shape()
	}
	if known, ok := s.refusals[shape]; ok {
		return known
	}
	shortfall := s.engine.Explain(d, s.now)
	if shortfall == nil { // a refusal is a lesson to the GPU policy, which may then find a way for a gang
		shortfall = &api.Shortfall{Note: "the gang did not fit as a whole"}
	}
	u := Unplaced{Reasons: map[string]int{}, NearestMiss: shortfall.NearestMiss, Note: shortfall.Note}
	for _, c := range shortfall.Constraints {
		u.Reasons[c.Constraint] = c.Nodes
	}
	if shortfall.Nodes == 0 {
		u.Note = Describe(shortfall)
	}
	if shape != "" {
		s.refusals[shape] = u
	}
	return u
}
