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
			old, _ := change.Old.(*Task)
			v.tasks.change(v.tasks.get(latest.ID), old)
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
