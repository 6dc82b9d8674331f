package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// catalogKey is the register that commits write. Its value is the VERSION of every workload.
const catalogKey = "catalog"

// operator commits versions of an application, and drains nodes under it.
type operator struct {
	*cluster
	history *history
	script  string
	// drains belongs to drain, and the other counts to commit.
	version, committed, aborted, drains int
}

func newOperator(c *cluster, h *history) *operator {
	return &operator{cluster: c, history: h, script: c.WriteFile("lock", lockScript)}
}

// plan changes every workload, so that a list which shows two versions has seen half a commit.
func (o *operator) plan(version int) *api.Commit {
	plan := &api.Commit{Name: fmt.Sprint("v", version), Spec: api.CommitSpec{Deadline: "5s"}}
	add := func(name string, spec api.WorkloadSpec) {
		if spec.Command == nil {
			spec.Command = []string{"sh", "-c", "echo started; exec sleep 86400"}
		}
		spec.Env, spec.Update.MinReady = map[string]string{"VERSION": strconv.Itoa(version)}, "0s"
		plan.Spec.Workloads = append(plan.Spec.Workloads, api.CommitWorkload{Name: name, Spec: spec})
	}
	add("web", api.WorkloadSpec{Replicas: new(int32(2 + version%3)), Resources: api.ResourceRequest{Ports: []api.Port{{Name: "http"}}}})
	add("only", api.WorkloadSpec{Replicas: new(int32(2)), Command: []string{o.script}, Exclusive: true})
	add("each", api.WorkloadSpec{Mode: api.ModePerNode, Update: api.Update{Strategy: api.Recreate}})
	return plan
}

// commit submits the next version and learns its fate. It asks again under the same name for as long as that takes.
func (o *operator) commit(ctx context.Context) (commit *api.Commit) {
	o.version++
	op := o.history.begin(write, catalogKey)
	op.value = strconv.Itoa(o.version)
	for op.outcome = unknown; op.outcome == unknown && ctx.Err() == nil; sleep(ctx, 100*time.Millisecond) {
		var err error
		switch commit, err = o.Client.Commit(ctx, o.plan(o.version)); {
		case err != nil:
		case commit.Status.Phase == api.CommitAborted:
			op.outcome = refused
			o.aborted++
		case commit.Status.Version > 0:
			op.outcome = done
			o.committed++
		}
		op.ended = time.Now()
	}
	o.history.add(op)
	return commit
}

// readCatalog reads the register that commit writes.
func (o *operator) readCatalog(ctx context.Context, via *client.Client) {
	op := o.history.begin(read, catalogKey)
	list, err := via.List[api.Workload](ctx, api.DefaultNamespace, client.ListOptions{})
	if err != nil {
		return
	}
	for _, workload := range list.Items {
		if op.value = workload.Spec.Env["VERSION"]; op.value != list.Items[0].Spec.Env["VERSION"] || len(list.Items) != 3 {
			o.t.Errorf("a list shows half a commit: %+v", list.Items)
		}
	}
	op.ended = time.Now()
	o.history.add(op)
}

// drain gives a node a few seconds to empty, and takes it back.
func (o *operator) drain(ctx context.Context, random *rand.Rand) {
	node := pick(random, o.Agents).Name
	brief, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	if _, err := o.Client.Drain(brief, node, api.Drain{}, nil); err == nil {
		o.drains++
	}
	for o.Client.Uncordon(ctx, node) != nil && ctx.Err() == nil {
		sleep(ctx, 100*time.Millisecond)
	}
}

// start commits the first version, and then keeps committing and draining.
func (o *operator) start(w *crew, pause time.Duration) {
	o.t.Helper()
	o.settle()
	random := o.random(0)
	w.repeat(pause, func(ctx context.Context) { o.commit(ctx) })
	w.repeat(2*pause, func(ctx context.Context) { o.drain(ctx, random) })
}

// settle commits one more version, which must come to run with nothing left of any other.
func (o *operator) settle() {
	o.t.Helper()
	ctx, cancel := context.WithTimeout(o.t.Context(), 3*harness.Patience)
	defer cancel()
	for _, node := range o.Agents {
		harness.Await(o.t, "an uncordon", func() error { return o.Client.Uncordon(ctx, node.Name) })
	}
	harness.Await(o.t, "a commit", func() error {
		if commit := o.commit(ctx); commit == nil || commit.Status.Version == 0 {
			return fmt.Errorf("it is %+v", commit)
		}
		return nil
	})
	o.AwaitObject(o.plan(o.version).Name, func(c *api.Commit) bool { return c.Status.Phase == api.CommitActive })
	o.awaitExactly(map[string]int{"web": 2 + o.version%3, "only": 2, "each": len(o.Agents)})
	for _, process := range o.Processes("") {
		if process.Env["VERSION"] != strconv.Itoa(o.version) {
			o.t.Errorf("after version %d is active, %s runs version %s", o.version, process.Env["BERTH_TASK"], process.Env["VERSION"])
		}
	}
}

// finish checks all that the operator's work promises.
func (o *operator) finish() {
	o.t.Helper()
	o.settle()
	if audit, err := o.Client.Audit(o.t.Context(), ""); err != nil || audit.Fault != "" {
		o.t.Errorf("the audit gives %+v, %v", audit, err)
	}
	starts, err := checkStarts(o.script)
	if starts == 0 {
		err = errors.Join(err, errors.New("no exclusive task noted its start"))
	}
	if err != nil {
		o.t.Error(err)
	}
	o.t.Logf("commits: %d committed, %d aborted; drains finished: %d; starts of exclusive tasks: %d", o.committed, o.aborted, o.drains, starts)
}
