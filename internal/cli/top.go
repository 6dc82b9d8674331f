package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/metrics"
)

// sampleTime lies between the two readings from which a task's use of CPU follows.
const sampleTime = time.Second

func (a *app) topCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "top [NODE]",
		Short: "Show how full the nodes are, or what one node's tasks use",
		Long: `Without NODE, lists what is claimed on each node, the fullest first, beside its load, its free memory and how busy its GPUs are.
With NODE, measures the CPU and memory of each of its tasks for a second, and lists its GPUs.`,
		Example: "  berth top\n  berth top n1\n  watch berth top",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(func(c *client.Client) error {
				if len(args) == 0 {
					return a.topNodes(cmd.Context(), c)
				}
				nodes, err := findNodes(cmd.Context(), c, args)
				if apierrors.IsNotFound(err) {
					return fmt.Errorf("%w\n`berth top` alone shows every node, and `berth top NODE` the tasks on one", err)
				} else if err != nil {
					return err
				}
				return a.topTasks(cmd.Context(), c, nodes[0])
			})
		},
	}
}

func fraction(c api.Claims) float64 { return float64(c.Claimed) / float64(max(1, c.Total)) }

func gpuFraction(gpus []api.GPUUsage) (mean float64) {
	for _, gpu := range gpus {
		mean += gpu.Claimed / float64(len(gpus))
	}
	return mean
}

// meanUtilization is that of the GPUs that were measured, and nil if none was.
func meanUtilization(gpus []api.GPUUsage) *float64 {
	var sum, measured float64
	for _, gpu := range gpus {
		if gpu.Utilization != nil {
			sum, measured = sum+*gpu.Utilization, measured+1
		}
	}
	if measured == 0 {
		return nil
	}
	return new(sum / measured)
}

func ifMeasured[T any](figure *T, write func(T) string) string {
	if figure == nil {
		return "-"
	}
	return write(*figure)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func (a *app) topNodes(ctx context.Context, c *client.Client) error {
	usage, err := c.Usage(ctx)
	if err != nil {
		return err
	}
	fullness := func(n api.NodeUsage) float64 {
		return max(fraction(n.MilliCPU), fraction(n.Memory), gpuFraction(n.GPUs))
	}
	slices.SortStableFunc(usage.Items, func(a, b api.NodeUsage) int { return cmp.Compare(fullness(b), fullness(a)) })
	if a.structured() {
		return a.printData(itemsOf(usage.Items))
	}
	t := newTable(a.stdout)
	t.row("NODE", "LIVENESS", "TASKS", "CPU CLAIMED", "MEMORY CLAIMED", "GPUS CLAIMED", "LOAD", "FREE MEMORY", "GPUS BUSY")
	for _, n := range usage.Items {
		gpus := "-"
		if len(n.GPUs) > 0 {
			gpus = a.gauge(gpuFraction(n.GPUs), fmt.Sprint(len(n.GPUs)))
		}
		cpu, memory := a.gauge(fraction(n.MilliCPU), string(api.MilliCores(n.MilliCPU.Total))), a.gauge(fraction(n.Memory), roughly(n.Memory.Total))
		t.row(n.Name, n.Liveness, n.Tasks, cpu, memory, gpus, ifMeasured(n.Load, percent), ifMeasured(n.FreeMemory, roughly), ifMeasured(meanUtilization(n.GPUs), percent))
	}
	return t.Flush()
}

// gauge writes "25% of 8", and on a terminal a bar before it.
func (a *app) gauge(share float64, total string) string {
	if !isTerminal(a.stdout) {
		return fmt.Sprintf("%.0f%% of %s", 100*share, total)
	}
	return fmt.Sprintf("%s %3.0f%% of %s", bar(share, 8), 100*share, total)
}

func roughly(bytes int64) string {
	if bytes >= 1<<30 {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(bytes)/(1<<30)), ".0") + "Gi"
	}
	return fmt.Sprint(bytes>>20, "Mi")
}

// taskUse is what one task's processes take.
type taskUse struct {
	Namespace string `json:"namespace"`
	Task      string `json:"task"`
	MilliCPU  int64  `json:"milliCPU"`
	Memory    int64  `json:"memory"`

	cpuSeconds float64
}

// measureTasks returns each running task's figures, by api.Key.
func measureTasks(ctx context.Context, c *client.Client, node string) (map[string]*taskUse, error) {
	text, err := c.NodeMetrics(ctx, node)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("the metrics of node %s: %w", node, err)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	uses := map[string]*taskUse{}
	for _, sample := range samples {
		name, namespace, task := sample.Metric[model.MetricNameLabel], string(sample.Metric["namespace"]), string(sample.Metric["task"])
		key := api.Key(namespace, task)
		use := cmp.Or(uses[key], &taskUse{Namespace: namespace, Task: task})
		switch name {
		case metrics.TaskCPUSeconds:
			uses[key], use.cpuSeconds = use, float64(sample.Value)
		case metrics.TaskMemoryBytes:
			uses[key], use.Memory = use, int64(sample.Value)
		}
	}
	return uses, err
}

func (a *app) topTasks(ctx context.Context, c *client.Client, node string) error {
	before, err := measureTasks(ctx, c, node)
	if err != nil {
		return err
	}
	began := time.Now()
	time.Sleep(sampleTime)
	after, err := measureTasks(ctx, c, node)
	if err != nil {
		return err
	}
	elapsed := time.Since(began).Seconds()
	for key, use := range after {
		use.MilliCPU = int64(1000 * max(0, use.cpuSeconds-cmp.Or(before[key], &taskUse{}).cpuSeconds) / elapsed)
	}
	uses := slices.SortedFunc(maps.Values(after), func(a, b *taskUse) int {
		return cmp.Or(cmp.Compare(b.MilliCPU, a.MilliCPU), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Task, b.Task))
	})
	if a.structured() {
		return a.printData(itemsOf(uses))
	}
	t := newTable(a.stdout)
	t.row("NAMESPACE", "TASK", "CPU", "MEMORY")
	for _, use := range uses {
		t.row(use.Namespace, use.Task, fmt.Sprint(use.MilliCPU, "m"), roughly(use.Memory))
	}
	if err := t.Flush(); err != nil {
		return err
	}
	return a.topGPUs(ctx, c, node)
}

// topGPUs prints nothing for a node that has none.
func (a *app) topGPUs(ctx context.Context, c *client.Client, node string) error {
	usage, err := c.Usage(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(usage.Items, func(n api.NodeUsage) bool { return n.Name == node })
	if at < 0 || len(usage.Items[at].GPUs) == 0 {
		return nil
	}
	fmt.Fprintln(a.stdout)
	t := newTable(a.stdout)
	t.row("GPU", "MODEL", "CLAIMED", "BUSY", "MEMORY USED")
	for _, gpu := range usage.Items[at].GPUs {
		memory := ifMeasured(gpu.UsedMemory, roughly)
		if gpu.UsedMemory != nil && gpu.Memory > 0 {
			memory += " of " + roughly(gpu.Memory)
		}
		t.row(gpu.Index, cmp.Or(gpu.Model, "-"), percent(gpu.Claimed), ifMeasured(gpu.Utilization, percent), memory)
	}
	return t.Flush()
}
