package api

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Limits on what clients write. docs/limits.md lists them.
const (
	MaxReplicas        = 1_000_000
	MaxGangReplicas    = 10_000
	MaxCommitWorkloads = 10_000
	MaxWorkloadName    = 63 // it is also a label's value
	// MaxEntries bounds each list and map that has no limit of its own.
	MaxEntries = 1024
	// MaxArguments bounds a command.
	MaxArguments = 16_384
	// MaxArgumentBytes bounds one argument or variable. Linux refuses any of 128 KiB.
	MaxArgumentBytes = 127 << 10
	// MaxDataBytes bounds, each in total, a command, an environment, a workload's files, a selector and a Secret.
	MaxDataBytes = 1 << 20
	// MaxNameBytes bounds free-form names, such as a capability's or a GPU model's.
	MaxNameBytes = 253
	// MaxTextBytes bounds paths, URLs and messages.
	MaxTextBytes = 4096
	// MaxCapacity bounds the operator's own unit of work, so that milli-units fit an integer.
	MaxCapacity = 1e12
	// MaxUnits bounds the count of one capability.
	MaxUnits = 1_000_000
	// MinGPUShare is the unit in which shares are counted.
	MinGPUShare = 0.001
)

var (
	metadataPath = field.NewPath("metadata")
	specPath     = field.NewPath("spec")
)

// Default fills in what readers expect to see, and gives values that are compared as text one spelling.
func Default(obj Object) {
	switch obj := obj.(type) {
	case *Workload:
		defaultWorkloadSpec(&obj.Spec)
	case *Commit:
		for i := range obj.Spec.Workloads {
			defaultWorkloadSpec(&obj.Spec.Workloads[i].Spec)
		}
	case *Revocation:
		if obj.Spec.Type == RevokeArtifact {
			obj.Spec.Value = strings.ToLower(obj.Spec.Value)
		}
	case *Secret:
		obj.Type = cmp.Or(obj.Type, corev1.SecretTypeOpaque)
		for key, value := range obj.StringData {
			if obj.Data == nil {
				obj.Data = map[string][]byte{}
			}
			obj.Data[key] = []byte(value)
		}
		obj.StringData = nil
	}
}

func defaultWorkloadSpec(spec *WorkloadSpec) {
	spec.Default()
	if spec.Artifact != nil {
		artifact := *spec.Artifact // it may be shared with a stored spec
		artifact.SHA256 = strings.ToLower(artifact.SHA256)
		spec.Artifact = &artifact
	}
}

// Validate checks an object that has been through Default and, if its kind has one, been given its namespace.
// It checks the status of a Node or Task too, which a simulation reads. No error holds a Secret's data.
func Validate(obj Object) field.ErrorList {
	var c checker
	switch obj := obj.(type) {
	case *Workload:
		c.metadata(obj, KindWorkload, workloadName)
		c.workloadSpec(&obj.Spec, specPath)
		c.notAfterItself(obj.Name, &obj.Spec, specPath)
	case *Commit:
		c.metadata(obj, KindCommit, apivalidation.NameIsDNSSubdomain)
		c.commitSpec(&obj.Spec, specPath)
	case *Task:
		c.metadata(obj, KindTask, apivalidation.NameIsDNSSubdomain)
		c.task(obj)
	case *Node:
		c.metadata(obj, KindNode, apivalidation.NameIsDNSSubdomain)
		c.nodeSpec(&obj.Spec, specPath)
		c.nodeStatus(&obj.Status, statusPath)
	case *Revocation:
		c.metadata(obj, KindRevocation, apivalidation.NameIsDNSSubdomain)
		c.revocationSpec(obj.Spec, specPath)
	case *Namespace:
		c.metadata(obj, KindNamespace, apivalidation.ValidateNamespaceName)
	case *Secret:
		c.metadata(obj, KindSecret, apivalidation.NameIsDNSSubdomain)
		c.secretData(obj.Data, field.NewPath("data"))
	}
	return c.errs
}

func (c *checker) metadata(obj Object, kind Kind, name apivalidation.ValidateNameFunc) {
	if obj.GetName() == "" {
		c.required(metadataPath.Child("name"), "give the "+string(kind)+" a name")
	} else if c.entries(metadataPath.Child("labels"), len(obj.GetLabels()), MaxEntries) &&
		c.entries(metadataPath.Child("finalizers"), len(obj.GetFinalizers()), MaxEntries) &&
		c.entries(metadataPath.Child("ownerReferences"), len(obj.GetOwnerReferences()), MaxEntries) {
		c.add(apivalidation.ValidateObjectMetaAccessor(obj, kind.Resource().Namespaced, name, metadataPath)...)
	}
}

func workloadName(name string, prefix bool) []string {
	if len(name) > MaxWorkloadName {
		return []string{validation.MaxLenError(MaxWorkloadName)}
	}
	return apivalidation.NameIsDNSSubdomain(name, prefix)
}

func (c *checker) labels(path *field.Path, labels map[string]string) {
	if c.entries(path, len(labels), MaxEntries) {
		c.add(metavalidation.ValidateLabels(labels, path)...)
	}
}

func (c *checker) commitSpec(spec *CommitSpec, path *field.Path) {
	c.positiveDuration(path.Child("deadline"), spec.Deadline)
	if spec.Revert != nil && (spec.Prune || len(spec.Workloads) > 0) {
		c.forbidden(path.Child("revert"), "a revert plans the whole catalog; leave out workloads and prune")
	}
	names := map[string]bool{}
	for at, w := range c.list(path.Child("workloads"), spec.Workloads, MaxCommitWorkloads) {
		c.form(at.Child("name"), w.Name, workloadName(w.Name, false))
		c.distinct(at.Child("name"), names, w.Name)
		c.labels(at.Child("labels"), w.Labels)
		c.add(apivalidation.ValidateAnnotations(w.Annotations, at.Child("annotations"))...)
		c.workloadSpec(&w.Spec, at.Child("spec"))
		c.notAfterItself(w.Name, &w.Spec, at.Child("spec"))
	}
}

func (c *checker) task(task *Task) {
	spec := &task.Spec
	c.form(specPath.Child("workload"), spec.Workload, workloadName(spec.Workload, false))
	c.form(specPath.Child("node"), spec.Node, validation.IsDNS1123Subdomain(spec.Node))
	c.between(specPath.Child("index"), spec.Index, 0, MaxReplicas)
	c.resources(&spec.Resources, specPath.Child("resources"))
	gpus := map[int32]bool{}
	for at, index := range c.list(specPath.Child("gpus"), spec.GPUs, MaxEntries) {
		c.gpuIndex(at, gpus, index)
	}
	for _, name := range c.keys(specPath.Child("ports"), spec.Ports) {
		c.between(specPath.Child("ports").Key(name), spec.Ports[name], 1, maxPort)
	}
	for at, device := range c.list(specPath.Child("devices"), spec.Devices, MaxEntries) {
		c.capability(at, device.Name, device.Attributes)
		c.between(at.Child("count"), device.Count, 0, MaxUnits)
	}
	if !reflect.ValueOf(task.Status).IsZero() {
		c.add(task.Status.Validate(statusPath)...)
	}
}

func (c *checker) revocationSpec(spec RevocationSpec, path *field.Path) {
	if spec.Type == "" {
		c.required(path.Child("type"), "write node, package, signer, artifact, user or token")
	}
	c.oneOf(path.Child("type"), spec.Type, RevokeNode, RevokePackage, RevokeSigner, RevokeArtifact, RevokeUser, RevokeToken)
	// A value that nothing can have would bar nothing, and say nothing of it.
	switch value := path.Child("value"); spec.Type {
	case RevokeArtifact:
		c.sha256(value, spec.Value)
	case RevokeSigner:
		c.signer(value, spec.Value)
	case RevokeNode:
		c.form(value, spec.Value, validation.IsDNS1123Subdomain(spec.Value))
	default:
		c.name(value, spec.Value)
	}
}

func (c *checker) secretData(data map[string][]byte, path *field.Path) {
	if !c.entries(path, len(data), MaxEntries) {
		return
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		// The key is left out of the error, because a mistyped line puts the value there.
		if len(validation.IsConfigMapKey(key)) > 0 {
			c.forbidden(path, "each key becomes a file name: use up to 253 letters, digits, '-', '_' and '.', and no leading '..'")
			return
		}
		size += len(data[key])
	}
	c.size(path, size, MaxDataBytes)
}
