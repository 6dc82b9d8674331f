// Package cli owns berth's command line: its commands and flags, what they print, and their exit codes.
// Data goes to standard output, and progress to standard error.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// The exit codes.
const (
	exitDone    = 0
	exitFailed  = 1 // failed or refused
	exitUsage   = 2
	exitUnknown = 3 // the outcome is not known yet
)

// app is what the commands share: the streams and the global flags.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	kubeconfig    string
	namespaceFlag string
	output        format

	contextNamespace string     // the kubeconfig's, once connect has read it
	outcomes         []outcome  // for -o json and yaml
	printing         sync.Mutex // held for each write by a command that has several goroutines
	progressShown    bool       // the terminal's last line is one of showProgress
}

// exitError ends the program with a code other than exitFailed. With a nil err, nothing is printed.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }
func (e *exitError) Unwrap() error { return e.err }

// usagef reports a mistake in the command line.
func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// Run carries out one command line, and returns the exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	started := false
	markStart(root, &started)
	root.SetArgs(append([]string{}, args...)) // nil would make cobra read os.Args
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	code := exitFailed
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.err
	} else if client.IsOutcomeUnknown(err) {
		code, err = exitUnknown, fmt.Errorf("%w\nThe change may have been made. Look with `berth get`, or run the command again", err)
	} else if !started {
		code, err = exitUsage, withWay(cmd, args, err)
	}
	if err != nil {
		a.printError(withNextStep(plainWords(a.withAdvice(cmd.Name(), err))))
		if code == exitUsage {
			a.progressf("Usage: %s\nSee '%s --help'.", cmd.UseLine(), cmd.CommandPath())
		}
	}
	return code
}

// markStart notes when a command's own code begins. Any error before that is one of usage.
func markStart(root *cobra.Command, started *bool) {
	for _, cmd := range commandsUnder(root) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				*started = true
				return run(cmd, args)
			}
		}
	}
}

func init() { cobra.EnableCommandSorting = false }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "berth COMMAND",
		Short: "Run programs on a fleet of machines",
		Example: `  berth dev -f examples/hello.yaml
  berth commit -f app.yaml
  berth get tasks`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "the cluster's addresses and your credential (default $BERTH_CONFIG, then ~/.berth/config)")
	flags.StringVarP(&a.namespaceFlag, "namespace", "n", "", `the namespace (default: the kubeconfig's, or "default")`)
	flags.VarP(&a.output, "output", "o", "json or yaml; for get, also wide or name")
	for _, s := range a.sections() {
		root.AddGroup(&cobra.Group{ID: s.title, Title: s.title + ":"})
		for _, cmd := range s.commands {
			cmd.GroupID, cmd.SuggestFor = s.title, othersWords[cmd.Name()]
			root.AddCommand(cmd)
		}
		root.SetHelpCommandGroupID(s.title)
		root.SetCompletionCommandGroupID(s.title)
	}
	addBuiltIns(root)
	a.addCompletions(root)
	return root
}

// addBuiltIns adds cobra's commands, which by themselves answer an unknown word with help and exit code 0.
func addBuiltIns(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"}) // it has just been added
	completion.Example = "  source <(berth completion bash)\n  berth completion fish > ~/.config/fish/completions/berth.fish"
	completion.RunE = func(*cobra.Command, []string) error {
		return usagef("completion needs a shell: bash, zsh, fish or powershell")
	}
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Example = "  berth help commit"
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}
}

// namespace is the one that the command acts in.
func (a *app) namespace() string {
	return cmp.Or(a.namespaceFlag, a.contextNamespace, api.DefaultNamespace)
}

// kubeconfigPath is where client commands find the cluster.
func (a *app) kubeconfigPath() (string, error) {
	if path := cmp.Or(a.kubeconfig, os.Getenv("BERTH_CONFIG")); path != "" {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: pass --kubeconfig or set BERTH_CONFIG", err)
	}
	return filepath.Join(home, ".berth", "config"), nil
}

// untilSignal ends the context on Ctrl-C, SIGTERM or any of more. A second signal ends the program as usual.
func untilSignal(ctx context.Context, more ...os.Signal) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, append(more, os.Interrupt, syscall.SIGTERM)...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func positive(flag string, d time.Duration) error {
	if d <= 0 {
		return usagef("%s must be above zero, such as 10m", flag)
	}
	return nil
}
