package test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

const groupPath = "/apis/" + api.GroupVersion

// scraper asks the first server for a path as Prometheus would, with the credentials in a kubeconfig.
func scraper(t *testing.T, kubeconfig string) func(path string, wantCode int) string {
	credentials, err := client.ReadKubeconfig(kubeconfig)
	harness.Must(t, err)
	security, err := credentials.TLS()
	harness.Must(t, err)
	web := http.Client{Transport: &http.Transport{TLSClientConfig: security, ForceAttemptHTTP2: true}}
	t.Cleanup(web.CloseIdleConnections)
	return func(path string, wantCode int) string {
		t.Helper()
		response, err := web.Get("https://" + credentials.Servers[0] + path)
		harness.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != wantCode {
			t.Fatalf("%s: got %s, want %d: %v %s", path, response.Status, wantCode, err, body)
		}
		return string(body)
	}
}

func TestMonitoring(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	probes := harness.FreeAddress(t)
	c.WriteFile("nvidia-smi", "#!/bin/sh\necho 0, GPU-aaaa, Tesla T4, 15360, 97, 9216\n")
	agent := c.NewAgent("--probe-bind", probes, "--log-format", "json", "--inventory", c.WriteFile("inventory.yaml", "{cpu: 4, reserved: {cpu: 1}}"))
	launchAs(t, agent, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "PATH="+c.Dir+":"+os.Getenv("PATH")) })
	c.StartAll()
	// Only a child in a session of its own holds the memory.
	c.Commit(harness.Workload("web", `command: [sh, -c, 'setsid /usr/bin/python3 -c "import time; x = b\"x\" * 2**26; time.sleep(600)" & wait']`,
		"resources: {cpu: 500m, gpu: {share: 0.25}, ports: [{name: metrics}, {name: other}]}", "update: {minReady: 1ms}"))
	c.Apply(harness.Sleeper("huge", 2, "resources: {cpu: 9}"), harness.Workload("crash", "mode: Batch", "command: [sh, -c, 'exit 1']"))
	as := func(flags ...string) func(string, int) string {
		name := fmt.Sprint("user", len(flags))
		return scraper(t, c.WriteFile(name, c.Run(append([]string{"user", "create", name}, flags...)...)))
	}
	admin, viewer, tenant := scraper(t, c.Kubeconfig), as("--role", "viewer"), as("--role", "admin", "-n", "default")

	var ofServer, ofNode string
	harness.Await(t, "the metrics to be in", func() error {
		ofServer, ofNode = viewer("/metrics", http.StatusOK), viewer(groupPath+"/nodes/n1/metrics", http.StatusOK)
		for _, line := range []string{
			`berth_raft_leader 1`, `berth_nodes{liveness="alive"} 1`, `berth_tasks_queued 2`, `berth_task_failures_total 1`,
			`berth_node_cpu_claimed_cores{node="n1"} 1.5`, `berth_node_gpu_claimed_ratio{gpu="0",model="T4",node="n1"} 0.25`,
			`berth_agent_gpu_utilization_ratio{gpu="0"} 0.97`, `berth_agent_gpu_used_memory_bytes{gpu="0"} 9.663676416e\+09`,
			`berth_workload_waiting{.*workload="huge"} 1`, `berth_commit_duration_seconds_count{phase="Active"} 1`,
			`berth_task_start_duration_seconds_count 2`, `berth_placement_duration_seconds_count [1-9]\d*`,
			`berth_raft_proposal_duration_seconds_count [1-9]\d*`, `berth_task_resident_memory_bytes{.*workload="web"} [7-9]\.\d+e\+07`,
		} {
			if !regexp.MustCompile(`(?m)^` + line + `$`).MatchString(ofServer + ofNode) {
				return fmt.Errorf("no line %s in:\n%s%s", line, ofServer, ofNode)
			}
		}
		return nil
	})
	for _, text := range []string{ofServer, ofNode} {
		if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
			t.Errorf("the metrics break Prometheus' rules: %v %v", problems, err)
		}
	}
	requireMetricsDocumented(t, ofServer+ofNode)
	requireTargets(t, c, viewer)

	tenant("/metrics", http.StatusForbidden)
	tenant(groupPath+"/nodes/n1/metrics", http.StatusForbidden)
	tenant(groupPath+"/targets", http.StatusForbidden)
	tenant(groupPath+"/namespaces/default/targets", http.StatusOK)
	tenant("/debug/pprof/heap", http.StatusForbidden)
	viewer("/debug/pprof/heap", http.StatusForbidden)
	viewer("/readyz", http.StatusOK)
	if profile := admin("/debug/pprof/goroutine?debug=1", http.StatusOK); !strings.Contains(profile, "internal/leader") {
		t.Errorf("the profile lacks the leader's loops:\n%s", profile)
	}
	requireAgentProfiles(t, admin, viewer, tenant)
	if top := c.Run("top") + c.Run("top", "n1"); !regexp.MustCompile(`(?s)n1 +alive +1 +38% of 4 +0% of \S+ +25% of 1 +\d+% +\S+ +97%\n.*web-0-\w+ +\d+m +\d\dMi.*\n0 +T4 +25% +97% +9Gi of 15Gi`).MatchString(top) {
		t.Errorf("berth top prints:\n%s", top)
	}
	var entry struct {
		Message string `json:"@message"`
	}
	if err := json.NewDecoder(strings.NewReader(c.Agents[0].Stderr())).Decode(&entry); err != nil || entry.Message == "" {
		t.Errorf("the log is not JSON: %v\n%s", err, c.Agents[0].Stderr())
	}
	requireProbesFollowTheLeader(t, c, probes)
}

func requireProbesFollowTheLeader(t *testing.T, c *harness.Cluster, probes string) {
	t.Helper()
	_, err := fetch(probes + "/readyz")
	harness.Must(t, err)
	c.Servers[0].Kill()
	harness.Await(t, "the agent to be unready", func() error {
		if _, err := fetch(probes + "/readyz"); !strings.Contains(fmt.Sprint(err), "503") {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	_, err = fetch(probes + "/healthz")
	harness.Must(t, err)
}

func requireAgentProfiles(t *testing.T, admin, viewer, tenant func(string, int) string) {
	t.Helper()
	const profiles = groupPath + "/nodes/n1/pprof/"
	viewer(profiles+"heap", http.StatusForbidden)
	tenant(profiles+"heap", http.StatusForbidden)
	admin(profiles+"nothing", http.StatusNotFound)
	admin(profiles+"profile?seconds=0", http.StatusBadRequest)
	for name, want := range map[string]string{"goroutine": "internal/agent", "profile?seconds=1": "nanoseconds"} {
		zipped, err := gzip.NewReader(strings.NewReader(admin(profiles+name, http.StatusOK)))
		harness.Must(t, err)
		if profile, err := io.ReadAll(zipped); err != nil || !strings.Contains(string(profile), want) {
			t.Errorf("the agent's profile %s lacks %q: %v", name, want, err)
		}
	}
}

// requireMetricsDocumented holds the page and the alert rules to the metrics that exist.
func requireMetricsDocumented(t *testing.T, exposed string) {
	t.Helper()
	page, err := os.ReadFile("../docs/monitoring.md")
	harness.Must(t, err)
	rules, err := os.ReadFile("../deploy/prometheus/alerts.yml")
	harness.Must(t, err)
	for _, name := range regexp.MustCompile(`\bberth_\w+`).FindAllString(string(page)+string(rules), -1) {
		if !strings.Contains(exposed, "# TYPE "+strings.TrimSuffix(name, "_bucket")+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (berth_\w+)`).FindAllStringSubmatch(exposed, -1) {
		if !strings.Contains(string(page), "`"+match[1]+"`") {
			t.Errorf("docs/monitoring.md leaves out %s", match[1])
		}
	}
}

func requireTargets(t *testing.T, c *harness.Cluster, get func(string, int) string) {
	t.Helper()
	var groups []struct {
		Targets []string
		Labels  map[string]string
	}
	harness.Must(t, json.Unmarshal([]byte(get(groupPath+"/targets?port=metrics", http.StatusOK)), &groups))
	want := strings.Fields(c.Run("endpoints", "web", "--port", "metrics"))
	if len(groups) != 1 || !slices.Equal(groups[0].Targets, want) || groups[0].Labels["workload"] != "web" {
		t.Errorf("the tasks' targets are %v, want %v", groups, want)
	}
	harness.Must(t, json.Unmarshal([]byte(get(groupPath+"/nodetargets", http.StatusOK)), &groups))
	if len(groups) != 1 || groups[0].Targets[0] != c.Servers[0].Address || groups[0].Labels["__metrics_path__"] != groupPath+"/nodes/n1/metrics" {
		t.Errorf("the nodes' targets are %v", groups)
	}
}
