package fsm

import (
	"encoding/json"

	"berth.dev/berth/api"
)

// revokeKey is the type under which the ids of revoked nodes are indexed.
const revokeKey api.RevocationType = "key"

// Revocation is a stored revocation.
type Revocation struct {
	Base `msgpack:",inline"`
	// NodeID is that of the revoked node when it was revoked, so that its key cannot return under another name.
	NodeID string             `msgpack:"nodeID"`
	Spec   api.RevocationSpec `msgpack:"-"`
}

// Kind implements Record.
func (*Revocation) Kind() api.Kind { return api.KindRevocation }

func (r *Revocation) withBase(b Base) stored { return &Revocation{b, r.NodeID, r.Spec} }

// Object implements Record.
func (r *Revocation) Object() api.Object {
	return &api.Revocation{TypeMeta: r.Kind().Resource().TypeMeta(), ObjectMeta: r.objectMeta(), Spec: r.Spec}
}

// Revoked reports whether some Revocation names this value.
func (v *View) Revoked(kind api.RevocationType, value string) bool {
	return v.revoked.get(string(kind)+"/"+value) > 0
}

// NodeRevoked reports whether a node's name or key is barred.
func (v *View) NodeRevoked(name, id string) bool {
	return v.Revoked(api.RevokeNode, name) || v.Revoked(revokeKey, id)
}

func (d *draft) revoke(base Base) (stored, error) {
	r := &Revocation{Base: base}
	if err := json.Unmarshal(base.Body, &r.Spec); err != nil {
		return nil, badRequest(err)
	}
	if n := d.Node(r.Spec.Value); r.Spec.Type == api.RevokeNode && n != nil {
		r.NodeID = n.ID
		d.abandonTasksOn(n.key, api.StopRevoked, "was revoked") // its word no longer counts
	}
	d.countRevocation(r, 1)
	d.save(r)
	return r, nil
}

func (d *draft) countRevocation(r *Revocation, sign int) {
	keys := []string{string(r.Spec.Type) + "/" + r.Spec.Value}
	if r.NodeID != "" {
		keys = append(keys, string(revokeKey)+"/"+r.NodeID)
	}
	for _, key := range keys {
		if count := d.revoked.get(key) + sign; count > 0 {
			d.revoked.set(key, count)
		} else {
			d.revoked.delete(key)
		}
	}
}
