package cli

import "testing"

func TestDevSuggestsOnlyAnExampleThatExists(t *testing.T) {
	for example, want := range map[string]string{
		"../../examples/hello.yaml": "commit -f ../../examples/hello.yaml",
		"examples/hello.yaml":       "run -- uname -a",
	} {
		if got := firstWork(example); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
