package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// withAdvice is the text of an error that any command can meet, with what to do next.
func (a *app) withAdvice(command string, err error) string {
	if errors.Is(err, client.ErrUnavailable) {
		path, _ := a.kubeconfigPath() // it has been read
		return fmt.Sprintf("%v\nCheck that the servers in %s are running, and still have those addresses. `berth status` needs only one of them", err, path)
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(status) || status.ErrStatus.Details == nil {
		return err.Error()
	}
	resource, known := api.FindResource(status.ErrStatus.Details.Kind)
	if !known {
		return err.Error()
	}
	list := resource.Plural
	if resource.Namespaced {
		list += inNamespace(a.namespace())
	}
	// The advice goes beside its cause, which need not be the last line.
	text := strings.Replace(err.Error(), status.Error(), fmt.Sprintf("%s; `berth get %s` lists them", status, list), 1)
	if resource.Kind == api.KindNamespace && !slices.Contains([]string{"get", "describe", "delete"}, command) {
		text += creationAdvice(status.ErrStatus.Details.Name)
	}
	return text
}

// creationAdvice is a line that says how to create a Namespace, unless none could have the name.
func creationAdvice(namespace string) string {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return ""
	}
	return "\nAn operator of the whole cluster can create it: echo '{apiVersion: v1, kind: Namespace, metadata: {name: " + namespace + "}}' | berth apply -f -"
}

// pinningAdvice is a line for work whose nearest miss is a node's tier, as on a new cluster, where every node is paired.
func pinningAdvice(nearestMiss string) string {
	if !strings.Contains(nearestMiss, "needs to be "+string(api.TrustPinned)) {
		return ""
	}
	return "\nOnly pinned nodes get Secrets, or work with minTrust: pinned. An admin pins them with `berth trust NODE... pinned`"
}

// withVersionAdvice is for a request about a version, which is a bad one if the history does not have it.
func withVersionAdvice(err error, namespace string) error {
	if !apierrors.IsBadRequest(err) {
		return err
	}
	return fmt.Errorf("%w; `berth history%s` lists the versions", err, inNamespace(namespace))
}

// withTasksAdvice is for a task that is not found, because its name is a workload's.
func withTasksAdvice(ctx context.Context, c *client.Client, refs []ref, err error) error {
	for _, r := range refs {
		if r.kind != api.KindTask || r.name == "" || !apierrors.IsNotFound(err) {
			continue
		}
		if _, absent := c.Get[api.Workload](ctx, r.namespace, r.name); absent == nil {
			return fmt.Errorf("%w\n%s is a workload; `berth get tasks -l %s=%[2]s%[4]s` lists its tasks", err, r.name, api.WorkloadLabel, inNamespace(r.namespace))
		}
	}
	return err
}

// inNamespace is what a suggested command needs, to act where this one did.
func inNamespace(namespace string) string {
	if namespace == api.DefaultNamespace {
		return ""
	}
	return " -n " + namespace
}
