package apiserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"berth.dev/berth/api"
)

// noValue keeps the columns of a row countable.
const noValue = "-"

// layout is the table of one kind. Its cells follow the columns, then the wide ones.
type layout struct {
	columns, wide []string
	cells         func(obj api.Object, age string) []string
}

func layoutOf[O api.Object](columns, wide string, cells func(obj O, age string) []string) layout {
	split := func(names string) []string { return strings.FieldsFunc(names, func(r rune) bool { return r == ',' }) }
	return layout{split(columns), split(wide), func(obj api.Object, age string) []string { return cells(obj.(O), age) }}
}

var layouts = map[api.Kind]layout{
	api.KindWorkload:   layoutOf("Name,Mode,Ready,Updated,Status,Age", "CPU,Memory,GPU,Command", workloadCells),
	api.KindTask:       layoutOf("Name,Node,Phase,Ready,Attempt,Age", "PID,Address,Ports,GPUs,Detail", taskCells),
	api.KindNode:       layoutOf("Name,Status,Trust,CPU,Memory,GPUs,Age", "Address,Load,Free Memory,Capabilities", nodeCells),
	api.KindCommit:     layoutOf("Name,Phase,Version,Changes,Reason,Age", "Message", commitCells),
	api.KindRevocation: layoutOf("Name,Type,Value,Age", "", revocationCells),
	api.KindNamespace:  layoutOf("Name,Status,Age", "", namespaceCells),
	api.KindSecret:     layoutOf("Name,Type,Data,Age", "", secretCells),
	api.KindEvent:      layoutOf("Last Seen,Type,Reason,Object,Message", "Count,Name", eventCells),
}

func (l layout) definitions() (definitions []metav1.TableColumnDefinition) {
	for i, name := range slices.Concat(l.columns, l.wide) {
		column := metav1.TableColumnDefinition{Name: name, Type: "string"}
		if name == "Name" {
			column.Format = "name"
		}
		if i >= len(l.columns) {
			column.Priority = 1
		}
		definitions = append(definitions, column)
	}
	return definitions
}

func (l layout) row(obj api.Object, now time.Time) (cells []string) {
	since := obj.GetCreationTimestamp()
	if event, ok := obj.(*api.Event); ok && !event.LastTimestamp.IsZero() {
		since = event.LastTimestamp
	}
	for _, cell := range l.cells(obj, duration.HumanDuration(max(0, now.Sub(since.Time)))) {
		cells = append(cells, cmp.Or(cell, noValue))
	}
	return cells
}

func number[N int | int32 | uint32 | uint64](n N) string { return strconv.FormatUint(uint64(n), 10) }

func nonzero[N int | int32 | uint64](n N) string {
	if n == 0 {
		return ""
	}
	return number(n)
}

func workloadCells(w *api.Workload, age string) []string {
	done := w.Status.Ready
	if w.Spec.Mode == api.ModeBatch {
		done = w.Status.Succeeded
	}
	var gpu string
	if request := w.Spec.Resources.GPU; request != nil {
		if gpu = number(request.Units()); request.Fraction() < 1 {
			gpu += fmt.Sprintf("x%g", request.Fraction())
		}
	}
	const maxCommand = 60
	command := []rune(strings.Join(w.Spec.Command, " "))
	if len(command) > maxCommand {
		command = append(command[:maxCommand], '…')
	}
	return []string{
		w.Name, string(w.Spec.Mode), number(done) + "/" + number(w.Status.Desired), number(w.Status.Updated), workloadState(w), age,
		string(w.Spec.Resources.CPU), string(w.Spec.Resources.Memory), gpu, string(command),
	}
}

func workloadState(w *api.Workload) string {
	holds := func(condition string) bool { return meta.IsStatusConditionTrue(w.Status.Conditions, condition) }
	switch schedule := w.Spec.Schedule; {
	case w.DeletionTimestamp != nil:
		return "Deleting"
	case holds(api.ConditionFailed):
		return "Failed"
	case holds(api.ConditionWaiting):
		return "Waiting"
	case schedule != nil && w.Status.Replicas == 0 && schedule.Suspend:
		return "Suspended"
	case schedule != nil && w.Status.Replicas == 0:
		return "Scheduled"
	case w.Spec.Mode == api.ModeBatch && holds(api.ConditionReady):
		return "Succeeded"
	case w.Spec.Mode == api.ModeBatch:
		return "Running"
	case holds(api.ConditionReady):
		return "Ready"
	case w.Status.Updated < w.Status.Replicas:
		return "Updating"
	}
	return "NotReady"
}

func taskCells(t *api.Task, age string) []string {
	ready := "no"
	if t.Spec.Stop == "" && meta.IsStatusConditionTrue(t.Status.Conditions, api.ConditionReady) {
		ready = "yes"
	}
	var ports, gpus []string
	for _, name := range slices.Sorted(maps.Keys(t.Spec.Ports)) {
		ports = append(ports, name+"="+number(t.Spec.Ports[name]))
	}
	for _, index := range t.Spec.GPUs {
		gpus = append(gpus, number(index))
	}
	var unready string
	if condition := meta.FindStatusCondition(t.Status.Conditions, api.ConditionReady); condition != nil {
		unready = condition.Message
	}
	phase, detail := string(t.Status.Phase), cmp.Or(string(t.Spec.Stop), unready, t.Status.Error)
	if refused := meta.FindStatusCondition(t.Status.Conditions, api.ConditionReconciled); refused != nil && refused.Status == metav1.ConditionFalse {
		phase, detail = "refused:"+refused.Reason, cmp.Or(refused.Message, refused.Reason)
	}
	return []string{
		t.Name, t.Spec.Node, phase, ready, number(t.Status.Attempt), age,
		nonzero(t.Status.PID), t.Spec.Address, strings.Join(ports, ","), strings.Join(gpus, ","), detail,
	}
}

func nodeCells(n *api.Node, age string) []string {
	state := string(n.Status.Liveness)
	switch drain := n.Status.Drain; {
	case n.Spec.Drain != nil && drain != nil && drain.Phase != api.DrainExpired:
		state += "," + strings.ToLower(string(drain.Phase))
	case n.Spec.Unschedulable:
		state += ",cordoned"
	}
	var load string
	if n.Status.Load != nil {
		load = strconv.FormatFloat(*n.Status.Load, 'f', 2, 64)
	}
	inventory := n.Status.Inventory
	capabilities := map[string]bool{}
	for _, capability := range inventory.Capabilities {
		capabilities[capability.Name] = true
	}
	return []string{
		n.Name, state, string(n.Spec.Trust), string(inventory.CPU), roughBytes(inventory.Memory), nonzero(len(inventory.GPUs)), age,
		n.Status.Address, load, roughBytes(n.Status.FreeMemory), strings.Join(slices.Sorted(maps.Keys(capabilities)), ","),
	}
}

// roughBytes rounds a probed amount, which is seldom a whole number of any unit.
func roughBytes(amount api.Quantity) string {
	const mebi, gibi = 1 << 20, 1 << 30
	switch bytes := amount.Value(); {
	case bytes >= gibi:
		return strings.TrimSuffix(strconv.FormatFloat(float64(bytes)/gibi, 'f', 1, 64), ".0") + "Gi"
	case bytes >= mebi:
		return strconv.FormatInt(bytes/mebi, 10) + "Mi"
	}
	return string(amount)
}

func commitCells(c *api.Commit, age string) []string {
	return []string{c.Name, string(c.Status.Phase), nonzero(c.Status.Version), number(len(c.Status.Changes)), c.Status.Reason, age, c.Status.Message}
}

func revocationCells(r *api.Revocation, age string) []string {
	return []string{r.Name, string(r.Spec.Type), r.Spec.Value, age}
}

func namespaceCells(n *api.Namespace, age string) []string {
	return []string{n.Name, string(n.Status.Phase), age}
}

func secretCells(s *api.Secret, age string) []string {
	return []string{s.Name, string(s.Type), number(len(s.Data)), age}
}

func eventCells(e *api.Event, age string) []string {
	object := strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name
	return []string{age, e.Type, e.Reason, object, e.Message, number(max(1, e.Count)), e.Name}
}
