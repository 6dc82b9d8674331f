package fsm

import "slices"

// ViewAt returns the objects as they stood at a revision within the window. It is for Get and List alone.
func (f *FSM) ViewAt(revision uint64) (*View, error) {
	batch, err := f.Changes(revision)
	if err != nil || len(batch.Changes) == 0 {
		return batch.View, err
	}
	v := batch.View.fork()
	v.revision = revision
	for _, change := range slices.Backward(batch.Changes) {
		switch latest := change.Latest().(type) {
		case *Task:
			if old, existed := change.Old.(*Task); existed {
				v.byWorkload.set(old.Template.Key, old)
				v.byNode.set(old.Node, old)
			} else {
				v.byWorkload.delete(latest.Template.Key, latest)
				v.byNode.delete(latest.Node, latest)
			}
		case stored:
			if old, existed := change.Old.(stored); existed {
				v.objects(change.Kind).set(old.base().key, old)
			} else {
				v.objects(change.Kind).delete(latest.base().key)
			}
		}
	}
	return &v, nil
}
