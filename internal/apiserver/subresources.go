package apiserver

import (
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"

	"berth.dev/berth/api"
)

func scaleOf(obj api.Object) *autoscalingv1.Scale {
	w := obj.(*api.Workload)
	scale := &autoscalingv1.Scale{
		Name: w.Name, Namespace: w.Namespace, UID: w.UID, ResourceVersion: w.ResourceVersion, CreationTimestamp: w.CreationTimestamp,
		Spec:   autoscalingv1.ScaleSpec{Replicas: w.Spec.ReplicaCount()},
		Status: autoscalingv1.ScaleStatus{Replicas: w.Status.Replicas, Selector: api.WorkloadLabel + "=" + w.Name},
	}
	scale.SetGroupVersionKind(scaleKind)
	return scale
}

// scaled returns the workload as a Scale would have it, with the Scale's identity, which is checked later.
func scaled(live api.Object, scale *autoscalingv1.Scale) *api.Workload {
	w := *live.(*api.Workload)
	w.Name, w.Namespace, w.UID, w.ResourceVersion = scale.Name, scale.Namespace, scale.UID, scale.ResourceVersion
	w.Spec.Replicas = &scale.Spec.Replicas
	return &w
}

func (c *call) getScale() error {
	record, err := c.existing()
	if err != nil {
		return err
	}
	return c.writeObject(http.StatusOK, scaleOf(record.Object()))
}

func (c *call) replaceScale() error {
	if err := c.readWriteOptions(); err != nil {
		return err
	}
	scale := new(autoscalingv1.Scale)
	if err := c.decodeBody(scale, scaleKind); err != nil {
		return err
	}
	return c.update(func(live api.Object) (change, error) {
		return change{object: scaled(live, scale), exact: scale.ResourceVersion != ""}, nil
	})
}

func (c *call) patchScale() error {
	p, err := c.readPatch()
	if err != nil {
		return err
	}
	return c.update(func(live api.Object) (change, error) {
		scale := new(autoscalingv1.Scale)
		if err := c.applyPatch(p, scaleOf(live), scale, scaleKind); err != nil {
			return change{}, err
		}
		w := scaled(live, scale)
		wanted := change{object: w, exact: p.namesVersion(), applied: c.applies()}
		if !wanted.applied {
			return wanted, nil
		}
		config := map[string]any{"apiVersion": w.APIVersion, "kind": w.Kind, "spec": map[string]any{"replicas": int64(scale.Spec.Replicas)}}
		owned, err := c.serverSideApply(live, patch{members: config, force: p.force})
		if err == nil {
			w.ManagedFields = owned.GetManagedFields()
		}
		return wanted, err
	})
}

func (c *call) replaceStatus() error {
	obj, err := c.readObject()
	if err != nil {
		return err
	}
	record, err := c.existing()
	if err != nil {
		return err
	}
	if err := c.requireVersion(obj); err != nil {
		return err
	}
	return c.echoStatus(obj, record.Object())
}

func (c *call) patchStatus() error {
	p, err := c.readPatch()
	if err != nil {
		return err
	}
	record, err := c.existing()
	if err != nil {
		return err
	}
	obj, live := c.resource.New(), record.Object()
	if err := c.applyPatch(p, live, obj, c.resource.GroupVersionKind()); err != nil {
		return err
	}
	return c.echoStatus(obj, live)
}

// echoStatus answers as if a client's status had been stored and berth had at once written its own.
func (c *call) echoStatus(obj, live api.Object) error {
	if err := c.identify(obj, live); err != nil {
		return err
	}
	live.(*api.Workload).Status = obj.(*api.Workload).Status
	return c.writeObject(http.StatusOK, c.single(live))
}
