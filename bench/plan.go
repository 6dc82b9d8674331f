package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// result holds one run's measurements by name.
type result map[string]any

type scenario struct {
	name                       string
	run                        func(context.Context, *bench, result) error
	nodes, workloads, replicas int // default sizes
	// figures are the measurements to compare. The first gives the ratio.
	figures []string
	peers   []string
}

var scenarios = []scenario{
	{"bulk", bulk, 1000, 100, 200, []string{"received_per_s", "server_rss_mib"}, []string{"nomad", "kubernetes"}},
	{"many", many, 1000, 5000, 1, []string{"received_per_s"}, []string{"nomad", "kubernetes"}},
	{"latency", latency, 1000, 200, 1, []string{"p50_ms", "p99_ms"}, []string{"nomad", "kubernetes"}},
	{"exec", execute, 3, 30, 1, []string{"p50_ms", "max_ms"}, []string{"nomad"}},
	{"failover", failover, 0, 0, 0, []string{"gap_ms"}, []string{"nomad", "etcd"}},
	{"frozen", frozen, 0, 0, 0, []string{"gap_ms"}, []string{"nomad", "etcd"}},
	{"drain", drain, 10, 1, 100, []string{"replaced_s"}, []string{"nomad"}},
	{"nodeloss", nodeLoss, 10, 1, 100, []string{"replaced_s"}, []string{"nomad"}},
	{"commit", commitMany, 100, 1000, 1, []string{"created_s", "updated_s"}, nil},
	{"catalog", commitOne, 100, 50_000, 1, []string{"large_ms", "small_ms", "large_cpu_ms", "small_cpu_ms"}, nil},
	{"create", createObjects, 0, 5000, 0, []string{"created_per_s", "created_cpu_us"}, []string{"kube-apiserver"}},
	{"apply", applyObjects, 0, 2000, 0, []string{"applied_per_s", "applied_cpu_us"}, []string{"kube-apiserver"}},
	{"get", getObjects, 0, 1000, 0, []string{"read_per_s", "read_cpu_us"}, []string{"kube-apiserver"}},
	{"list", listObjects, 0, 10_000, 0, []string{"listed_per_s", "listed_cpu_us", "cached_per_s"}, []string{"kube-apiserver"}},
	{"watch", watchObjects, 0, 500, 0, []string{"delivered_per_s", "delivered_cpu_us"}, []string{"kube-apiserver"}},
	{"scale", scale, 10_000, 5000, 200, []string{"received_s", "peak_rss_mib", "empty_submit_ms", "full_submit_ms", "snapshot_write_ms", "new_leader_s", "nodes_back_s", "replaced", "restart_s"}, nil},
	{"breadth-small", breadth, 3, len(shapes), 3, breadthFigures, nil},
	{"breadth", breadth, 5000, 500, 200, breadthFigures, nil},
	{"steady", stable(0), 1000, 100, 200, stabilityFigures, nil},
	{"distant", stable(2 * serverDistance), 1000, 100, 200, stabilityFigures, nil},
	{"stalled", stable(fsyncStall), 1000, 100, 200, stabilityFigures, nil},
	{"gossip", gossipCosts, 200, 0, 0, []string{"detected_s", "dead_s", "joined_s", "one_more_ms", "member_bytes_per_s", "member_cpu_percent", "member_rss_mib"}, nil},
}

// preparations change the cluster of some scenarios before it starts. What they start lives until ctx ends.
var preparations = map[string]func(context.Context, *bench) error{
	"nodeloss": withGossip, "gossip": withGossip, "distant": withDistance, "stalled": withStalls,
	"breadth-small": withVariedNodes, "breadth": withVariedNodes,
}

// peers says what each one needs on PATH, and which conda-forge packages have that.
var peers = map[string]struct {
	binaries []string
	packages string
}{
	"nomad":          {[]string{"nomad"}, "nomad"},
	"kubernetes":     {[]string{"etcd", "kube-apiserver", "kube-scheduler"}, "kubernetes-server etcd"},
	"kube-apiserver": {[]string{"etcd", "kube-apiserver"}, "kubernetes-server etcd"},
	"etcd":           {[]string{"etcd"}, "etcd"},
}

const noPeer = "none"

// partsOfKubernetes stand in for it where the rest has no part to play.
var partsOfKubernetes = []string{"etcd", "kube-apiserver"}

func scenarioNames() string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

func onPath(binary string) bool {
	_, err := exec.LookPath(binary)
	return err == nil
}

func checkInstalled(peer string, installed func(string) bool) error {
	missing := slices.DeleteFunc(slices.Clone(peers[peer].binaries), installed)
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%s: PATH lacks %s; run `micromamba create -p DIR -c conda-forge %s`, and add DIR/bin to PATH",
		peer, strings.Join(missing, ", "), peers[peer].packages)
}

// makePlan gives the scenarios to run, each with the peers to run it against. An empty name means all.
func makePlan(name, peer string, installed func(string) bool) (plan []scenario, skipped []string, err error) {
	if _, known := peers[peer]; !known && peer != "" && peer != noPeer {
		return nil, nil, fmt.Errorf("unknown peer %q; use nomad, kubernetes, kube-apiserver, etcd or none", peer)
	}
	if name != "" && !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }) {
		return nil, nil, fmt.Errorf("unknown scenario %q; use one of %s", name, scenarioNames())
	}
	for _, s := range scenarios {
		if name != "" && s.name != name {
			continue
		}
		s.peers = slices.DeleteFunc(slices.Clone(s.peers), func(p string) bool {
			if peer != "" && p != peer && (peer != "kubernetes" || !slices.Contains(partsOfKubernetes, p)) {
				return true
			}
			err := checkInstalled(p, installed)
			if err != nil && !slices.Contains(skipped, err.Error()) {
				skipped = append(skipped, err.Error())
			}
			return err != nil
		})
		if len(s.peers) > 0 || peer == "" || peer == noPeer {
			plan = append(plan, s)
		}
	}
	switch {
	case peer != "" && len(skipped) > 0:
		return nil, nil, errors.New(skipped[0])
	case len(plan) == 0:
		return nil, nil, fmt.Errorf("%s cannot run the scenario %s", peer, name)
	}
	return plan, skipped, nil
}
