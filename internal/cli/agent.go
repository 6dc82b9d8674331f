//go:build linux

package cli

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/agent"
	"berth.dev/berth/internal/manifest"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/transport"
)

// endTasksFlag is how `berth dev` ties a node's tasks to its agent's life.
const endTasksFlag = "end-tasks-on-exit"

// nodeFlags are those of an agent, and of a server that runs tasks.
type nodeFlags struct {
	labels, allowedUsers, measures []string
	inventory                      string
}

func (f *nodeFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.labels, "label", nil, "a label of the node, as KEY=VALUE; give it once for each")
	flags.StringVar(&f.inventory, "inventory", "", "a YAML or JSON file that replaces parts of what is probed; read again on SIGHUP")
	flags.StringArrayVar(&f.measures, "measure", nil, "perf.NAME=COMMAND: a shell command that prints a performance figure; run once for each boot, and on SIGHUP")
	flags.StringSliceVar(&f.allowedUsers, "allow-user", nil, "a Unix user that workloads may ask for; give it once for each")
}

// given names one of the flags that has a value, if any has.
func (f *nodeFlags) given() string {
	switch {
	case len(f.labels) > 0:
		return "--label"
	case f.inventory != "":
		return "--inventory"
	case len(f.measures) > 0:
		return "--measure"
	case len(f.allowedUsers) > 0:
		return "--allow-user"
	}
	return ""
}

// agentConfig checks the flags and the inventory file, before anything is started or written.
func (f *nodeFlags) agentConfig(reload <-chan os.Signal) (*agent.Config, error) {
	labels := map[string]string{}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(strings.TrimSpace(label), "=")
		if !ok {
			return nil, usagef("--label: %q is not of the form KEY=VALUE", label)
		}
		if earlier, twice := labels[key]; twice && earlier != value {
			return nil, usagef("--label: %s is both %q and %q", key, earlier, value)
		}
		labels[key] = value
	}
	if err := metavalidation.ValidateLabels(labels, field.NewPath("--label")).ToAggregate(); err != nil {
		return nil, usagef("%w", err)
	}
	if f.inventory != "" {
		if _, err := manifest.ReadInventory(f.inventory); err != nil {
			return nil, err
		}
	}
	measures, err := parseMeasures(f.measures)
	if err != nil {
		return nil, err
	}
	return &agent.Config{Labels: labels, InventoryFile: f.inventory, Measures: measures, AllowedUsers: f.allowedUsers, Reload: reload}, nil
}

func parseMeasures(flags []string) (map[string]string, error) {
	measures := map[string]string{}
	for _, flag := range flags {
		name, command, _ := strings.Cut(flag, "=")
		if name = strings.TrimSpace(name); !strings.HasPrefix(name, "perf.") || strings.TrimSpace(command) == "" {
			return nil, usagef("--measure: %q is not of the form perf.NAME=COMMAND", flag)
		}
		if errs := api.ValidateInventory(&api.Inventory{Capabilities: []api.Capability{{Name: name}}}, field.NewPath("--measure")); len(errs) > 0 {
			return nil, usagef("--measure: the name %q: %s", name, errs[0].Detail)
		}
		if measures[name] != "" {
			return nil, usagef("--measure: %s is given twice", name)
		}
		measures[name] = command
	}
	return measures, nil
}

// hangUps catches SIGHUP, which would otherwise end the process.
func hangUps() (signals <-chan os.Signal, release func()) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	return caught, func() { signal.Stop(caught) }
}

type agentFlags struct {
	memberFlags
	nodeFlags
	tokenFile string
	endTasks  bool
}

func (a *app) agentCommand() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent --token-file FILE --join ADDRESS",
		Short: "Run a node, which runs tasks",
		Long: `The agent joins through any member, enrols its own key, and runs what the leader assigns.
SIGTERM ends the agent and leaves its tasks running, for the next agent to adopt.`,
		Example: "  berth agent --token-file node.token --join 10.0.0.1 --label zone=a",
		Args:    noArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.runAgent(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	f.memberFlags.add(flags, "agent")
	flags.StringVar(&f.tokenFile, "token-file", "", "a token from berth init or berth token create; not needed once the node has enrolled")
	f.nodeFlags.add(flags)
	flags.BoolVar(&f.endTasks, endTasksFlag, false, "end the tasks when the agent ends, however it does")
	return withVariables(cmd)
}

func (a *app) runAgent(ctx context.Context, f *agentFlags) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	reload, release := hangUps()
	defer release()
	if err := f.check(); err != nil {
		return err
	}
	if len(f.join) == 0 {
		return usagef("--join needs the address of a member")
	}
	config, err := f.agentConfig(reload)
	if err != nil {
		return err
	}
	config.Name, config.DataDir, config.EndTasksOnExit, config.Logger = f.name, f.dataDir, f.endTasks, f.logger(a.stderr)
	var token *transport.Token
	if f.tokenFile != "" {
		if token, err = transport.ReadToken(f.tokenFile); err != nil {
			return err
		}
	}
	if err := f.serveProbes(ctx); err != nil {
		return err
	}
	link, err := uplink.Open(uplink.Config{
		Name: f.name, DataDir: f.dataDir, Token: token, Bind: f.bind, Advertise: f.advertise, Join: f.join, Logger: config.Logger,
	})
	if err != nil {
		return err
	}
	defer link.Close()
	return agent.Run(ctx, *config, link)
}
