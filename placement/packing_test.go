package placement

import (
	"encoding/csv"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"berth.dev/berth/api"
)

var (
	traces   = flag.String("traces", "", "the `folder` of the openb_*.csv files, for BenchmarkPacking")
	shuffles = flag.Int("shuffles", 10, "how many runs BenchmarkPacking takes the mean of")
)

// BenchmarkPacking follows the method in docs/placement.md. It reports the percentage of GPU that is
// allocated once 100% and 130% of it have been asked for.
func BenchmarkPacking(b *testing.B) {
	if *traces == "" {
		b.Skip("needs -traces")
	}
	var nodes []*api.Node
	var total int64
	for _, row := range readTrace(b, filepath.Join(*traces, "openb_node_list_gpu_node.csv")) {
		n := newNode(row["sn"], fmt.Sprintf("cpu: %sm, memory: %sMi", row["cpu_milli"], row["memory_mib"]))
		for index := range int32(number(b, row["gpu"])) {
			n.Status.Inventory.GPUs = append(n.Status.Inventory.GPUs, api.GPU{Index: index, Model: row["model"]})
			total += wholeGPU
		}
		nodes = append(nodes, n)
	}
	paths, _ := filepath.Glob(filepath.Join(*traces, "openb_pod_list_*.csv"))
	for _, path := range paths {
		b.Run(strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), "openb_pod_list_"), ".csv"), func(b *testing.B) {
			requests := traceRequests(b, path)
			var at100, at130 int64
			for b.Loop() {
				at100, at130 = 0, 0
				for seed := range uint64(*shuffles) {
					first, last := pack(newEngine(nodes...), requests, total, seed)
					at100, at130 = at100+first, at130+last
				}
			}
			percent := float64(total) * float64(*shuffles) / 100
			b.ReportMetric(float64(at100)/percent, "%-at-100")
			b.ReportMetric(float64(at130)/percent, "%-at-130")
		})
	}
}

func pack(e *Engine, requests []*Request, total int64, seed uint64) (at100, given int64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	order := rng.Perm(len(requests))
	for i, asked := 0, int64(0); asked < total*13/10; i++ {
		if i == len(order) {
			order = append(order, rng.IntN(len(requests)))
		}
		r := *requests[order[i]]
		r.workload.name = strconv.Itoa(i)
		given += int64(len(e.Place(demand(&r, 1), noon))) * r.gpu.total()
		if asked += r.gpu.total(); asked <= total {
			at100 = given
		}
	}
	return at100, given
}

func traceRequests(b *testing.B, path string) (requests []*Request) {
	for _, row := range readTrace(b, path) {
		resources := api.ResourceRequest{CPU: api.Quantity(row["cpu_milli"] + "m"), Memory: api.Quantity(row["memory_mib"] + "Mi")}
		if count := int32(number(b, row["num_gpu"])); count > 0 {
			models := strings.FieldsFunc(row["gpu_spec"], func(r rune) bool { return r == '|' })
			resources.GPU = &api.GPURequest{Count: &count, Share: new(number(b, row["gpu_milli"]) / 1000), Models: models}
		}
		requests = append(requests, NewRequest("default", row["name"], &api.WorkloadSpec{Resources: resources}))
	}
	return requests
}

func readTrace(b *testing.B, path string) (rows []map[string]string) {
	file, err := os.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	records, err := csv.NewReader(file).ReadAll()
	if err != nil || len(records) < 2 {
		b.Fatalf("%s has no rows: %v", path, err)
	}
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, column := range records[0] {
			row[column] = record[i]
		}
		rows = append(rows, row)
	}
	return rows
}

func number(b *testing.B, text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}
