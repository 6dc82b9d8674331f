package fsm

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

// Commit is a stored commit.
type Commit struct {
	Base `msgpack:",inline"`
	// ID is the revision that created it.
	ID       uint64             `msgpack:"id"`
	User     string             `msgpack:"user"`
	Timeline authority.Timeline `msgpack:"timeline"`
	Reason   string             `msgpack:"reason"`
	Message  string             `msgpack:"message"`
	// Deadline bounds the time from its first phase to Committed.
	Deadline time.Duration `msgpack:"deadline"`
	// Head is the catalog's, once it is committed.
	Head authority.Head `msgpack:"head"`
	// Leader admitted it, and no other may commit it.
	Leader   api.LeaderProof     `msgpack:"leader"`
	Roster   authority.Roster    `msgpack:"roster"`
	Receipts []authority.Receipt `msgpack:"receipts"`
	// Holds is the room that it holds until it is committed, when its workloads take that over.
	Holds []Hold `msgpack:"holds"`
	// Quiesced has the keys of the workloads whose tasks it has asked to quiesce, until it is committed.
	Quiesced []string `msgpack:"quiesced"`
	// Changes leave out the specs, which Body has.
	Changes []authority.Change `msgpack:"changes"`
	// Services names the workloads that it waits for, and Awaited counts those that are not ready yet.
	Services []string `msgpack:"services"`
	Awaited  int      `msgpack:"awaited"`

	// plan saves decoding Body at each step up to the append. A snapshot does not keep it.
	plan *commitPlan
}

// Hold is room for one index that a Commit will start.
type Hold struct {
	Workload string       `msgpack:"w"`
	Index    int32        `msgpack:"i"`
	Node     string       `msgpack:"n"`
	Binding  *api.Binding `msgpack:"b"`
}

// Unstored is a plan in the form that Targets takes, for a preview.
func Unstored(plan *api.Commit) *Commit {
	return &Commit{Meta: &Meta{plan.ObjectMeta}, Body: toJSON(&plan.Spec)}
}

// Admitted reports whether the Commit has its roster and its room, and has yet to be committed.
func (c *Commit) Admitted() bool { return c.Timeline.Abortable() && c.Phase() != api.CommitPending }

// Kind implements Record.
func (*Commit) Kind() api.Kind { return api.KindCommit }

func (c Commit) copyWith(b Base) *Commit {
	c.Base = b
	return &c
}

func (c *Commit) withBase(b Base) stored { return c.copyWith(b) }

// Phase is the current phase.
func (c *Commit) Phase() api.CommitPhase { return c.Timeline.Phase() }

// Spec decodes the plan, which was checked when the Commit was admitted.
func (c *Commit) Spec() (spec api.CommitSpec) {
	_ = json.Unmarshal(c.Body, &spec)
	return spec
}

// Object implements Record.
func (c *Commit) Object() api.Object {
	status := api.CommitStatus{Phase: c.Phase(), Reason: c.Reason, Message: c.Message, Version: c.Head.Version}
	for _, member := range c.Roster {
		status.Roster = append(status.Roster, member.Node)
	}
	for _, change := range c.Changes {
		status.Changes = append(status.Changes, api.Change{Workload: change.Workload, Action: change.Action})
	}
	for _, step := range c.Timeline {
		status.Timeline = append(status.Timeline, api.PhaseChange{Phase: step.Phase, Time: metav1.NewMicroTime(time.Unix(0, step.Time))})
	}
	return &api.Commit{TypeMeta: c.Kind().Resource().TypeMeta(), ObjectMeta: c.objectMeta(), Spec: c.Spec(), Status: status}
}

// NextCommit returns the Commit that holds a namespace's catalog, or nil.
func (v *View) NextCommit(namespace string) *Commit {
	if names := v.catalog(namespace).Uncommitted; len(names) > 0 {
		return Lookup[*Commit](v, api.Key(namespace, names[0]))
	}
	return nil
}

// AdmittedCommits returns those that are between their admission and their append.
func (v *View) AdmittedCommits() (commits []*Commit) {
	for cat := range v.catalogs.values("") {
		if c := v.NextCommit(cat.Namespace); c != nil && c.Admitted() {
			commits = append(commits, c)
		}
	}
	return commits
}
