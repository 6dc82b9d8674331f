package apiserver

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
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

// show returns a revealed record as callers see it.
func (c *call) show(record fsm.Record) api.Object {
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
	shared := c.form == asObject && !isWhole && c.resource.Kind != api.KindNode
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

const streamChunk = 64 << 10

// stream writes a long response in chunks. After a failure it drops what it is given.
type stream struct {
	w        http.ResponseWriter
	buffer   []byte
	extended time.Time
	err      error
}

func newStream(w http.ResponseWriter) *stream {
	w.Header().Set("Content-Type", jsonType)
	return &stream{w: w}
}

func (s *stream) text(text string) { s.buffer = append(s.buffer, text...) }

// Write implements io.Writer.
func (s *stream) Write(data []byte) (int, error) {
	if s.buffer = append(s.buffer, data...); len(s.buffer) >= streamChunk {
		s.drain()
	}
	return len(data), s.err
}

func (s *stream) value(value any) {
	if s.err == nil {
		s.err = json.MarshalWrite(s, value, encoding)
	}
}

func (s *stream) drain() {
	if s.err == nil {
		s.extend()
		_, s.err = s.w.Write(s.buffer)
	}
	if s.buffer = s.buffer[:0]; cap(s.buffer) > 4*streamChunk {
		s.buffer = nil
	}
}

func (s *stream) flush() {
	if s.drain(); s.err == nil {
		s.err = http.NewResponseController(s.w).Flush()
	}
}

// extend moves the write deadline on. An idle stream must call it too.
func (s *stream) extend() {
	if now := time.Now(); now.Sub(s.extended) > stallLimit/10 {
		s.extended = now
		_ = http.NewResponseController(s.w).SetWriteDeadline(now.Add(stallLimit)) // without a connection, nothing can stall
	}
}
