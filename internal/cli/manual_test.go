package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/manifest"
	"berth.dev/berth/test/manual"
)

var (
	// berthCall finds the arguments of berth wherever a shell would run it.
	berthCall  = regexp.MustCompile(`(?m)(?:^\s*|\$ |[|(;] *|&& )(?:\./berth|berth|go run \./cmd/berth) ((?:'[^']*'|"[^"]*"|\S\|\S|[^|;&<>()#\n])+)`)
	quotedWord = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`)
	// placeholder marks a line that shows a form, and could not be typed as it stands.
	placeholder = regexp.MustCompile(`…|\[|\$|(^| )[A-Z]{2,}\b([^=]|$)`)
)

// checkCall holds a command line to the command tree. Of a mere form, it checks only the names of commands and flags.
func checkCall(line string, form bool) error {
	var words []string
	for _, word := range quotedWord.FindAllString(line, -1) {
		words = append(words, strings.Trim(word, `'"[]`))
	}
	if form && (len(words) == 0 || placeholder.MatchString(words[0])) {
		return nil
	}
	cmd, args, err := new(app).rootCommand().Find(words)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if !form {
		if err := cmd.ParseFlags(args); err != nil {
			return err
		}
		return errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags())
	}
	if cmd.HasSubCommands() && len(args) > 0 && !strings.HasPrefix(args[0], "-") && !placeholder.MatchString(args[0]) {
		return fmt.Errorf("%s has no command %s", cmd.CommandPath(), args[0])
	}
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if len(arg) > 1 && arg[0] == '-' && !hasFlag(cmd, arg) {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), arg)
		}
	}
	return nil
}

func hasFlag(cmd *cobra.Command, flag string) bool {
	cmd.InheritedFlags() // which adds them to Flags
	name, _, _ := strings.Cut(flag, "=")
	if long, ok := strings.CutPrefix(name, "--"); ok {
		return cmd.Flags().Lookup(long) != nil
	}
	return cmd.Flags().ShorthandLookup(name[1:2]) != nil
}

// checkCalls checks each call of berth in a script.
func checkCalls(script string, form bool) (err error) {
	for _, call := range berthCall.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		if failure := checkCall(call[1], form || placeholder.MatchString(call[1])); failure != nil {
			err = errors.Join(err, fmt.Errorf("berth %s: %w", call[1], failure))
		}
	}
	return err
}

// othersFlags belong to other programs, and stand alone in a page.
var othersFlags = []string{"--context", "--as"}

func checkCode(page string, code manual.Code) error {
	commands := commandsUnder(new(app).rootCommand())
	first, rest, _ := strings.Cut(code.Text, " ")
	switch {
	case code.Kind == "":
		return errors.New("the block does not say what it holds")
	case code.Kind == "yaml" && strings.Contains(code.Text, "apiVersion: berth.dev"):
		_, err := manifest.Read([]string{"-"}, strings.NewReader(code.Text), "default")
		return err
	case code.Shell() || code.Kind == "console":
		return checkCalls(code.Text, false)
	case code.Kind != manual.Inline:
		return nil
	case page == "bench/README.md" || page == "docs/testing.md" || page == "docs/performance.md" || strings.HasPrefix(page, "docs/from-"):
		// These speak of other programs' commands and flags too.
	case strings.HasPrefix(first, "--") && len(first) > 2 && !slices.Contains(othersFlags, first):
		if !slices.ContainsFunc(commands, func(cmd *cobra.Command) bool { return hasFlag(cmd, first) }) {
			return fmt.Errorf("no command has the flag %s", first)
		}
	case rest != "" && slices.ContainsFunc(commands[1:], func(cmd *cobra.Command) bool { return cmd.CommandPath() == "berth "+first }):
		return checkCall(code.Text, true)
	}
	return checkCalls(code.Text, true)
}

func TestThePagesShowRealCommandsAndManifests(t *testing.T) {
	t.Parallel()
	for _, page := range manual.Pages() {
		for _, code := range manual.Read(t, page) {
			if err := checkCode(page, code); err != nil {
				t.Errorf("%s:%d: %v", page, code.Line, err)
			}
		}
	}
	for _, path := range exampleManifests() {
		comments := regexp.MustCompile(`(?m)^#   `).ReplaceAllString(string(noError(os.ReadFile(path))), "")
		if err := checkCalls(comments, false); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func exampleManifests() []string {
	return append(noError(filepath.Glob("../../examples/*.yaml")), noError(filepath.Glob("../../examples/*/*.yaml"))...)
}

func TestEachCommandHasExamplesThatParse(t *testing.T) {
	t.Parallel()
	for _, cmd := range commandsUnder(new(app).rootCommand()) {
		if err := checkCalls(cmd.Example, false); err != nil {
			t.Errorf("the help of %s: %v", cmd.CommandPath(), err)
		}
		if cmd.Example == "" && !cmd.Hidden && !strings.HasPrefix(cmd.CommandPath(), "berth completion ") {
			t.Errorf("the help of %s has no example", cmd.CommandPath())
		}
	}
}

func TestTheCheckOfPagesFindsMistakes(t *testing.T) {
	t.Parallel()
	for _, wrong := range []manual.Code{
		{Kind: "sh", Text: "berth comit -f web.yaml"},
		{Kind: "sh", Text: "cat web.yaml | ./berth commit -f - --timeout soon"},
		{Kind: "sh", Text: `curl "$(berth endpoints web --prot http)"`},
		{Kind: "sh", Text: "berth scale web"},
		{Kind: "yaml", Text: "apiVersion: berth.dev/v1\nkind: Workload\nmetadata: {name: web}\nspec: {replicas: 1}"},
		{Kind: manual.Inline, Text: "berth token make"},
		{Kind: manual.Inline, Text: "drain NODE… [--forced]"},
		{Kind: manual.Inline, Text: "--dry"},
	} {
		if checkCode("README.md", wrong) == nil {
			t.Errorf("it accepts %q", wrong.Text)
		}
	}
}
