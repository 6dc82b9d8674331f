package fsm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

// draft is a view that is being written. Each operation checks all that can fail before its first write.
type draft struct {
	View
	changes []Change
	command *Command
	// edited has the workloads that the current command has changed but not yet saved,
	// so that a thousand task changes cost their workload one revision.
	edited      map[string]*Workload
	editedOrder []string
	// cuts has the namespaces in which the current command may have changed what a cut waits for.
	cuts []string
}

func (v *View) draft() *draft {
	return &draft{View: v.fork(), edited: map[string]*Workload{}}
}

func (d *draft) applyEntry(entry Entry) Result {
	d.index = entry.Index
	c, err := decodeCommand(entry.Data)
	if err != nil {
		return Result{Err: err}
	}
	if c.Leader.Term != entry.Term && (c.Plan != nil || c.Reports != nil || c.Nodes != nil || c.Checkpoints != nil || c.Epoch != nil) {
		return Result{Err: ErrStaleTerm}
	}
	c.Leader.Term = entry.Term
	return d.apply(c, entry.Index)
}

func (d *draft) apply(c *Command, index uint64) (result Result) {
	d.command, d.index = c, index
	first := len(d.changes)
	switch {
	case c.Bootstrap != nil:
		d.bootstrap(c.Bootstrap)
	case c.Put != nil:
		result = d.put(c.Put)
	case c.Delete != nil:
		result = d.delete(c.Delete)
	case c.Enrol != nil:
		result = d.enrol(c.Enrol)
	case c.Unbind != nil:
		result = d.unbind(c.Unbind)
	case c.Abort != nil:
		result = d.abort(c.Abort)
	case c.Checkpoints != nil:
		result.Checkpoints = d.callCheckpoints(c.Checkpoints)
	case c.Plan != nil:
		result.Declined = d.applyPlan(c.Plan)
	case c.Reports != nil:
		d.applyReports(c.Reports)
	case c.Nodes != nil:
		d.updateNodes(c.Nodes)
	case c.Epoch != nil:
		d.takeEpochNews(c.Epoch)
	default:
		result.Err = errors.New("the command has no operation")
	}
	d.settle()
	d.collect(first)
	if result.Record != nil {
		// Saving may have moved the object on, or let its deletion finish.
		header := result.Record.Header()
		if current := d.Get(result.Record.Kind(), header.Namespace, header.Name); current != nil {
			result.Record = current
		} else {
			result.Removed = true
		}
	}
	return result
}

func (d *draft) bootstrap(b *Bootstrap) {
	if d.clusterID == "" {
		d.clusterID = b.ClusterID
		d.save(&Namespace{d.newBase(metav1.ObjectMeta{Name: api.DefaultNamespace}, nil)})
	}
}

// record notes a change, and returns its revision.
func (d *draft) record(kind api.Kind, old, current Record) uint64 {
	d.revision++
	d.changes = append(d.changes, Change{d.revision, kind, old, current})
	return d.revision
}

// save stores a record that no view holds yet.
func (d *draft) save(r stored) {
	objects, base := d.objects(r.Kind()), r.base()
	old := objects.get(base.key)
	base.Revision = d.record(r.Kind(), old, r)
	d.indexOwners(old, r)
	d.indexBindings(old, r)
	if base.Edited == 0 {
		base.Edited = base.Revision
	}
	objects.set(base.key, r)
}

func (d *draft) erase(r stored) {
	objects, key := d.objects(r.Kind()), r.base().key
	d.record(r.Kind(), objects.get(key), nil)
	d.indexOwners(objects.get(key), nil)
	d.indexBindings(objects.get(key), nil)
	objects.delete(key)
}

// now is the command's time, in the whole seconds that metadata keeps.
func (d *draft) now() metav1.Time { return metav1.Unix(d.command.Time/int64(time.Second), 0) }

// uidOf makes a version 8 UUID that every replica agrees on.
func uidOf(seed string) types.UID {
	b := sha256.Sum256([]byte(seed))
	b[6], b[8] = b[6]&0x0f|0x80, b[8]&0x3f|0x80
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16]))
}
