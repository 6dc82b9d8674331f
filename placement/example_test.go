package placement_test

import (
	"fmt"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

func Example() {
	engine := placement.NewEngine()
	for name, memory := range map[string]api.Quantity{"n1": "6Gi", "n2": "7680Mi"} {
		node := &api.Node{Spec: api.NodeSpec{Trust: api.TrustPaired}}
		node.Name, node.Status.Liveness = name, api.Alive
		node.Status.Inventory = api.Inventory{Memory: memory, GPUs: []api.GPU{{Index: 0, Model: "T4"}}}
		engine.SetNode(node)
	}

	request := placement.NewRequest("default", "encoder", &api.WorkloadSpec{Resources: api.ResourceRequest{
		Memory: "4Gi", GPU: &api.GPURequest{Share: new(0.5)}, Ports: []api.Port{{Name: "http"}},
	}})
	now := time.Now()
	for index := range int32(3) {
		demand := placement.Demand{Request: request, Slots: []placement.Slot{{Index: index}}}
		if claims := engine.Place(demand, now); len(claims) > 0 {
			fmt.Println(index, claims[0].Node, claims[0].Binding.GPUs, claims[0].Binding.Ports)
		} else {
			fmt.Println(index, placement.Describe(engine.Explain(demand, now)))
		}
	}
	// Output:
	// 0 n1 [0] map[http:20000]
	// 1 n2 [0] map[http:20000]
	// 2 no node fits (memory on 2 of 2 nodes); n2 has 3.5Gi free, needs 4Gi
}
