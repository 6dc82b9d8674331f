// Package display turns what users wrote into text that is safe to show to people.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
)

// Line makes text safe for one line of a terminal.
func Line(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}

// Lines is Line for text that keeps its newlines.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// Diff shows the change to a workload's spec as the hunks of a unified diff of its YAML.
// Each line starts with "@@", "+", "-" or a space, and there is no newline at the end.
func Diff(diff api.Diff) string {
	unified := udiff.Unified("before", "after", specText(diff.Before), specText(diff.After))
	_, hunks, _ := strings.Cut(unified, "+++ after\n")
	return Lines(strings.TrimSuffix(hunks, "\n"))
}

func specText(spec *api.WorkloadSpec) string {
	if spec == nil {
		return ""
	}
	text, err := yaml.Marshal(spec)
	if err != nil {
		return fmt.Sprintln(err)
	}
	return string(text)
}
