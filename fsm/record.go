package fsm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

// Record is an object as the state holds it: a *Workload, *Task, *Commit, *Node, *Revocation, *Namespace or *Secret.
type Record interface {
	Kind() api.Kind
	Header() Header
	// Object builds the Kubernetes form. The struct is the caller's, but its maps, slices and pointers are shared.
	Object() api.Object
}

// Header is what selecting and paging need of a record.
type Header struct {
	Namespace, Name string
	// Cursor resumes a List after this record.
	Cursor   string
	Revision uint64
	// Edited is the revision that last changed something that a client writes.
	Edited uint64
	Labels map[string]string
}

// stored is every record but a Task.
type stored interface {
	Record
	base() *Base
	// withBase returns a copy to edit.
	withBase(Base) stored
}

// Base is the part of a record that clients write.
type Base struct {
	Meta     *Meta  `msgpack:"meta"`
	Body     []byte `msgpack:"body"`
	Revision uint64 `msgpack:"revision"`
	Edited   uint64 `msgpack:"edited"` // 0 in a draft means the revision that it is saved at
	key      string
}

func (b *Base) base() *Base { return b }

// Key is the namespace and name.
func (b *Base) Key() string { return b.key }

// Header implements Record.
func (b *Base) Header() Header {
	return Header{b.Meta.Namespace, b.Meta.Name, b.key, b.Revision, b.Edited, b.Meta.Labels}
}

func (b *Base) objectMeta() metav1.ObjectMeta {
	meta := b.Meta.ObjectMeta
	meta.ResourceVersion = strconv.FormatUint(b.Revision, 10)
	if meta.DeletionTimestamp != nil {
		// As in Kubernetes, whose controllers may look at nothing but a new generation.
		meta.Generation++
		meta.DeletionGracePeriodSeconds = cmp.Or(meta.DeletionGracePeriodSeconds, new(int64(0)))
	}
	return meta
}

// edit returns the base with a copy of its metadata to change.
func (b Base) edit() Base {
	b.Meta, b.Edited = new(*b.Meta), 0
	return b
}

// newBase starts an object's life.
func (d *draft) newBase(meta metav1.ObjectMeta, body []byte) Base {
	key := api.Key(meta.Namespace, meta.Name)
	meta.UID = uidOf(fmt.Sprint(d.clusterID, "/", d.index, "/", d.command.Time, "/", key))
	meta.CreationTimestamp, meta.Generation = d.now(), 1
	meta.ResourceVersion, meta.DeletionTimestamp, meta.DeletionGracePeriodSeconds = "", nil, nil
	return Base{Meta: &Meta{meta}, Body: body, key: key}
}

// Meta is an object's metadata, without a resourceVersion. Snapshots hold it as JSON.
type Meta struct{ metav1.ObjectMeta }

// EncodeMsgpack implements msgpack.CustomEncoder.
func (m *Meta) EncodeMsgpack(e *msgpack.Encoder) error { return e.EncodeBytes(toJSON(&m.ObjectMeta)) }

// DecodeMsgpack implements msgpack.CustomDecoder.
func (m *Meta) DecodeMsgpack(d *msgpack.Decoder) error {
	data, err := d.DecodeBytes()
	if err != nil {
		return err
	}
	return json.Unmarshal(data, &m.ObjectMeta)
}

// Namespace is a stored namespace.
type Namespace struct {
	Base `msgpack:",inline"`
}

// Kind implements Record.
func (*Namespace) Kind() api.Kind         { return api.KindNamespace }
func (*Namespace) withBase(b Base) stored { return &Namespace{b} }

// Object implements Record.
func (n *Namespace) Object() api.Object {
	out := &api.Namespace{TypeMeta: n.Kind().Resource().TypeMeta(), ObjectMeta: n.objectMeta()}
	if out.Status.Phase = corev1.NamespaceActive; n.Meta.DeletionTimestamp != nil {
		out.Status.Phase = corev1.NamespaceTerminating
	}
	return out
}

// Secret is a stored secret. Its Body is the whole object, sealed, so Header has no labels.
type Secret struct {
	Base `msgpack:",inline"`
}

// Kind implements Record.
func (*Secret) Kind() api.Kind         { return api.KindSecret }
func (*Secret) withBase(b Base) stored { return &Secret{b} }

// Object has only what is not sealed. Open has the rest.
func (s *Secret) Object() api.Object {
	return &api.Secret{TypeMeta: s.Kind().Resource().TypeMeta(), ObjectMeta: s.objectMeta()}
}

// Opener undoes the sealing of a Secret.
type Opener interface {
	Open(sealed []byte, context string) ([]byte, error)
}

// Open returns the whole Secret.
func (s *Secret) Open(key Opener) (*api.Secret, error) {
	plain, err := key.Open(s.Body, SecretContext(s.Meta.Namespace, s.Meta.Name))
	secret := new(api.Secret)
	if err != nil || json.Unmarshal(plain, secret) != nil {
		return nil, fmt.Errorf("secret %s does not open with this cluster's key", s.key)
	}
	meta := s.objectMeta()
	meta.GenerateName, meta.Labels, meta.Annotations = secret.GenerateName, secret.Labels, secret.Annotations
	meta.ManagedFields = secret.ManagedFields
	secret.TypeMeta, secret.ObjectMeta = s.Kind().Resource().TypeMeta(), meta
	return secret, nil
}
