package api

import "testing"

func TestModelMatches(t *testing.T) {
	for _, c := range []struct {
		requested, model string
		want             bool
	}{
		{"T4", "Tesla T4", true},
		{"Tesla T4", "T4", true},
		{"a100", "NVIDIA A100-SXM4-40GB", true},
		{"H100", "H100 80GB HBM3", true},
		{"RTX 4090", "NVIDIA GeForce RTX 4090", true},
		{"A10", "A100-SXM4-40GB", false},
		{"A10", "A10G", false},
		{"A100-SXM4-80GB", "A100", false},
		{"T4", "", false},
	} {
		if got := ModelMatches(c.requested, c.model); got != c.want {
			t.Errorf("ModelMatches(%q, %q) = %v", c.requested, c.model, got)
		}
	}
}
