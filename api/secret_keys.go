package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// MissingKey says which key secretEnv takes from this Secret that is not among its sorted keys, or is empty.
// It names none of those keys: they are sealed with the Secret, and viewers read what it says.
func (s *WorkloadSpec) MissingKey(secret string, keys []string) string {
	for _, variable := range slices.Sorted(maps.Keys(s.SecretEnv)) {
		name, key, _ := strings.Cut(s.SecretEnv[variable], "/")
		if _, found := slices.BinarySearch(keys, key); found || name != secret {
			continue
		}
		return fmt.Sprintf("secretEnv.%s needs the key %s, which secret %s lacks", variable, key, secret)
	}
	return ""
}
