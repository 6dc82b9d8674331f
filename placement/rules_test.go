package placement

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
)

func TestArrivalsOnOneNode(t *testing.T) {
	const cards = "capabilities: [{name: card, attributes: {slot: a, kind: duo}}, {name: card, attributes: {slot: b, kind: duo}}]"
	const gpus = "gpus: [{index: 0, model: Tesla T4, memory: 16Gi}, {index: 1, model: Tesla T4, memory: 16Gi}]"
	wants := func(capabilities string) string { return "resources: {capabilities: [" + capabilities + "]}" }
	for _, c := range []struct {
		name, inventory, more string
		arrivals              []string // a spec, then after "=>" the constraints that it fails
	}{
		{"the cap limits capacity only", "cpu: 10, capacity: 90", "spec: {utilizationCap: 0.7}",
			[]string{"resources: {cpu: 10, capacity: 63}", "resources: {capacity: 0.001} => capacity"}},
		{"reservations add to claims", "cpu: 4, memory: 4Gi, reserved: {cpu: 2, memory: 1Gi}", "",
			[]string{"resources: {cpu: 2}", "resources: {cpu: 1m, memory: 4Gi} => cpu memory"}},
		{"an overbooked amount stops only those who ask for it", "cpu: 1, memory: 1Gi, reserved: {cpu: 2}", "",
			[]string{"resources: {memory: 1Gi}", "resources: {cpu: 1m} => cpu"}},
		{"pending claims count against free memory", "memory: 64Gi", "status: {freeMemory: 5Gi}",
			[]string{"resources: {memory: 3Gi}", "resources: {memory: 3Gi} => memory", "resources: {memory: 2Gi}"}},
		{"facts expire at the instant", "", "status: {factsExpireAt: '2027-01-04T12:00:00Z'}", []string{"=> facts_expired"}},
		{"facts hold until then", "", "status: {factsExpireAt: '2027-01-04T12:00:01Z'}", []string{""}},
		{"discovered runs only what asks for it", "", "spec: {trust: discovered}", []string{"=> trust", "placement: {minTrust: discovered}"}},
		{"secrets need pinned", "", "", []string{"secrets: [keys], placement: {minTrust: discovered} => trust"}},
		{"co-residency holds both ways", "", "",
			[]string{"placement: {labels: [a], excludes: [b]}", "placement: {labels: [b]} => co_residency", "placement: {excludes: [a]} => co_residency"}},
		{"remainders of two GPUs do not add up", gpus, "",
			[]string{"resources: {gpu: {share: 0.6}}", "resources: {gpu: {share: 0.6}}", "resources: {gpu: {share: 0.5}} => gpu", "resources: {gpu: {share: 0.4, count: 2}}"}},
		{"a share fits in memory too", gpus, "",
			[]string{"resources: {gpu: {count: 2, share: 0.1, memory: 10Gi}}", "resources: {gpu: {share: 0.1, memory: 7Gi}} => gpu"}},
		{"three thirds make a GPU", "gpus: [{index: 0}]", "",
			[]string{"resources: {gpu: {share: 0.3333333}}", "resources: {gpu: {share: 0.3333333}}", "resources: {gpu: {share: 0.3333333}}"}},
		{"reserved GPUs and models", gpus + ", reserved: {gpus: [{index: 0, exclusive: true}, {index: 1, share: 0.5}]}", "",
			[]string{"resources: {gpu: {}} => gpu", "resources: {gpu: {share: 0.5, models: [A10]}} => gpu", "resources: {gpu: {share: 0.5, models: [T4]}}"}},
		{"TCP and UDP are apart", "reserved: {ports: ['80']}", "",
			[]string{"resources: {ports: [{name: a, port: 80}]} => ports", "resources: {ports: [{name: a, port: 80, protocol: udp}]}"}},
		{"requirements are matched jointly", cards, "", []string{wants("{name: card}, {name: card, attributes: {slot: a}}")}},
		{"one device does not serve two requirements", cards, "",
			[]string{wants("{name: card, count: 2, attributes: {kind: duo}}, {name: card, attributes: {slot: a}}") + " => capabilities"}},
		{"a vague reservation counts against every request", cards + ", reserved: {capabilities: [{name: card}]}", "",
			[]string{wants("{name: card, attributes: {slot: b}}") + " => capabilities", wants("{name: card}"), wants("{name: card}") + " => capabilities"}},
		{"a precise reservation spares the others", cards + ", reserved: {capabilities: [{name: card, attributes: {slot: a}}]}", "",
			[]string{wants("{name: card, attributes: {slot: a}}") + " => capabilities", wants("{name: card, attributes: {slot: b}}")}},
		{"provenance", "capabilities: [{name: x, provenance: probed}]", "",
			[]string{wants("{name: x, minProvenance: measured}") + " => capabilities", wants("{name: x, minProvenance: probed}")}},
		{"the job socket is never consumed", "capabilities: [{name: berth.dev/job-socket}]", "",
			[]string{wants("{name: berth.dev/job-socket}"), wants("{name: berth.dev/job-socket}"), "ready: {socket: true}"}},
		{"the job socket is implied", "", "", []string{"ready: {socket: true} => capabilities"}},
		{"only measured figures count", "capabilities: [{name: perf.a, value: 100, provenance: measured}, {name: perf.b, value: 900}]", "", []string{
			"placement: {performance: {capability: perf.a, min: 100}}", "placement: {performance: {capability: perf.a, min: 101}} => performance",
			"placement: {performance: {capability: perf.b}} => performance"}},
		{"every constraint is evaluated", "", "spec: {unschedulable: true}, status: {liveness: suspect}",
			[]string{"resources: {cpu: 1, gpu: {}}, placement: {nodeSelector: a=b} => liveness unschedulable selector cpu gpu"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := newEngine(newNode("n", c.inventory, c.more))
			for i, arrival := range c.arrivals {
				spec, fails, _ := strings.Cut(arrival, "=> ")
				d := demand(newRequest(fmt.Sprint("w", i), spec), 1)
				equal(t, arrival, failing(e.Explain(d, noon)), fails)
				equal(t, arrival+" is placed", len(e.Place(d, noon)) == 1, fails == "")
			}
		})
	}
}

func TestAReservedDeviceIsNotHandedOut(t *testing.T) {
	e := newEngine(newNode("n", `capabilities: [{name: card, attributes: {slot: a}}, {name: card, attributes: {slot: b, kind: quad}},
		{name: card, attributes: {slot: c, kind: quad}}], reserved: {capabilities: [{name: card, attributes: {kind: quad}}, {name: card, attributes: {slot: a}}]}`))
	placed := place(e, "w", "resources: {capabilities: [{name: card}]}", 2)
	equal(t, "placed", len(placed), 1)
	equal(t, "kind", placed[0].Binding.Devices[0].Attributes["kind"], "quad")
}

func TestRevocations(t *testing.T) {
	r := newRequest("w", "artifact: {sha256: ab12, package: acme, signer: key}")
	for spec, want := range map[api.RevocationSpec]Constraint{
		{Type: api.RevokeNode, Value: "n"}:        NodeRevoked,
		{Type: api.RevokePackage, Value: "acme"}:  WorkloadRevoked,
		{Type: api.RevokeSigner, Value: "key"}:    WorkloadRevoked,
		{Type: api.RevokeArtifact, Value: "AB12"}: WorkloadRevoked,
		{Type: api.RevokeUser, Value: "acme"}:     "",
	} {
		e := newEngine(newNode("n", ""))
		running := e.Place(demand(r, 1), noon)[0]
		e.SetRevocations([]api.RevocationSpec{spec})
		equal(t, "new work", failing(e.Explain(demand(r, 1), noon)), string(want))
		equal(t, "running work", e.Violation(running), want)
		equal(t, "suits", e.Suits(r, "n"), want == "")
	}
}

func TestScores(t *testing.T) {
	plain := func(name string, more ...string) *api.Node { return newNode(name, "cpu: 8", more...) }
	perf := func(name string, value int) *api.Node {
		return newNode(name, fmt.Sprintf("capabilities: [{name: perf.x, value: %d, provenance: measured}]", value))
	}
	accelerated := newNode("a", "cpu: 8, gpus: [{index: 0}]")
	for _, c := range []struct {
		name, spec, want string
		nodes            []*api.Node
	}{
		{"spread, ties by name", "", "a b c a", []*api.Node{plain("c"), plain("b"), plain("a")}},
		{"spread over unequal nodes", "resources: {cpu: 1}", "a b b a", []*api.Node{plain("a"), newNode("b", "cpu: 64")}},
		{"pack", "resources: {cpu: 3}, placement: {strategy: Pack}", "a a b", []*api.Node{plain("a"), plain("b"), plain("c")}},
		{"pack what claims nothing", "placement: {strategy: Pack}", "a a a", []*api.Node{plain("a"), plain("b")}},
		{"spreadBy, unlabelled last", "placement: {spreadBy: zone}", "b d c d",
			[]*api.Node{plain("a"), plain("b", labelled("zone: one")), plain("c", labelled("zone: one")), plain("d", labelled("zone: two"))}},
		{"preferences", "placement: {maxPerNode: 1, prefer: [{nodeSelector: good, weight: 1}, {nodeSelector: bad, weight: -1}]}", "c b a",
			[]*api.Node{plain("a", labelled("bad: x")), plain("b"), plain("c", labelled("good: x"))}},
		{"unknown load is full", "", "c b a", []*api.Node{plain("a"), plain("b", "status: {load: 0.9}"), plain("c", "status: {load: 0.1}")}},
		{"performance", "placement: {performance: {capability: perf.x}}", "b a", []*api.Node{perf("a", 1), perf("b", 2)}},
		{"GPU nodes come last", "resources: {cpu: 4}", "b b a", []*api.Node{accelerated, plain("b")}},
		{"unless Spread is named", "placement: {strategy: Spread}", "b a", []*api.Node{accelerated, plain("b")}},
	} {
		equal(t, c.name, nodesOf(place(newEngine(c.nodes...), "w", c.spec, len(strings.Fields(c.want)))), c.want)
	}
}

func TestLoneTasksSpreadDespiteNoiseInTheLoad(t *testing.T) {
	e := newEngine(newNode("a", "", "status: {load: 0.25}"), newNode("b", "", "status: {load: 0.2}"))
	var placed []Claim
	for i := range 6 {
		placed = append(placed, place(e, fmt.Sprint("w", i), "", 1)...)
	}
	equal(t, "nodes", nodesOf(placed), "b a b a b a")
}

func TestReplacementsStayPut(t *testing.T) {
	e := newEngine(newNode("a", ""), newNode("b", ""), newNode("c", ""))
	const spec = "placement: {maxPerNode: 1, labels: [x], excludes: [x]}"
	old := place(e, "w", spec, 2)
	d := Demand{Request: newRequest("w", spec), Slots: []Slot{{Index: 1, Prefer: "b", Replaces: &old[1]}}}
	placed := e.Place(d, noon)
	equal(t, "node", nodesOf(placed), "b")
	equal(t, "violation of the new", e.Violation(placed[0]), "")
	equal(t, "violation of the old", e.Violation(old[1]), "")
}

func TestOnlyTheSurplusIsInViolation(t *testing.T) {
	for rule, want := range map[string]string{"maxPerNode: 2": "[  max_per_node]", "labels: [x], excludes: [x]": "[ co_residency co_residency]"} {
		e, r := newEngine(newNode("n", "")), newRequest("w", "placement: {"+rule+"}")
		var got []Constraint
		for index := range int32(3) {
			e.Add(Claim{"n", r, index, nil})
		}
		for index := range int32(3) {
			got = append(got, e.Violation(Claim{"n", r, index, nil}))
		}
		equal(t, rule, fmt.Sprint(got), want)
	}
}

func TestALostDeviceMovesOnlyItsTasks(t *testing.T) {
	e := newEngine(newNode("n", "gpus: [{index: 0}, {index: 1}], capabilities: [{name: card}]"))
	tasks := append(place(e, "w", "resources: {gpu: {}}", 2), place(e, "v", "resources: {capabilities: [{name: card}]}", 1)...)
	e.SetNode(newNode("n", "gpus: [{index: 1}]"))
	for i, want := range []Constraint{GPU, "", Capabilities} {
		equal(t, fmt.Sprint("task ", i), e.Violation(tasks[i]), want)
	}
}

func TestPickedPorts(t *testing.T) {
	const shared = "status: {address: 127.0.0.1}"
	e := newEngine(newNode("a", "", shared), newNode("b", "reserved: {ports: [20000/tcp]}", shared), newNode("c", "", "status: {address: 192.0.2.1}"))
	placed := place(e, "w", "resources: {ports: [{name: p}]}", 3)
	for i, want := range []int32{20001, 20002, 20000} {
		equal(t, placed[i].Node, placed[i].Binding.Ports["p"], want)
	}
	e.RemoveNode("c")
	rest := place(e, "v", "resources: {ports: [{name: p}]}", pickedPorts)
	equal(t, "tasks until the ports run out", len(rest), pickedPorts-3)
	equal(t, "the last port", rest[len(rest)-1].Binding.Ports["p"], 32767)

	waiting := demand(newRequest("u", "resources: {ports: [{name: p}]}"), 1)
	waiting.Slots[0].Node = "b"
	e.Want(waiting)
	equal(t, "with no port left", settle(e), "")
	e.Remove(placed[0])
	equal(t, "once another node at the address frees one", settle(e), "u:b")
}

func TestNodesAtOneAddressShareItsFixedPorts(t *testing.T) {
	const shared, web = "status: {address: 127.0.0.1}", "resources: {ports: [{name: p, port: 80}]}"
	e := newEngine(newNode("a", "", shared), newNode("b", "", shared), newNode("c", "", "status: {address: 192.0.2.1}"))
	placed := place(e, "w", web, 3)
	equal(t, "one task for each address", len(placed), 2)
	equal(t, "UDP is apart", len(place(e, "dns", "resources: {ports: [{name: p, port: 80, protocol: udp}]}", 3)), 2)

	waiting := demand(newRequest("u", web), 1)
	waiting.Slots[0].Node = "b"
	e.Want(waiting)
	equal(t, "while a has the port", settle(e), "")
	equal(t, "why", e.Explain(waiting, noon).NearestMiss, "b has port 80/tcp taken by another node at its address")
	e.Remove(placed[0])
	equal(t, "once a frees it", settle(e), "u:b")

	e.Want(demand(newRequest("v", web), 1))
	equal(t, "while b has it", settle(e), "")
	e.SetNode(newNode("b", "", "status: {address: 127.0.0.1, liveness: dead}"))
	equal(t, "once b is dead", settle(e), "v:a")
}

func TestHugeClaimsDoNotWrap(t *testing.T) {
	e, huge := newEngine(newNode("n", "cpu: 1Pi")), newRequest("huge", "resources: {cpu: 1Pi}")
	for index := range int32(40) {
		e.Add(Claim{"n", huge, index, nil})
		equal(t, "placed beside them", len(place(e, "w", "resources: {cpu: 1}", 1)), 0)
	}
	for index := range int32(40) {
		e.Remove(Claim{"n", huge, index, nil})
	}
	equal(t, "placed after them", len(e.Place(demand(huge, 1), noon)), 1)
}

func TestAdmitsRefusesBadBindings(t *testing.T) {
	room := NewRoom(decode[api.Inventory]("cpu: 2, gpus: [{index: 0}, {index: 1}], capabilities: [{name: card, attributes: {slot: a}}, {name: card, attributes: {slot: b}}]"), 1)
	const held = "gpus: [0], ports: {p: 20000}, devices: [{name: card, count: 1, attributes: {slot: a}}]"
	var usage Usage
	usage.Add(newRequest("w", "resources: {cpu: 1, gpu: {}, ports: [{name: p}], capabilities: [{name: card}]}"), decode[api.Binding](held))
	for _, c := range [][2]string{
		{"cpu: 2", ""}, {"gpu: {}", ""}, {"gpu: {}", "gpus: [0]"}, {"gpu: {}", "gpus: [7]"}, {"gpu: {count: 2, share: 0.1}", "gpus: [1, 1]"},
		{"ports: [{name: p}]", ""}, {"ports: [{name: p}]", "ports: {p: 20000}"}, {"ports: [{name: p, port: 80}]", "ports: {p: 81}"},
		{"ports: [{name: p}, {name: q}]", "ports: {p: 1, q: 1}"},
		{"capabilities: [{name: card}]", ""}, {"capabilities: [{name: card}]", "devices: [{name: card, count: 1, attributes: {slot: a}}]"},
	} {
		if room.Admits(usage.Clone(), newRequest("v", "resources: {"+c[0]+"}"), decode[api.Binding](c[1])) == nil {
			t.Errorf("{%s} was admitted with {%s}", c[0], c[1])
		}
	}
}

func TestExplanations(t *testing.T) {
	e := newEngine(newNode("n7", "memory: 3584Mi, gpus: [{index: 0}]"), newNode("n8", "memory: 1Gi"), newNode("n9", "memory: 1Ti", labelled("old: x")))
	explain := func(spec string, replicas int) string {
		return Describe(e.Explain(demand(newRequest("w", spec), replicas), noon))
	}
	equal(t, "memory", explain("resources: {memory: 4Gi}, placement: {nodeSelector: '!old'}", 1),
		"no node fits (selector on 1, memory on 2 of 3 nodes); n7 has 3.5Gi free, needs 4Gi")
	equal(t, "gang", explain("resources: {gpu: {share: 0.6}}, placement: {gang: true}", 2),
		"no node fits (gpu on 3 of 3 nodes); n7 has at most 0.4 of one GPU free, needs 0.6; a gang starts whole, and only 1 of its 2 tasks fit; the nodes are judged with those in place")
	equal(t, "no nodes", Describe(NewEngine().Explain(demand(newRequest("w", ""), 1), time.Time{})), "there are no nodes")

	choice := e.ExplainChoice(place(e, "w", "placement: {prefer: [{nodeSelector: old, weight: 20}]}", 1)[0], noon)
	equal(t, "choice", fmt.Sprint(choice.Node, " ", choice.RunnerUp, choice.Reasons), "n9 n8[it meets preferences of weight 20, against 0]")
}
