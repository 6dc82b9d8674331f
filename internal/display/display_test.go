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

func TestAFileIsComparedLineByLine(t *testing.T) {
	spec := func(content string) *api.WorkloadSpec {
		return &api.WorkloadSpec{Command: []string{"make"}, Files: map[string]string{"Makefile": content}}
	}
	for want, diff := range map[string]api.Diff{
		"@@ -3,4 +3,4 @@\n files:\n   Makefile: |\n     all: \n-    \\tcc a.c\n+    \\tcc b.c":     {Before: spec("all: \n\tcc a.c\n"), After: spec("all: \n\tcc b.c\n")},
		"@@ -1,5 +1,5 @@\n command:\n - make\n files:\n-  Makefile: |\n+  Makefile: |-\n     all:": {Before: spec("all:\n"), After: spec("all:")},
		"@@ -1,4 +0,0 @@\n-command:\n-- make\n-files:\n-  Makefile: |-":                            {Before: spec("")},
	} {
		if got := Diff(diff); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestOnlyGraphicCharactersPass(t *testing.T) {
	const text = "a\n\x1b[2J\x7f é\u202e\xff\n"
	if line, lines := Line(text), Lines(text); line != `a\n\x1b[2J\x7f é\u202e�\n` || lines != "a\n"+`\x1b[2J\x7f é\u202e�`+"\n" {
		t.Errorf("got %q and %q", line, lines)
	}
}
