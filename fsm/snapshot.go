package fsm

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/vmihailenco/msgpack/v5"

	"berth.dev/berth/api"
)

// A snapshot is a header, then items, of which the last has End.
type snapshotHeader struct {
	Format    int    `msgpack:"format"`
	ClusterID string `msgpack:"cluster"`
	Revision  uint64 `msgpack:"revision"`
	Index     uint64 `msgpack:"index"`
	Epochs    epochs `msgpack:"epochs"`
}

// snapshotItem has one record. A Template comes before the first task that needs it, unless it is its workload's current one.
type snapshotItem struct {
	Namespace  *Namespace     `msgpack:"namespace,omitempty"`
	Node       *Node          `msgpack:"node,omitempty"`
	Revocation *Revocation    `msgpack:"revocation,omitempty"`
	Secret     *Secret        `msgpack:"secret,omitempty"`
	Workload   *Workload      `msgpack:"workload,omitempty"`
	Commit     *Commit        `msgpack:"commit,omitempty"`
	Catalog    *catalog       `msgpack:"catalog,omitempty"`
	Link       *storedLink    `msgpack:"link,omitempty"`
	Baseline   *baselineEntry `msgpack:"baseline,omitempty"`
	Checkpoint *checkpoint    `msgpack:"checkpoint,omitempty"`
	Template   *Template      `msgpack:"template,omitempty"`
	Task       *Task          `msgpack:"task,omitempty"`
	// Of is the position of the task's template among the workloads and templates so far.
	Of  int  `msgpack:"of,omitempty"`
	End bool `msgpack:"end,omitempty"`
}

// taskRecord encodes as a snapshotItem does. Most items are tasks, and it spares the encoder a look at each empty field.
type taskRecord struct {
	Task *Task `msgpack:"task"`
	Of   int   `msgpack:"of"`
}

type baselineEntry struct {
	Key  string `msgpack:"key"`
	Spec []byte `msgpack:"spec"`
}

// WriteSnapshot streams the whole state.
func (v *View) WriteSnapshot(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	encoder := newEncoder(out)
	defer msgpack.PutEncoder(encoder)
	if err := encoder.Encode(snapshotHeader{FormatVersion, v.clusterID, v.revision, v.index, v.epochs}); err != nil {
		return err
	}
	// Declared once, because the encoder moves each to the heap.
	var item snapshotItem
	var task taskRecord
	for item = range v.snapshotItems() {
		var err error
		if item.Task != nil {
			task = taskRecord{item.Task, item.Of}
			err = encoder.Encode(&task)
		} else {
			err = encoder.Encode(&item)
		}
		if err != nil {
			return err
		}
	}
	return out.Flush()
}

func (v *View) snapshotItems() iter.Seq[snapshotItem] {
	return func(yield func(snapshotItem) bool) {
		more := true
		emit := func(item snapshotItem) bool {
			more = more && yield(item)
			return more
		}
		templates := map[*Template]int{}
		for i := range v.kinds {
			v.kinds[i].values("")(func(r stored) bool {
				if w, ok := r.(*Workload); ok {
					templates[w.Template] = len(templates)
				}
				return emit(itemOf(r))
			})
		}
		v.catalogs.values("")(func(c *catalog) bool { return emit(snapshotItem{Catalog: c}) })
		v.links.values("")(func(l *storedLink) bool { return emit(snapshotItem{Link: l}) })
		v.baseline.scan("", "")(func(key string, spec []byte) bool { return emit(snapshotItem{Baseline: &baselineEntry{key, spec}}) })
		v.checkpoints.values("")(func(c *checkpoint) bool { return emit(snapshotItem{Checkpoint: c}) })
		v.Tasks()(func(t *Task) bool {
			if _, written := templates[t.Template]; !written {
				templates[t.Template] = len(templates)
				emit(snapshotItem{Template: t.Template})
			}
			return emit(snapshotItem{Task: t, Of: templates[t.Template]})
		})
		emit(snapshotItem{End: true})
	}
}

func itemOf(r stored) (item snapshotItem) {
	item.Namespace, _ = r.(*Namespace)
	item.Node, _ = r.(*Node)
	item.Revocation, _ = r.(*Revocation)
	item.Secret, _ = r.(*Secret)
	item.Workload, _ = r.(*Workload)
	item.Commit, _ = r.(*Commit)
	return item
}

// Restore replaces the whole state with a snapshot. If that cannot be read, nothing changes.
func (f *FSM) Restore(r io.Reader) error {
	decoder := msgpack.NewDecoder(bufio.NewReaderSize(r, 64<<10))
	var header snapshotHeader
	if err := decoder.Decode(&header); err != nil {
		return fmt.Errorf("reading the snapshot's header: %w", err)
	}
	if header.Format != FormatVersion {
		return fmt.Errorf("the snapshot is in format %d, and this berth reads format %d", header.Format, FormatVersion)
	}
	l := loader{draft: new(View).draft()}
	l.clusterID, l.revision, l.index, l.epochs = header.ClusterID, header.Revision, header.Index, header.Epochs
	for count := 1; ; count++ {
		var item snapshotItem
		err := decoder.Decode(&item)
		if err == nil && item.End {
			l.findSpared()
			f.reset(new(l.View))
			return nil
		}
		if err == nil {
			err = l.load(&item)
		}
		if err != nil {
			return fmt.Errorf("reading item %d of the snapshot: %w", count, err)
		}
	}
}

// loader rebuilds a view, and what is derived from its records.
type loader struct {
	*draft
	templates []*Template
}

func (l *loader) load(item *snapshotItem) error {
	switch {
	case item.Task != nil:
		return l.loadTask(item.Task, item.Of)
	case item.Template != nil:
		l.templates = append(l.templates, item.Template)
		return item.Template.derive()
	case item.Namespace != nil:
		return l.loadStored(item.Namespace)
	case item.Node != nil:
		return l.loadStored(item.Node)
	case item.Revocation != nil:
		return l.loadStored(item.Revocation)
	case item.Secret != nil:
		return l.loadStored(item.Secret)
	case item.Workload != nil:
		return l.loadStored(item.Workload)
	case item.Commit != nil:
		return l.loadStored(item.Commit)
	case item.Catalog != nil:
		l.setCatalog(*item.Catalog)
	case item.Link != nil && item.Link.Link != nil:
		l.links.set(linkKey(item.Link.Namespace, item.Link.Link.Head.Version), item.Link)
	case item.Checkpoint != nil:
		l.checkpoints.set(item.Checkpoint.Key, item.Checkpoint)
	case item.Baseline != nil:
		l.baseline.set(item.Baseline.Key, item.Baseline.Spec)
	default:
		return errors.New("it is of no known type")
	}
	return nil
}

func (l *loader) loadStored(r stored) (err error) {
	base := r.base()
	if base.Meta == nil {
		return errors.New("it has no metadata")
	}
	base.key = api.Key(base.Meta.Namespace, base.Meta.Name)
	switch r := r.(type) {
	case *Node:
		err = r.derive()
		l.nodeNames.set(r.ID, base.key)
	case *Revocation:
		err = json.Unmarshal(r.Body, &r.Spec)
		l.countRevocation(r, 1)
	case *Workload:
		r.Template, err = newTemplate(r.Base)
		l.templates = append(l.templates, r.Template)
	}
	l.objects(r.Kind()).set(base.key, r)
	l.indexOwners(nil, r)
	l.indexBindings(nil, r)
	return err
}

func (l *loader) loadTask(t *Task, template int) error {
	if template < 0 || template >= len(l.templates) {
		return errors.New("a task refers to no template")
	}
	if l.tasks.get(t.ID) != nil {
		return nil // after a restore, a node claimed another's task
	}
	t.Template = l.templates[template]
	t.sharePhase()
	if n := l.Node(t.Node); n != nil {
		t.Node = n.key // one copy of each name and address, rather than one for each task
		if t.Address == n.Facts.Address {
			t.Address = n.Facts.Address
		}
	} else if t.Live() {
		return errors.New("an unfinished task is on no node")
	}
	l.indexTask(nil, t)
	return nil
}
