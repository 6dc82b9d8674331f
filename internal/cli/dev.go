//go:build linux

package cli

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
	"berth.dev/berth/internal/web"
)

const maxDevNodes = 100

type devFlags struct {
	files          []string
	dir            string
	servers, nodes int
}

func (a *app) devCommand() *cobra.Command {
	var f devFlags
	cmd := &cobra.Command{
		Use:   "dev [-f FILE] [--dir DIR]",
		Short: "Run a whole cluster on this machine, to try things out",
		Long: `Starts servers s1... and pinned nodes n1... as processes on loopback, and writes DIR/kubeconfig.
Each has a .log and a .pid file in DIR. Ctrl-C stops all of it, tasks too.`,
		Example: "  berth dev -f examples/hello.yaml",
		Args:    noArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.dev(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "a file, a directory or - to apply once the cluster is up")
	flags.StringVar(&f.dir, "dir", "", "where to keep the cluster, for the next run too (default a temporary directory)")
	flags.IntVar(&f.servers, "servers", 3, "how many servers to run")
	flags.IntVar(&f.nodes, "nodes", 3, "how many nodes to run")
	return withVariables(cmd)
}

func (a *app) dev(ctx context.Context, f *devFlags) (err error) {
	if f.servers < 1 || f.servers > maxServers || f.nodes < 0 || f.nodes > maxDevNodes {
		return usagef("--servers must be from 1 to %d, and --nodes from 0 to %d", maxServers, maxDevNodes)
	}
	var documents []manifest.Document
	if len(f.files) > 0 {
		if documents, err = a.readManifests(f.files); err != nil {
			return err
		}
	}
	// Neither a second signal nor a closed pipe may cut the cleaning up short. Both are common:
	// a closing terminal signals twice, and Ctrl-C also ends whatever reads the output.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if underGoRun() {
		// `go run` passes no signal on, so a SIGTERM for it would leave the cluster behind.
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(syscall.SIGTERM), 0, 0, 0); err != nil {
			return err
		}
	}

	cluster, err := openDevCluster(f.dir, f.servers, f.nodes)
	if err != nil {
		return err
	}
	defer cluster.close()
	c, err := cluster.start(ctx)
	if err == nil {
		defer c.Close()
		err = a.apply(ctx, c, documents, false)
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	return a.attend(ctx, cluster, c, documents)
}

// attend serves the dashboard of a cluster that is up, and says what happens in it, until ctx ends.
func (a *app) attend(ctx context.Context, cluster *devCluster, c *client.Client, documents []manifest.Document) error {
	dashboard, err := web.Listen(c, 0)
	if err != nil {
		return err
	}
	home := &url.URL{Path: "/"}
	a.welcome(cluster, documents, dashboard.Link(home))

	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		if err := a.serveDashboard(ctx, dashboard, home); err != nil {
			a.progressf("The dashboard has stopped: %v", err)
		}
	})
	for _, document := range documents {
		if workload, ok := document.Object.(*api.Workload); ok && len(workload.Spec.Resources.Ports) > 0 {
			watching.Go(func() { a.announceEndpoints(ctx, c, workload) })
		}
	}
	for {
		select {
		case member := <-cluster.exits:
			a.progressf("%s has exited (%s); the others carry on. Its log is %s", member.name, member.cmd.ProcessState, member.logFile)
		case <-ctx.Done():
			a.progressf("Stopping.")
			return nil
		}
	}
}

func underGoRun() bool { return strings.Contains(os.Args[0], "/go-build") }

func (a *app) welcome(cluster *devCluster, documents []manifest.Document, link string) {
	berth := shellWord(os.Args[0])
	if underGoRun() {
		berth = "go run ./cmd/berth"
	}
	hints := []string{"status", "get nodes", firstWork("examples/hello.yaml")}
	if i := slices.IndexFunc(documents, func(d manifest.Document) bool { return d.Kind == api.KindWorkload }); i >= 0 {
		workload := documents[i].Object
		in := inNamespace(workload.GetNamespace())
		hints = []string{"status", "get tasks" + in, "logs " + workload.GetName() + in, "drain n1"}
	}
	a.progressf("The cluster is up. Its state and logs are in %s. In another terminal, try:\n", cluster.dir)
	a.progressf("  export BERTH_CONFIG=%s", shellWord(cluster.path(kubeconfigFileName)))
	for _, hint := range hints {
		a.progressf("  %s %s", berth, hint)
	}
	a.progressf("\nThe dashboard, for one browser: %s", link)
	a.progressf("\nCtrl-C stops all of it.")
}

// firstWork is a command that gives an empty cluster something to run. The example is there only beside the source.
func firstWork(example string) string {
	if _, err := os.Stat(example); err != nil {
		return "run -- uname -a"
	}
	return "commit -f " + example
}

// shellWord quotes text that a shell would otherwise split or expand.
func shellWord(text string) string {
	if !strings.ContainsAny(text, " \t\n'\"\\$`&|;<>()*?[]{}~#!") {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// announceEndpoints prints each endpoint of a workload as it becomes ready, until ctx ends.
func (a *app) announceEndpoints(ctx context.Context, c *client.Client, workload *api.Workload) {
	var before []api.Endpoint
	for endpoints, err := range c.WatchEndpoints(ctx, workload.Namespace, workload.Name) {
		if err != nil {
			return
		}
		for _, endpoint := range endpoints {
			if !slices.Contains(before, endpoint) {
				a.printf("%s is ready at %s", endpoint.Task, endpointURL(&workload.Spec, endpoint))
			}
		}
		before = endpoints
	}
}

// endpointURL is HOST:PORT, with a scheme where the port's name or the probe shows one.
func endpointURL(spec *api.WorkloadSpec, endpoint api.Endpoint) string {
	address := net.JoinHostPort(endpoint.Host, fmt.Sprint(endpoint.Port))
	switch {
	case endpoint.Name == "http" || endpoint.Name == "https":
		return endpoint.Name + "://" + address + "/"
	case spec.Ready != nil && spec.Ready.HTTP != nil && spec.Ready.HTTP.Port == endpoint.Name:
		return "http://" + address + "/"
	}
	return address + " (" + endpoint.Name + ")"
}
