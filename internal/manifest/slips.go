package manifest

import (
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

// slipsOf finds what is valid, so that a cluster may hold it, but what nobody who writes a file means.
// It leaves them out of the reader's errors, for CheckToStore.
func (r *reader) slipsOf(n *node, obj api.Object) []error {
	w, ok := obj.(*api.Workload)
	if !ok {
		return nil
	}
	found := LacksUnit(w.Spec.Resources.Memory, "spec.resources.memory")
	if gpu := w.Spec.Resources.GPU; gpu != nil {
		found = append(found, LacksUnit(gpu.Memory, "spec.resources.gpu.memory")...)
	}
	if len(found) == 0 {
		return nil
	}
	apart := reader{file: r.file}
	apart.locate(n, found)
	apart.flush(fmt.Sprintf("%s %q: ", api.KindWorkload, w.Name))
	return apart.errs
}

// LacksUnit finds less than a mebibyte, written as a bare number: other schedulers count in megabytes.
func LacksUnit(amount api.Quantity, path string) field.ErrorList {
	if count, err := strconv.Atoi(string(amount)); err != nil || count == 0 || count >= 1<<20 {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath(path), string(amount), fmt.Sprintf("is counted in bytes: add a suffix, as in %sMi or %[1]sGi", amount))}
}
