package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

// maxSimulated bounds the replicas of one simulation, since a few lines can ask for millions.
const maxSimulated = 5_000_000

func (a *app) simulateCommand() *cobra.Command {
	var (
		paths []string
		at    string
	)
	cmd := &cobra.Command{
		Use:   "simulate -f FILE...",
		Short: "Show where work would be placed, with no cluster",
		Long: `Show where work would be placed, with no cluster.

The files hold Nodes, Workloads and, if you like, Tasks and Revocations, so the output of
berth get is valid input. Live Tasks keep their room. The indexes that have none are
placed in the order given. Work that does not fit is a result, and the exit code is 0.`,
		Example: `  berth simulate -f nodes.yaml -f app.yaml
  berth get nodes,workloads,tasks,revocations -A -o yaml | berth simulate -f - -f new.yaml`,
		RunE: func(_ *cobra.Command, more []string) error {
			now := time.Now()
			if at != "" {
				var err error
				if now, err = time.Parse(time.RFC3339, at); err != nil {
					return usagef("--now %q is not a time such as 2027-01-04T12:00:00Z", at)
				}
			}
			objects, err := a.readSimulated(append(paths, more...))
			if err != nil {
				return err
			}
			result := placement.Simulate(objects, now)
			if a.structured() {
				return a.printData(result)
			}
			return a.printSimulation(result)
		},
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(paths) > 0 {
			return nil // as in -f *.yaml
		}
		return needFiles(&paths)(cmd, args)
	}
	filesFlag(cmd, &paths)
	cmd.Flags().StringVar(&at, "now", "", "the time, in RFC 3339, against which facts expire (default the present)")
	return cmd
}

func (a *app) readSimulated(paths []string) ([]api.Object, error) {
	documents, err := a.readManifests(paths)
	if err != nil {
		return nil, err
	}
	objects, replicas, nodes, perNode := make([]api.Object, len(documents)), 0, 0, 0
	for i, d := range documents {
		objects[i] = d.Object
		switch o := d.Object.(type) {
		case *api.Node:
			nodes++
		case *api.Workload:
			if o.Spec.Mode == api.ModePerNode {
				perNode++
			} else {
				replicas += int(o.Spec.ReplicaCount())
			}
		}
		if replicas+nodes*perNode > maxSimulated {
			return nil, fmt.Errorf("%s: the input asks for more than %d tasks; simulate it in parts", d, maxSimulated)
		}
	}
	return objects, nil
}

func (a *app) printSimulation(result *placement.Simulation) error {
	if len(result.Placements) > 0 {
		t := newTable(a.stdout)
		t.row("WORKLOAD", "INDEX", "NODE", "GPUS", "PORTS", "DEVICES")
		for _, p := range result.Placements {
			var gpus, ports, devices []string
			for _, index := range p.GPUs {
				gpus = append(gpus, strconv.Itoa(int(index)))
			}
			for _, name := range slices.Sorted(maps.Keys(p.Ports)) {
				ports = append(ports, fmt.Sprintf("%s=%d", name, p.Ports[name]))
			}
			for _, d := range p.Devices {
				devices = append(devices, deviceCell(d))
			}
			t.row(a.qualified(p.Namespace, p.Workload), p.Index, p.Node, listCell(gpus), listCell(ports), listCell(devices))
		}
		if err := t.Flush(); err != nil {
			return err
		}
		a.printf("")
	}
	for rest := result.Unplaced; len(rest) > 0; {
		u, same := rest[0], 1
		for same < len(rest) && sameRefusal(&u, &rest[same]) && rest[same].Index == u.Index+int32(same) {
			same++
		}
		indexes := fmt.Sprintf("index %d does", u.Index)
		if same > 1 {
			indexes = fmt.Sprintf("indexes %d to %d do", u.Index, rest[same-1].Index)
		}
		a.printf("%s: %s not fit.", a.qualified(u.Namespace, u.Workload), indexes)
		for _, name := range placement.Constraints() {
			if nodes := u.Reasons[string(name)]; nodes > 0 {
				a.printf("  %s: fails on %s", name, count(nodes, "node"))
			}
		}
		a.printCauses("  ", u.NearestMiss, u.Note)
		a.printf("")
		rest = rest[same:]
	}
	a.printf("%s placed, %d not.", count(len(result.Placements), "task"), len(result.Unplaced))
	return nil
}

func sameRefusal(a, b *placement.Unplaced) bool {
	return a.Namespace == b.Namespace && a.Workload == b.Workload && a.Node == b.Node
}

func listCell(entries []string) string { return cmp.Or(strings.Join(entries, ","), "-") }

func deviceCell(d api.Device) string {
	parts := []string{d.Name}
	for _, key := range slices.Sorted(maps.Keys(d.Attributes)) {
		parts = append(parts, fmt.Sprintf("[%s=%s]", key, d.Attributes[key]))
	}
	if d.Count > 1 {
		parts = append(parts, fmt.Sprintf("x%d", d.Count))
	}
	return strings.Join(parts, "")
}

// qualified names a workload, with its namespace if that is not the command's.
func (a *app) qualified(namespace, name string) string {
	if namespace == a.namespace() {
		return name
	}
	return namespace + "/" + name
}
