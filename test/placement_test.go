package test

import (
	"encoding/json/v2"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

func TestGPUs(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	c.StartAll()
	rows := []string{"0, GPU-aaaa, Tesla T4, 15360\n", "1, GPU-bbbb, Tesla T4, 15360\n", "2, GPU-cccc, NVIDIA A10, 23028\n"}
	c.WriteFile("nvidia-smi", "#!/bin/sh\nexec cat "+c.WriteFile("gpus", strings.Join(rows, ""))+"\n")
	agent := ownHost(c.NewAgent())
	launchAs(t, agent, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "PATH="+c.Dir+":"+os.Getenv("PATH")) })
	gpus := c.AwaitLiveness(agent.Name, api.Alive).Status.Inventory.GPUs
	if len(gpus) != 3 || gpus[0] != (api.GPU{Index: 0, UUID: "GPU-aaaa", Model: "T4", Memory: "15Gi"}) {
		t.Fatalf("the GPUs are %+v", gpus)
	}
	visible := func(processes []harness.Running) (sets []string) {
		for _, p := range processes {
			sets = append(sets, p.Env["CUDA_VISIBLE_DEVICES"])
		}
		return slices.Compact(sets)
	}

	c.Commit(
		harness.Sleeper("small", 3, "resources: {gpu: {share: 0.25, models: [T4]}}"),
		harness.Sleeper("large", 1, "resources: {gpu: {memory: 20Gi}}"),
		harness.Sleeper("plain", 1),
	)
	small, large, plain := c.Processes("small"), c.Processes("large"), c.Processes("plain")
	requireEqual(t, "the GPUs that tasks see", fmt.Sprintf("%q", [][]string{visible(small), visible(large), visible(plain)}), `[["0"] ["2"] [""]]`)
	awaitSaying(t, c, "describe node n1", `GPU 0 T4 15Gi\s+1\s+0\s+0.75\n`, `GPU 1 T4 15Gi\s+1\s+0\s+0\n`, `large-0-\w+\s+running`)
	exitsWith(t, c.Spawn("", "run", "--gpu", "1", "sh", "-c", "echo sees $CUDA_VISIBLE_DEVICES"), 0, "sees 1\n")

	// The driver numbers what is left from 0.
	c.WriteFile("gpus.next", "0"+rows[1][1:]+"1"+rows[2][1:])
	harness.Must(t, os.Rename(c.Dir+"/gpus.next", c.Dir+"/gpus"))
	agent.Signal(syscall.SIGHUP)
	requireEqual(t, "where the shares went", fmt.Sprint(visible(awaitReplaced(t, c, "small", small))), "[GPU-bbbb]")
	requireUndisturbed(t, c, "large", large)
	requireUndisturbed(t, c, "plain", plain)
	awaitSaying(t, c, "describe node n1", `GPULost\s.*2 GPUs, down from 3`)
}

const oneCard = `
cpu: 4
memory: 4Gi
capacity: 10
reserved: {cpu: 1, memory: 512Mi}
capabilities:
  - {name: decklink, attributes: {cardIndex: "0"}}
`

func TestPlacementOnOneNode(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	ownHost(c.NewAgent("--inventory", c.WriteFile("inventory.yaml", oneCard)))
	c.StartAll()
	c.Subtest(t, "devices are bound, and follow the inventory", devicesFollowTheInventory)
	c.Subtest(t, "why and simulate agree with the cluster", whyAndSimulateAgree)
	c.Subtest(t, "priority orders waiting work", priorityOrdersWaitingWork)
	c.Subtest(t, "a fixed port passes on once its process is gone", fixedPortPassesOn)
	c.Subtest(t, "a port that is held outside berth is not picked again", heldPortIsNotPickedAgain)
}

func devicesFollowTheInventory(t *testing.T, c *harness.Cluster) {
	const variable = "BERTH_DEVICE_DECKLINK_CARDINDEX"
	reload := func(inventory string) {
		c.WriteFile("inventory.yaml", inventory)
		c.Agents[0].Signal(syscall.SIGHUP)
	}
	c.Apply(harness.Sleeper("capture", 2, "resources: {capabilities: [{name: decklink}]}"))
	first := c.AwaitProcesses("capture", 1)
	requireEqual(t, "the first card", first[0].Env[variable], "0")
	awaitSaying(t, c, "why capture", `capabilities\s+1 of 1`)

	reload("capabilitees: []")
	c.Agents[0].AwaitOutput("capabilitees")
	reload(oneCard + `  - {name: decklink, attributes: {cardIndex: "1"}}`)
	second := slices.DeleteFunc(c.AwaitProcesses("capture", 2), func(r harness.Running) bool { return r.PID == first[0].PID })
	requireEqual(t, "new processes", len(second), 1)
	requireEqual(t, "the second card", second[0].Env[variable], "1")

	reload(oneCard)
	c.AwaitProcesses("capture", 1)
	requireUndisturbed(t, c, "capture", first)
	remove(c, "capture")
}

func whyAndSimulateAgree(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Sleeper("resident", 2, "resources: {cpu: 1, memory: 1Gi}"))
	newcomer := harness.Sleeper("newcomer", 2, "resources: {memory: 1Gi}")
	dump := c.Run("get", "nodes,workloads,tasks,revocations", "-A", "-o", "yaml")
	var simulated struct {
		Placements, Unplaced []struct {
			Workload string         `json:"workload"`
			Index    int            `json:"index"`
			Node     string         `json:"node"`
			Reasons  map[string]int `json:"reasons"`
		}
	}
	result := c.Pipe(dump+"\n---\n"+newcomer, "simulate", "-f", "-", "-o", "json")
	harness.Must(t, json.Unmarshal([]byte(result), &simulated, json.MatchCaseInsensitiveNames(true)))
	requireEqual(t, "the simulation", fmt.Sprint(simulated), "{[{newcomer 0 n1 map[]}] [{newcomer 1  map[memory:1]}]}")

	c.Apply(newcomer)
	task := c.AwaitProcesses("newcomer", 1)[0].Env["BERTH_TASK"]
	awaitSaying(t, c, "why newcomer", `memory\s+1 of 1\s+n1`, "Nearest miss: n1 has 512Mi free, needs 1Gi")
	awaitSaying(t, c, "why "+task, task+" is on n1")
	awaitSaying(t, c, "describe node n1", `cpu\s+4\s+1\s+2\n`, `memory\s+4Gi\s+512Mi\s+3Gi\n`, `resident-1-\w+\s+running\s+1\s+1Gi`)
	awaitSaying(t, c, "get events", `Warning.*newcomer.*memory`)
	remove(c, "resident", "newcomer")
}

func priorityOrdersWaitingWork(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Sleeper("blocker", 1, "resources: {capacity: 10}"))
	order := sharedFile(t, c, "order")
	for _, job := range [][2]string{{"low", "-1"}, {"older", "0"}, {"newer", "0"}, {"high", "5"}} {
		c.Apply(harness.Workload(job[0], "mode: Batch", "priority: "+job[1], "resources: {capacity: 6}", script("echo $BERTH_WORKLOAD >>"+order)))
	}
	awaitSaying(t, c, "why high", `capacity\s+1 of 1`)
	remove(c, "blocker")
	requireEqual(t, "the order", strings.Join(awaitLines(t, c, "order", 4), " "), "high older newer low")
}

func fixedPortPassesOn(t *testing.T, c *harness.Cluster) {
	const port = "9090"
	web := func(greeting string) string {
		return harness.Workload("web", "command: [berth, hello]", "env: {GREETING: "+greeting+"}", "restart: {policy: Never}",
			"resources: {ports: [{name: http, port: "+port+"}]}", "ready: {http: {port: http}}", "stop: {delay: 300ms}")
	}
	c.Commit(web("Hello"), harness.Sleeper("dns", 1, "resources: {ports: [{name: dns, port: "+port+", protocol: udp}]}"))
	exitsWith(t, c.Spawn(harness.Sleeper("rival", 1, "resources: {ports: [{name: http, port: "+port+"}]}"), "commit", "-f", "-"), 1, "Unplaceable", "ports")

	c.Commit(web("Ahoy"))
	answer, err := fetch(net.JoinHostPort(hostOf(c.Agents[0]), port))
	if harness.Must(t, err); !strings.HasPrefix(answer, "Ahoy") {
		t.Errorf("the answer is %q", answer)
	}
	for _, task := range tasksOf(t, c, "web") {
		if finished(task) && task.Status.Phase != api.PhaseCanceled {
			t.Errorf("%s met the old process: %+v", task.Name, task.Status)
		}
	}
	remove(c, "web", "dns")
}

func heldPortIsNotPickedAgain(t *testing.T, c *harness.Cluster) {
	var outsiders []net.Listener
	for port := 20000; port < 20020; port++ {
		outsider, err := net.Listen("tcp", fmt.Sprint(hostOf(c.Agents[0]), ":", port))
		harness.Must(t, err)
		defer outsider.Close()
		outsiders = append(outsiders, outsider)
	}
	c.Commit(readExample(t, "hello.yaml"))
	addresses := strings.Fields(c.Run("endpoints", "hello"))
	requireEqual(t, "endpoints", len(addresses), 3)
	for _, address := range addresses {
		_, err := fetch(address)
		harness.Must(t, err)
	}

	for _, outsider := range outsiders[1:] {
		outsider.Close()
	}
	c.Agents[0].Signal(syscall.SIGHUP)
	awaitSaying(t, c, "describe node n1", `Reserved ports:\s+20000/tcp\n`)
}

func TestMeasuredPerformance(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	claimed := c.WriteFile("inventory.yaml", "capabilities: [{name: perf.fps, value: 999, provenance: measured}]")
	c.NewAgent("--inventory", claimed)
	measured := c.NewAgent("--measure", "perf.fps=echo warming up; cat "+c.WriteFile("fps", "150.5\n"))
	c.StartAll()
	c.Apply(harness.Sleeper("encoder", 2, "placement: {performance: {capability: perf.fps, min: 120}}"))
	encoders := c.AwaitProcesses("encoder", 2, "n1")

	c.WriteFile("fps", "90\n")
	measured.Restart()
	c.Apply(harness.Sleeper("later", 1, "placement: {performance: {capability: perf.fps, min: 150}}"))
	c.AwaitProcesses("later", 1)
	c.WriteFile("fps", "NaN\n")
	measured.Signal(syscall.SIGHUP)
	measured.AwaitOutput("cannot measure.*NaN")
	requireUndisturbed(t, c, "encoder", encoders)

	c.WriteFile("fps", "90\n")
	measured.Signal(syscall.SIGHUP)
	awaitSaying(t, c, "why encoder", `performance\s+2 of 2`)
	requireUndisturbed(t, c, "encoder", encoders)
	c.AddAgent("--measure", "perf.fps=echo 120")
	c.AwaitProcesses("encoder", 2, "n1", "n2")
	exitsWith(t, c.Spawn("", "agent", "--join", measured.Address, "--data-dir", c.Dir+"/unused", "--measure", "fps=true"), 2, "perf.NAME=COMMAND")
}

func TestPlacementRulesSpanNodes(t *testing.T) {
	t.Parallel()
	c := startFleet(t, []string{"--label", "zone=a"}, []string{"--label", "zone=a"}, []string{"--label", "zone=b"})
	c.Commit(
		harness.Sleeper("spread", 4, "placement: {spreadBy: zone}"),
		harness.Sleeper("packed", 3, "placement: {strategy: Pack}"),
		harness.Sleeper("planner", 1, "placement: {labels: [planner], prefer: [{nodeSelector: zone=b, weight: 50}]}"),
	)
	requireEqual(t, "spread by zone", fmt.Sprint(harness.PerNode(c.Processes("spread"))), "map[n1:1 n2:1 n3:2]")
	requireEqual(t, "nodes of the packed tasks", len(harness.PerNode(c.Processes("packed"))), 1)
	requireEqual(t, "the preferred node", c.Processes("planner")[0].Node(), "n3")

	// Of two gangs that each need both free nodes, one runs whole.
	gang := func(name string) string {
		return harness.Sleeper(name, 2, "placement: {gang: true, labels: [gang], excludes: [gang, planner]}")
	}
	c.Apply(gang("first"), gang("second"))
	c.AwaitProcesses("first", 2, "n3")
	awaitSaying(t, c, "why second", `co_residency\s+3 of 3`)
	requireEqual(t, "tasks of the second gang", len(tasksOf(t, c, "second")), 0)
	remove(c, "first")
	c.AwaitProcesses("second", 2, "n3")
}
