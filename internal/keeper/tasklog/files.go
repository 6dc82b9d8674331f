// Package tasklog keeps the output of tasks on disk, within bounds. The keeper writes it, and the agent reads the files.
//
// A task has a directory, named by its id in base 36. A file in it is named ATTEMPT-OFFSET.log, and holds that
// attempt's output from that byte on. A gap between two files is output that was rotated away or could not be written.
package tasklog

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

const nameFormat = "%d-%d.log"

// segment is one file.
type segment struct {
	attempt uint32
	offset  int64
}

func (s segment) path(taskDir string) string {
	return filepath.Join(taskDir, fmt.Sprintf(nameFormat, s.attempt, s.offset))
}

func (s segment) compare(t segment) int {
	return cmp.Or(cmp.Compare(s.attempt, t.attempt), cmp.Compare(s.offset, t.offset))
}

func taskDir(dir string, task uint64) string { return filepath.Join(dir, strconv.FormatUint(task, 36)) }

// list gives a task's segments, oldest first.
func list(taskDir string) []segment {
	entries, _ := os.ReadDir(taskDir) // no directory, no output
	var segments []segment
	for _, entry := range entries {
		var s segment
		if _, err := fmt.Sscanf(entry.Name(), nameFormat, &s.attempt, &s.offset); err == nil {
			segments = append(segments, s)
		}
	}
	slices.SortFunc(segments, segment.compare)
	return segments
}
