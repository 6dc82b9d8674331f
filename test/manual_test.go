package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/test/harness"
	"berth.dev/berth/test/manual"
)

// tour says how to run a page's commands. Each block must succeed, or with "fails" exit 1, and print
// each line of a "text" block that follows it, in which "…" stands for anything.
type tour struct {
	// before makes what the page takes its reader to have, in a cluster of one server and two nodes.
	// Without it there is no cluster.
	before string
	// borrows names another page, and part of a block there that this page relies on.
	borrows [2]string
	// here has pairs of what the page says, and what stands for it in the test. $SERVER is the server's address,
	// and $SPARE a free one.
	here []string
	// tables runs the commands in the page's tables too, with its manifest in web.yaml.
	tables bool
	// serves has, by how it begins, each block that keeps running, and the output to wait for.
	serves map[string]string
	// skips has, by how it begins, each block that is not run, and why.
	skips map[string]string
}

const (
	commitHello = "berth commit -f examples/hello.yaml\n"
	helloAsWeb  = "sed 's/name: hello/name: web/' examples/hello.yaml > web.yaml; mkdir manifests; cp web.yaml examples/nightly.yaml manifests\n"
)

var tours = map[string]tour{
	"README.md": {
		before: "true", tables: true,
		// Python's server would ask DNS for the name of its address.
		here:   []string{"nvidia-smi", "printenv CUDA_VISIBLE_DEVICES", "python3, -m, http.server, -b, $(BERTH_ADDRESS), $(PORT_HTTP)", "berth, hello"},
		serves: map[string]string{"berth logs web -f": `\[web-0-`},
		skips:  map[string]string{"go run": "TestDev", "CGO_ENABLED": "TestTheReadmeOnThreeMachines"},
	},
	"docs/getting-started.md": {
		serves: map[string]string{"berth dev": `The dashboard.*http://127`},
		skips:  map[string]string{"go install": "TestPackage"},
	},
	"docs/cli.md": {
		before: helloAsWeb + `echo 'echo "ran with $@"' > program; chmod +x program; touch cert.pem server.key`,
		here:   []string{"python3 /srv/train.py", "true", "./reload-proxy", "./program", `"$DB_URL"`, "postgres://db"},
		serves: map[string]string{"berth endpoints": `ran with 127\S+ 127\S+ 127`},
	},
	"docs/commits.md":   {before: helloAsWeb + "berth commit -f web.yaml; berth scale web 2"},
	"docs/placement.md": {before: commitHello + "cp examples/gang.yaml new.yaml", skips: map[string]string{"go test": "benchmarks"}},
	"docs/dashboard.md": {before: "true", serves: map[string]string{"berth ui": `http://127\S+key=`}},
	"docs/monitoring.md": {
		before: "true", here: []string{"--role viewer", "--role admin", "go tool pprof -top", "gzip -t <"},
	},
	"docs/tasks.md": {before: "true", here: []string{
		"encode.tar.gz", "examples/hello.yaml", "/opt/bench/encode --quiet", "echo 120",
		"…", `--name n3 --data-dir ../n3 --token-file ../node.token --bind $SPARE --join $SERVER &
			until berth describe node n3 | grep perf.encode.fps; do sleep 0.2; done; kill $!; wait $!`,
	}},
	"docs/state.md": {
		before: "sed 's/name: hello/name: db/' examples/hello.yaml | berth commit -f -",
		here:   []string{`curl --unix-socket "$BERTH_SOCKET"`, `berth run -- curl --fail --unix-socket '$(BERTH_SOCKET)'`},
		skips:  map[string]string{"#!/bin/sh": "TestTheManualsScriptKeepsItsCountThroughHandovers", "go build": "TestThePipelineCountsEachMessageOnce"},
	},
	"docs/deploying.md": {
		serves: map[string]string{"berth dev": `(?s)(hello-\d-\w+ is ready at.*){3}`},
		skips: map[string]string{
			"berth init": "TestDeployingByHand", "dpkg": "TestUnderSystemd", "install": "TestUnderSystemd", "# A server": "TestUnderSystemd",
			"docker": "it needs a container engine; TestTheComposeFilesCommandsBringUpACluster comes closest",
		},
	},
	"docs/security.md": {
		before: "true", borrows: [2]string{"docs/monitoring.md", "> ca.pem"}, here: []string{"berth.example.com:7440", "$SERVER"},
	},
	"docs/api.md":             {before: commitHello},
	"docs/from-kubernetes.md": {before: "true"},
}

// notToured has the other pages that show commands. Those of berth are still checked, in internal/cli.
var notToured = map[string]string{
	"docs/runbook.md": "TestRunbook runs it",
	"CONTRIBUTING.md": "it runs the tests", "docs/limits.md": "it runs tests", "docs/testing.md": "it runs tests",
	"bench/README.md": "it runs benchmarks", "docs/performance.md": "it runs benchmarks",
}

func TestTheCommandsOfThePages(t *testing.T) {
	t.Parallel()
	requirePackage(t, "curl", "/usr/bin/curl")
	requirePackage(t, "openssl", "/usr/bin/openssl")
	for _, page := range manual.Pages() {
		if tour, toured := tours[page]; toured {
			t.Run(filepath.Base(page), func(t *testing.T) {
				t.Parallel()
				tour.run(t, manual.Read(t, page))
			})
		} else if notToured[page] == "" && slices.ContainsFunc(manual.Read(t, page), manual.Code.Shell) {
			t.Errorf("no test runs the commands of %s", page)
		}
	}
}

func lookUp(byBeginning map[string]string, text string) string {
	for beginning, value := range byBeginning {
		if strings.HasPrefix(text, beginning) {
			return value
		}
	}
	return ""
}

// begin gives the reader what the page takes for granted.
func (tour tour) begin(t *testing.T) *reader {
	c := harness.New(t, 1)
	r := newReader(t, c)
	if tour.before == "" {
		return r
	}
	for range 2 {
		ownHost(c.NewAgent("--inventory", c.WriteFile("inventory.yaml", "{cpu: 8, memory: 64Gi, gpus: [{index: 0, model: T4}]}")))
	}
	c.StartAll()
	r.run("mkdir cluster; cp $BERTH_CONFIG cluster\n"+tour.before, 0)
	if page, part := tour.borrows[0], tour.borrows[1]; page != "" {
		r.run(manual.Find(t, page, part), 0)
	}
	return r
}

func (tour tour) run(t *testing.T, page []manual.Code) {
	if slices.ContainsFunc(page, func(code manual.Code) bool { return code.Shell() && strings.Contains(code.Text, "kubectl ") }) {
		needProgram(t, "kubectl")
	}
	r, here := tour.begin(t), strings.NewReplacer(append(tour.here, "10.0.0.1:7440", "$SERVER")...)
	var output string
	for _, code := range page {
		command := code.Shell() || tour.tables && code.InTable && strings.HasPrefix(code.Text, "berth ") && strings.Count(code.Text, " ") > 1
		script, awaited := here.Replace(code.Text), lookUp(tour.serves, code.Text)
		switch {
		case code.Kind == "yaml" && tour.tables:
			harness.Must(t, os.WriteFile(filepath.Join(r.dir, "web.yaml"), []byte(script), 0o644))
		case code.Kind == "text":
			requireLines(t, output, code.Text)
		case code.Kind == "console": // what follows the command is of another workload
			line, _, _ := strings.Cut(script, "\n")
			r.run(strings.TrimPrefix(line, "$ "), 0)
		case !command || lookUp(tour.skips, code.Text) != "":
		case strings.HasPrefix(script, "export"):
			r.settings += script
		case strings.HasPrefix(script, "berth dev"):
			dev := r.start("exec " + script)
			dev.AwaitOutput(awaited)
			defer interruptDev(t, dev, r.dir)
		case awaited != "":
			r.start(script).AwaitOutput(awaited)
		default:
			output = r.run(script, map[string]int{"sh fails": 1}[code.Kind])
		}
	}
}

func requireLines(t *testing.T, output, shown string) {
	t.Helper()
	for line := range strings.Lines(shown) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")), "…", ".*")
		if !regexp.MustCompile(strings.ReplaceAll(pattern, " ", " +")).MatchString(output) {
			t.Errorf("the page shows %q, but the commands printed:\n%s", line, output)
		}
	}
}
