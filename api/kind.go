package api

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Names that berth's resources share.
const (
	Group        = "berth.dev"
	Version      = "v1"
	GroupVersion = Group + "/" + Version

	// DefaultNamespace always exists.
	DefaultNamespace = "default"
	// WorkloadLabel is on every Task, and names its Workload.
	WorkloadLabel = Group + "/workload"
)

// The core kinds are Kubernetes' own.
type (
	Namespace = corev1.Namespace
	Secret    = corev1.Secret
	Event     = corev1.Event
)

// Object is a pointer to any resource.
type Object interface {
	metav1.Object
	metav1.ObjectMetaAccessor
	GetObjectKind() schema.ObjectKind
}

// Kind names a type of resource.
type Kind string

// The kinds that berth serves.
const (
	KindWorkload   Kind = "Workload"
	KindTask       Kind = "Task"
	KindCommit     Kind = "Commit"
	KindNode       Kind = "Node"
	KindRevocation Kind = "Revocation"
	KindNamespace  Kind = "Namespace"
	KindSecret     Kind = "Secret"
	KindEvent      Kind = "Event"
)

// Resource says how a kind is addressed.
type Resource struct {
	Kind       Kind
	Group      string // empty for core kinds
	Plural     string
	ShortNames []string
	Namespaced bool
	New        func() Object
}

// Resources lists every kind.
var Resources = []Resource{
	{KindWorkload, Group, "workloads", []string{"wl"}, true, func() Object { return new(Workload) }},
	{KindTask, Group, "tasks", nil, true, func() Object { return new(Task) }},
	{KindCommit, Group, "commits", nil, true, func() Object { return new(Commit) }},
	{KindNode, Group, "nodes", []string{"no"}, false, func() Object { return new(Node) }},
	{KindRevocation, Group, "revocations", nil, false, func() Object { return new(Revocation) }},
	{KindNamespace, "", "namespaces", []string{"ns"}, false, func() Object { return new(Namespace) }},
	{KindSecret, "", "secrets", nil, true, func() Object { return new(Secret) }},
	{KindEvent, "", "events", []string{"ev"}, true, func() Object { return new(Event) }},
}

// Resource describes k. It is the zero value for a kind that berth does not have.
func (k Kind) Resource() Resource {
	for _, r := range Resources {
		if r.Kind == k {
			return r
		}
	}
	return Resource{}
}

// FindResource looks a resource up by its kind, plural or short name, in any case.
func FindResource(name string) (Resource, bool) {
	name = strings.ToLower(name)
	for _, r := range Resources {
		if name == r.Plural || name == r.Singular() || slices.Contains(r.ShortNames, name) {
			return r, true
		}
	}
	return Resource{}, false
}

// Singular is the kind in lower case.
func (r Resource) Singular() string { return strings.ToLower(string(r.Kind)) }

// GroupVersionKind is the type as Kubernetes' libraries name it.
func (r Resource) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: Version, Kind: string(r.Kind)}
}

// GroupResource is the resource as Kubernetes' errors name it.
func (r Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Plural}
}

// TypeMeta is the apiVersion and kind of the resource's objects.
func (r Resource) TypeMeta() metav1.TypeMeta {
	if r.Group == "" {
		return metav1.TypeMeta{APIVersion: Version, Kind: string(r.Kind)}
	}
	return metav1.TypeMeta{APIVersion: GroupVersion, Kind: string(r.Kind)}
}

// List is a page of objects of one kind.
type List[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

// Key identifies an object among those of its kind, and orders lists.
func Key(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}
