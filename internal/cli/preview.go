package cli

import (
	"cmp"
	"fmt"
	"strings"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/display"
)

func (a *app) printDiffs(diffs []api.Diff) {
	for i, diff := range diffs {
		if i > 0 {
			a.printf("")
		}
		a.printf("%s workload/%s\n%s", diff.Action, diff.Workload, display.Diff(diff))
	}
}

// printPreview ends a dry run. It fails, with this verdict, if the preview has a problem.
func (a *app) printPreview(preview *api.Preview, verdict string) error {
	var err error
	if a.structured() {
		err = a.printData(preview)
	} else {
		err = a.printPreviewText(preview)
	}
	if err == nil && len(preview.Problems) > 0 {
		return fmt.Errorf("%s:\n  %s", verdict, strings.Join(preview.Problems, "\n  "))
	}
	return err
}

func (a *app) printPreviewText(preview *api.Preview) error {
	a.printDiffs(preview.Diffs)
	t := newTable(a.stdout)
	if len(preview.Tasks) > 0 {
		if len(preview.Diffs) > 0 {
			t.row()
		}
		t.row("WORKLOAD", "INDEX", "TASK", "WOULD")
	}
	for _, change := range preview.Tasks {
		workload := strings.TrimPrefix(api.Key(change.Namespace, change.Workload), a.namespace()+"/")
		t.row(workload, change.Index, cmp.Or(change.Task, "-"), describeTaskChange(change))
	}
	if len(preview.Gaps) > 0 {
		t.row()
	}
	for _, gap := range preview.Gaps {
		t.row("Gap in " + gap)
	}
	if err := t.Flush(); err != nil {
		return err
	}
	if a.progressf("Dry run: nothing was changed."); len(preview.Diffs) > 0 && preview.Parent != nil {
		a.progressf("To commit only if the catalog is still as shown, add --parent %d.", *preview.Parent)
	}
	return nil
}

func describeTaskChange(change api.TaskChange) string {
	order := ""
	if change.StopsFirst {
		order = ", stopping first"
	}
	switch change.Action {
	case api.TaskStart:
		return "start on " + change.To
	case api.TaskStop:
		return "stop on " + change.From
	case api.TaskReplace:
		return "be replaced on " + change.To + order
	case api.TaskMove:
		return "move from " + change.From + " to " + change.To + order
	case api.TaskQueue:
		return "start when there is room" + order
	case api.TaskFinish:
		return "run on " + change.From + " until it ends, or the deadline"
	case api.TaskStay:
		return "find no room"
	}
	return string(change.Action)
}
