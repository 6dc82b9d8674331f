package cli

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// ref names one object or, without a name, all of a kind.
type ref struct {
	kind            api.Kind
	namespace, name string
}

func (r ref) String() string { return r.kind.Resource().Singular() + "/" + r.name }

func refTo(obj api.Object) ref { return ref{client.KindOf(obj), obj.GetNamespace(), obj.GetName()} }

// ref names an object in the command's namespace.
func (a *app) ref(kind api.Kind, name string) ref {
	if kind.Resource().Namespaced {
		return ref{kind, a.namespace(), name}
	}
	return ref{kind, "", name}
}

func parseKind(command, name string) (api.Kind, error) {
	if resource, ok := api.FindResource(strings.TrimSuffix(name, "."+api.Group)); ok {
		return resource.Kind, nil
	}
	var kinds []string
	for _, resource := range api.Resources {
		kinds = append(kinds, resource.Plural)
	}
	return "", usagef("unknown kind %q; the kinds are %s\n%s", name, strings.Join(kinds, ", "), kindHint(command, name))
}

// parseRefs reads "KIND[,KIND...] [NAME...]" or "KIND/NAME...". It leaves the namespace to the caller.
func parseRefs(command string, args []string) (refs []ref, err error) {
	if strings.Contains(args[0], "/") {
		for _, arg := range args {
			kindName, name, _ := strings.Cut(arg, "/")
			if name == "" {
				return nil, usagef("%q is not KIND/NAME; write every argument that way, or none", arg)
			}
			kind, err := parseKind(command, kindName)
			if err != nil {
				return nil, err
			}
			refs = append(refs, ref{kind: kind, name: name})
		}
		return refs, nil
	}
	kinds := args[0]
	if kinds == "all" {
		kinds = "workloads,tasks"
	}
	for kindName := range strings.SplitSeq(kinds, ",") {
		kind, err := parseKind(command, kindName)
		if err != nil {
			return nil, err
		}
		if len(args) == 1 {
			refs = append(refs, ref{kind: kind})
		}
		for _, name := range args[1:] {
			if name == "" {
				return nil, usagef("a name is empty")
			}
			refs = append(refs, ref{kind: kind, name: name})
		}
	}
	return refs, nil
}

// nameOf accepts NAME, and KIND/NAME as other commands print it.
func nameOf(kind api.Kind, arg string) string {
	prefix, name, _ := strings.Cut(arg, "/")
	if resource, _ := api.FindResource(prefix); resource.Kind == kind && name != "" {
		return name
	}
	return arg
}

// lacksNamespace is false unless the cluster says so. A user of one namespace may not ask.
func lacksNamespace(ctx context.Context, c *client.Client, namespace string) bool {
	if namespace == "" || namespace == api.DefaultNamespace {
		return false
	}
	_, err := c.Get[api.Namespace](ctx, "", namespace)
	return apierrors.IsNotFound(err)
}

// findWorkloadOrTask returns a *api.Workload or a *api.Task. A workload wins, unless arg is task/NAME.
func (a *app) findWorkloadOrTask(ctx context.Context, c *client.Client, arg string) (api.Object, error) {
	for _, kind := range []api.Kind{api.KindWorkload, api.KindTask} {
		if name := nameOf(kind, arg); !strings.Contains(name, "/") {
			if obj, err := c.GetObject(ctx, kind, a.namespace(), name); !apierrors.IsNotFound(err) {
				return obj, err
			}
		}
	}
	return nil, fmt.Errorf("workload or task %q not found in namespace %s; `berth get workloads,tasks%s` lists them", arg, a.namespace(), inNamespace(a.namespace()))
}
