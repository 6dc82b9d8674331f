package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

// CheckToStore is for the commands that store what they read. It refuses slips, and documents that disagree with each other.
func CheckToStore(documents []Document) error {
	var errs []error
	for _, d := range documents {
		errs = append(errs, d.slips...)
	}
	errs = append(errs, missingKeys(documents)...)
	return errors.Join(append(errs[:min(len(errs), maxProblems)], checkOrder(documents))...)
}

// missingKeys holds each secretEnv to the Secrets beside it, which replace the cluster's.
func missingKeys(documents []Document) (errs []error) {
	keysOf := map[string][]string{}
	for _, d := range documents {
		if secret, ok := d.Object.(*api.Secret); ok {
			keysOf[api.Key(secret.Namespace, secret.Name)] = slices.Sorted(maps.Keys(secret.Data))
		}
	}
	for _, d := range documents {
		workload, ok := d.Object.(*api.Workload)
		if !ok {
			continue
		}
		for _, name := range workload.Spec.SecretNames() {
			keys, beside := keysOf[api.Key(workload.Namespace, name)]
			if missing := workload.Spec.MissingKey(name, keys); beside && missing != "" {
				errs = append(errs, fmt.Errorf("%s: spec.%s", d, missing))
			}
		}
	}
	return errs
}

// checkOrder finds workloads that wait for each other, which no dry run of one of them shows.
func checkOrder(documents []Document) error {
	var keys []string
	after, where := map[string][]string{}, map[string]Document{}
	for _, d := range documents {
		if workload, ok := d.Object.(*api.Workload); ok && len(workload.Spec.After) > 0 {
			key := api.Key(workload.Namespace, workload.Name)
			keys, where[key] = append(keys, key), d
			for _, name := range workload.Spec.After {
				after[key] = append(after[key], api.Key(workload.Namespace, name))
			}
		}
	}
	if loop := authority.Cycle(keys, func(key string) []string { return after[key] }); loop != nil {
		return fmt.Errorf("%s: spec.after: these wait for each other in a cycle: %s", where[loop[0]], strings.Join(loop, " -> "))
	}
	return nil
}
