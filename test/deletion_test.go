package test

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

func deletionReachesProcesses(t *testing.T, c *harness.Cluster) {
	ctx := t.Context()
	owner, err := c.Client.Create(ctx, &api.Secret{Name: "owner"})
	harness.Must(t, err)
	terms := sharedFile(t, c, "terms")
	stubborn := &api.Workload{
		Name:            "stubborn",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: owner.Name, UID: owner.UID, BlockOwnerDeletion: new(true)}},
		Spec: api.WorkloadSpec{
			Command: []string{"sh", "-c", fmt.Sprintf("trap 'echo term >>%s' TERM; echo up >>%[1]s; while :; do sleep 600 & wait; done", terms)},
			Stop:    api.Stop{Grace: "1h"},
		},
	}
	_, err = c.Client.Create(ctx, stubborn)
	harness.Must(t, err)
	awaitLines(t, c, "terms", 1)

	// The owner waits for the workload, and that for a process which ignores its signal.
	harness.Must(t, c.Client.Delete[api.Secret](ctx, "", owner.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	awaitLines(t, c, "terms", 2)
	_, err = c.Client.Get[api.Secret](ctx, "", owner.Name)
	harness.Must(t, err)

	harness.Must(t, c.Client.Delete[api.Workload](ctx, "", stubborn.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}))
	harness.Await(t, "the shorter grace to end the wait", func() error {
		if _, err := c.Client.Get[api.Secret](ctx, "", owner.Name); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the owner is still there: %w", err)
		}
		return nil
	})
	requireEqual(t, "processes left", len(c.Processes(stubborn.Name)), 0)

	c.Commit(harness.Sleeper("orphan", 1))
	running := c.AwaitProcesses("orphan", 1)
	harness.Must(t, c.Client.Delete[api.Workload](ctx, "", "orphan", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	task := awaitTask(t, c, "orphan", func(task api.Task) bool { return len(task.OwnerReferences) == 0 && task.Spec.Stop == "" })
	requireUndisturbed(t, c, "orphan", running)
	harness.Must(t, c.Client.Delete[api.Task](ctx, "", task.Name, metav1.DeleteOptions{}))
	c.AwaitProcesses("orphan", 0)
}
