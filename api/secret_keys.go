package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxNamedKeys bounds the keys that one message lists.
const maxNamedKeys = 20

// MissingKey says which key secretEnv takes from this Secret that is not among its sorted keys, or is empty.
func (s *WorkloadSpec) MissingKey(secret string, keys []string) string {
	for _, variable := range slices.Sorted(maps.Keys(s.SecretEnv)) {
		name, key, _ := strings.Cut(s.SecretEnv[variable], "/")
		if _, found := slices.BinarySearch(keys, key); found || name != secret {
			continue
		}
		has := "no keys"
		if len(keys) > 0 {
			has = "only " + strings.Join(keys[:min(len(keys), maxNamedKeys)], ", ")
		}
		if more := len(keys) - maxNamedKeys; more > 0 {
			has += fmt.Sprintf(" and %d more", more)
		}
		return fmt.Sprintf("secretEnv.%s needs the key %s of secret %s, which has %s", variable, key, secret, has)
	}
	return ""
}
