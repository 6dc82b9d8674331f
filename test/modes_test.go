package test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

func TestModes(t *testing.T) {
	t.Parallel()
	c := startFleet(t, nil, nil)
	c.Subtest(t, "after waits, and says for what", afterWaits)
	c.Subtest(t, "a gang knows its peers, and retries as one", gangRetriesAsOne)
	c.Subtest(t, "sticky data lasts through a drain", stickyDataLasts)
	c.Subtest(t, "a drain stops PerNode tasks last", perNodeStopsLast)
	c.Subtest(t, "a timeout ends an attempt and its descendants", timeoutEndsDescendants)
	c.Subtest(t, "deletion reaches processes", deletionReachesProcesses)
}

func afterWaits(t *testing.T, c *harness.Cluster) {
	c.Apply(
		harness.Workload("app", "after: [migrate]", "command: [sleep, 600]"),
		harness.Workload("migrate", "mode: Batch", "after: [db]", script(untilFile(c, "migrated"))),
		harness.Sleeper("db", 1, fmt.Sprintf("ready: {command: [test, -e, %s/db-up]}", c.Dir)),
	)
	c.AwaitProcesses("db", 1)
	awaitSaying(t, c, "why migrate", `migrate waits: .*\bdb\b`)
	requireEqual(t, "tasks of migrate before db is ready", len(tasksOf(t, c, "migrate")), 0)

	c.WriteFile("db-up", "")
	c.AwaitProcesses("migrate", 1)
	awaitSaying(t, c, "why app", `app waits: .*\bmigrate\b`)
	requireEqual(t, "tasks of app before migrate has succeeded", len(tasksOf(t, c, "app")), 0)
	c.WriteFile("migrated", "")
	c.AwaitProcesses("app", 1)
	remove(c, "app", "migrate", "db")
}

func gangRetriesAsOne(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Sleeper("ring", 3, "placement: {gang: true}", "resources: {ports: [{name: ring}]}", "restart: {backoff: {first: 10ms}}"))
	requirePeers := func(members []harness.Running) {
		t.Helper()
		slices.SortFunc(members, func(a, b harness.Running) int { return strings.Compare(a.Env["BERTH_INDEX"], b.Env["BERTH_INDEX"]) })
		var hosts []string
		for _, member := range members {
			hosts = append(hosts, hostOf(c.Member(member.Node())))
		}
		for _, member := range members {
			for name, want := range map[string]string{
				"BERTH_REPLICAS": "3", "BERTH_PEERS": strings.Join(hosts, ","),
				"BERTH_MAIN_ADDRESS": hosts[0], "BERTH_MAIN_PORT_RING": members[0].Env["PORT_RING"],
			} {
				requireEqual(t, name+" of "+member.Env["BERTH_TASK"], member.Env[name], want)
			}
		}
	}
	first := c.AwaitProcesses("ring", 3)
	requirePeers(first)
	harness.Must(t, syscall.Kill(first[1].PID, syscall.SIGKILL))
	requirePeers(awaitReplaced(t, c, "ring", first))
	remove(c, "ring")
}

// awaitReplaced waits until a workload has as many processes as before, and all are new.
func awaitReplaced(t *testing.T, c *harness.Cluster, workload string, before []harness.Running) (now []harness.Running) {
	t.Helper()
	harness.Await(t, workload+" to be replaced", func() error {
		now = c.Processes(workload)
		if old := harness.PIDs(before); len(now) != len(old) || slices.ContainsFunc(now, func(r harness.Running) bool { return slices.Contains(old, r.PID) }) {
			return fmt.Errorf("its processes were %v and are %v", old, harness.PIDs(now))
		}
		return nil
	})
	return now
}

func stickyDataLasts(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Workload("store", "placement: {sticky: true}", "update: {minReady: 0s}",
		script(`cd $BERTH_DATA_DIR; echo $BERTH_NODE >>starts; echo $(cat starts) >>`+sharedFile(t, c, "starts")+`; exec sleep 600`)))
	home := awaitLines(t, c, "starts", 1)[0]
	c.Run("drain", home)
	awaitSaying(t, c, "why store", "store waits", "unschedulable")
	requireEqual(t, "processes while its node is drained", len(c.Processes("store")), 0)

	c.Run("uncordon", home)
	requireEqual(t, "the data after uncordon", awaitLines(t, c, "starts", 2)[1], home+" "+home)

	c.Run("drain", home)
	c.Run("release", "store", "0")
	other := c.AwaitProcesses("store", 1, home)[0].Node()
	requireEqual(t, "the data on the other node", awaitLines(t, c, "starts", 3)[2], other)
	c.Run("uncordon", home)
	remove(c, "store")
}

func perNodeStopsLast(t *testing.T, c *harness.Cluster) {
	stops := sharedFile(t, c, "stops")
	recordsStop := func(first string) string {
		return script(fmt.Sprintf("trap '%s; echo $BERTH_WORKLOAD >>%s; exit' TERM; touch trapped; sleep 600 & wait", first, stops))
	}
	ready := "ready: {command: [test, -e, trapped]}"
	c.Commit(
		harness.Workload("shipper", "mode: PerNode", recordsStop("true"), ready),
		harness.Workload("slow", recordsStop(untilFile(c, "flushed")), ready, "stop: {grace: 5m}"),
	)
	shippers, node := c.AwaitProcesses("shipper", 2), c.Processes("slow")[0].Node()
	drain := c.Spawn("", "drain", node)
	awaitTask(t, c, "slow", func(task api.Task) bool { return task.Spec.Stop == api.StopDrained })
	awaitSaying(t, c, "describe node "+node, "Draining")
	requireUndisturbed(t, c, "shipper", shippers)

	c.WriteFile("flushed", "")
	exitsWith(t, drain, 0)
	requireEqual(t, "the order of stops", strings.Join(awaitLines(t, c, "stops", 2), " "), "slow shipper")
	awaitSaying(t, c, "describe node "+node, `Cordoned\s.*no new work`, `Drained\s.*empty`)
	c.Run("uncordon", node)
	c.AwaitProcesses("shipper", 2)
	remove(c, "shipper", "slow")
}

func timeoutEndsDescendants(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Workload("stuck", "mode: Batch", "timeout: 300ms", "restart: {policy: OnFailure, maxRetries: 1, backoff: {first: 10ms}}",
		script("(setsid sleep 600 &); exec sleep 600")))
	status := awaitTask(t, c, "stuck", finished).Status
	if status.Phase != api.PhaseExhausted || status.Attempt != 2 {
		t.Errorf("it ended as %+v", status)
	}
	requireEqual(t, "processes left", len(c.Processes("stuck")), 0)
	awaitSaying(t, c, "describe workload stuck", `Placed\s.*placed task stuck-0-`, `Warning\s+Failed\s`)
}
