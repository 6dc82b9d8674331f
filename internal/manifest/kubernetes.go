package manifest

const seeKubernetes = " (see docs/from-kubernetes.md)"

// kubernetesKinds has what to write in place of a kind of Kubernetes.
var kubernetesKinds = map[string]string{
	"Deployment":  "write a Workload",
	"ReplicaSet":  "write a Workload",
	"Pod":         "write a Workload",
	"StatefulSet": "write a Workload with placement.sticky",
	"DaemonSet":   "write a Workload with mode: PerNode",
	"Job":         "write a Workload with mode: Batch",
	"CronJob":     "write a Workload with mode: Batch and a schedule",
	"ConfigMap":   "use a Workload's env and files",
	"Service":     "name ports in a Workload's resources, and `berth endpoints` lists them",
	"Ingress":     "feed your own proxy from `berth endpoints -w`",
}

const noContainers = `a workload runs one program on the host: give its "command", and an "artifact" to download if the nodes lack it`

// kubernetesFields has what a workload's spec has in place of a field of Kubernetes.
var kubernetesFields = map[string]string{
	"image":          noContainers,
	"containers":     noContainers,
	"template":       noContainers,
	"args":           `arguments follow the program in "command"`,
	"initContainers": `use "after" to wait for another workload`,
	"readinessProbe": `use "ready"`,
	"livenessProbe":  `use "ready", with its "restartAfter"`,
}
