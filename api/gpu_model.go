package api

import "strings"

// GPUModel is a GPU's product name without its brand: "Tesla T4" is T4, and "NVIDIA A10" is A10.
func GPUModel(name string) string {
	for _, brand := range []string{"NVIDIA ", "Tesla ", "GeForce "} {
		if len(name) > len(brand) && strings.EqualFold(name[:len(brand)], brand) {
			name = name[len(brand):]
		}
	}
	return name
}

// ModelMatches reports whether a requested GPU model names a device's: in full or by its first words, whatever
// the brand and case. A100 matches A100-SXM4-40GB, and A10 matches neither that nor A10G.
func ModelMatches(requested, model string) bool {
	requested, model = GPUModel(requested), GPUModel(model)
	n := len(requested)
	return n <= len(model) && strings.EqualFold(model[:n], requested) && (n == len(model) || model[n] == ' ' || model[n] == '-')
}
