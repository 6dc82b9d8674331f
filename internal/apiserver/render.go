package apiserver

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func metaType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: kind}
}

type table struct {
	metav1.TypeMeta
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []tableRow                     `json:"rows"`
	Metadata metav1.ListMeta                `json:"metadata"`
}

type tableRow struct {
	Cells  []string `json:"cells"`
	Object any      `json:"object"`
}

// omitsSpec is for a caller that has the spec of a Commit or Workload already, and follows its status.
func (c *call) omitsSpec() bool { return c.query.Get("omitSpec") == "true" }

// show returns a revealed record as callers see it.
func (c *call) show(record fsm.Record) api.Object {
	if c.omitsSpec() {
		switch record := record.(type) {
		case *fsm.Commit:
			bare := *record
			bare.Body = []byte("{}")
			return bare.Object()
		case *fsm.Workload:
			bare := record.Object().(*api.Workload)
			bare.Spec = api.WorkloadSpec{}
			return bare
		}
	}
	obj := record.Object()
	if node, ok := obj.(*api.Node); ok {
		if leader := c.cluster.Leader(); leader != nil {
			leader.Overlay(node)
		}
	}
	return obj
}

func metadataOf(obj api.Object) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metaType("PartialObjectMetadata"), ObjectMeta: *obj.GetObjectMeta().(*metav1.ObjectMeta)}
}

func (c *call) row(obj api.Object) tableRow {
	row := tableRow{Cells: layouts[c.resource.Kind].row(obj, time.Now())}
	switch metav1.IncludeObjectPolicy(c.query.Get("includeObject")) {
	case metav1.IncludeNone:
	case metav1.IncludeObject:
		row.Object = obj
	default:
		row.Object = metadataOf(obj)
	}
	return row
}

// item is an object as part of a list, in the caller's form.
func (c *call) item(obj api.Object) any {
	if c.form == asTable {
		return c.row(obj)
	}
	return c.single(obj)
}

// single is an object on its own, in the caller's form.
func (c *call) single(obj api.Object) any {
	switch c.form {
	case asTable:
		return c.table(obj.GetResourceVersion(), c.row(obj))
	case asMetadata:
		return metadataOf(obj)
	}
	return obj
}

func (c *call) table(version string, rows ...tableRow) table {
	return table{metaType("Table"), layouts[c.resource.Kind].definitions(), rows, metav1.ListMeta{ResourceVersion: version}}
}

func (c *call) writeRecord(code int, record fsm.Record) error {
	record, err := c.reveal(record)
	if err != nil {
		return err
	}
	return c.writeObject(code, c.single(c.show(record)))
}

func (c *call) writeObject(code int, value any) error {
	if c.form != asYAML {
		return writeJSON(c.w, code, value)
	}
	data, err := yaml.Marshal(value)
	if err == nil {
		writeEncoded(c.w, code, runtime.ContentTypeYAML, data)
	}
	return err
}

// encodedCache lets the watchers of a change share one encoding of it.
type encodedCache [1024]atomic.Pointer[encodedRecord]

type encodedRecord struct {
	record fsm.Record
	data   jsontext.Value
}

const maxCachedSize = 16 << 10

// encodeChanged encodes the record that a change made.
func (c *call) encodeChanged(record fsm.Record, revision uint64) (jsontext.Value, error) {
	// Nodes and tables change with no revision, and Secrets are not kept open.
	_, isWhole := record.(whole)
	shared := c.form == asObject && !isWhole && c.resource.Kind != api.KindNode && !c.omitsSpec()
	slot := &c.encoded[revision%uint64(len(c.encoded))]
	if cached := slot.Load(); shared && cached != nil && cached.record == record {
		return cached.data, nil
	}
	data, err := json.Marshal(c.single(c.show(record)), encoding)
	if shared && err == nil && len(data) <= maxCachedSize {
		slot.Store(&encodedRecord{record, data})
	}
	return data, err
}
