package display

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
)

// Diff shows the change to a workload's spec as the hunks of a unified diff of its YAML.
// Each line starts with "@@", "+", "-" or a space, and there is no newline at the end.
func Diff(diff api.Diff) string {
	before, after := specText(diff.Before), specText(diff.After)
	var hunks string
	switch {
	case before == "": // a search for common lines would take most of the time
		hunks = fmt.Sprintf("@@ -0,0 +1,%d @@\n%s", strings.Count(after, "\n"), prefixed("+", after))
	case after == "":
		hunks = fmt.Sprintf("@@ -1,%d +0,0 @@\n%s", strings.Count(before, "\n"), prefixed("-", before))
	default:
		_, hunks, _ = strings.Cut(udiff.Unified("before", "after", before, after), "+++ after\n")
	}
	return Lines(strings.TrimSuffix(hunks, "\n"))
}

// specText ends with the files, line by line. The YAML writer is slow over them, and folds
// one that has a tab or a trailing space, so that a small change to it would show as a large one.
func specText(spec *api.WorkloadSpec) string {
	if spec == nil {
		return ""
	}
	rest := *spec
	rest.Files = nil
	fields, err := yaml.Marshal(rest)
	if err != nil {
		return fmt.Sprintln(err)
	}
	parts := []string{string(fields)}
	if len(spec.Files) > 0 {
		parts = append(parts, "files:\n")
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Files)) {
		content, style := spec.Files[name], "|"
		if !strings.HasSuffix(content, "\n") {
			style = "|-"
		}
		parts = append(parts, "  "+Line(name)+": "+style+"\n", prefixed("    ", content))
	}
	return strings.Join(parts, "")
}

// prefixed starts each line with the prefix, and ends the last with a newline.
func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n"+prefix) + "\n"
}
