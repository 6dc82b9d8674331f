package display

import (
	"testing"

	"berth.dev/berth/api"
)

func TestDiff(t *testing.T) {
	spec := func(version string) *api.WorkloadSpec {
		s := &api.WorkloadSpec{Command: []string{"./serve"}, Env: map[string]string{"VERSION": version}}
		s.Default()
		return s
	}
	for want, diff := range map[string]api.Diff{
		"@@ -1,6 +1,6 @@\n command:\n - ./serve\n env:\n-  VERSION: \"1\"\n+  VERSION: \"2\"\n mode: Service\n replicas: 1": {Before: spec("1"), After: spec("2")},
		"@@ -0,0 +1,6 @@\n+command:\n+- ./serve\n+env:\n+  VERSION: a\\u202eb\n+mode: Service\n+replicas: 1":                {After: spec("a\u202eb")},
	} {
		if got := Diff(diff); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}
