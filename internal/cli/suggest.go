package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
)

// othersWords has, by command, what other schedulers call it, so that berth can suggest its own word.
var othersWords = map[string][]string{
	"commit": {"deploy", "job", "plan", "rollout"}, "revert": {"rollback", "rollout", "undo"}, "delete": {"rm", "stop"},
	"apply": {"create"}, "get": {"list", "ls", "ps"}, "run": {"exec"}, "ui": {"dashboard"}, "uncordon": {"undrain"},
}

// othersKinds has, in the singular, what other schedulers call a kind.
var othersKinds = map[string]api.Kind{
	"pod": api.KindTask, "alloc": api.KindTask, "deployment": api.KindWorkload, "job": api.KindWorkload, "service": api.KindWorkload,
}

// intents has what people mean by a verb after a noun, as in `berth secret list`.
var intents = map[string]string{
	"list": "get", "ls": "get", "get": "get", "status": "get",
	"show": "describe", "describe": "describe", "inspect": "describe", "info": "describe", "read": "describe",
	"delete": "delete", "del": "delete", "rm": "delete", "remove": "delete", "revoke": "delete", "stop": "delete",
	"update": "change", "edit": "change", "set": "change", "put": "change",
}

// specialWays has, by noun and intent, what no general command does.
var specialWays = map[[2]string]string{
	{"secret", "change"}: "`berth secret create NAME --replace` overwrites one",
	{"server", "get"}:    "`berth status` lists the servers",
	{"server", "delete"}: "`berth server remove NAME` takes one out of the quorum",
	{"user", "get"}:      "The cluster keeps no list of users; `berth get revocations` lists those that are barred",
	{"user", "delete"}:   "`berth revoke user NAME` bars one",
	{"token", "get"}:     "The cluster keeps no list of tokens; `berth get revocations` lists those that are barred",
	{"token", "delete"}:  "`berth revoke token ID` ends one",
}

// kindHint is for a word that is not a kind.
func kindHint(command, word string) string {
	word = strings.TrimSuffix(word, "s")
	if kind, known := othersKinds[word]; known {
		return fmt.Sprintf("berth's word for a %s is %s", word, kind.Resource().Singular())
	}
	return cmp.Or(specialWays[[2]string{word, "get"}], "The kind comes before any name, as in `berth "+command+" workload NAME`")
}

// withWay adds berth's own command to the error of a line that puts the noun first, where cmd is as far as that line got.
func withWay(cmd *cobra.Command, args []string, err error) error {
	for i, noun := range args {
		if cmd.HasParent() && (noun != cmd.Name() || cmd.Parent().HasParent()) {
			continue
		}
		verb := "list"
		if i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			verb = args[i+1]
		} else if cmd.HasParent() {
			continue
		}
		if way := wayTo(cmd.Root(), noun, verb); way != "" {
			return fmt.Errorf("%s\n%s", strings.TrimSpace(err.Error()), way)
		}
	}
	return err
}

func wayTo(root *cobra.Command, noun, verb string) string {
	singular, intent := strings.TrimSuffix(noun, "s"), intents[verb]
	resource, isKind := api.FindResource(cmp.Or(strings.ToLower(string(othersKinds[singular])), noun))
	switch way := specialWays[[2]string{singular, intent}]; {
	case way != "":
		return way
	case !isKind && intent == "describe":
		return specialWays[[2]string{singular, "get"}]
	case !isKind:
		return ""
	case intent == "get":
		return "`berth get " + resource.Plural + "` lists them"
	case intent == "describe":
		return "`berth describe " + resource.Singular() + " NAME` shows one"
	case intent == "delete":
		return "`berth delete " + resource.Singular() + " NAME` deletes one"
	case slices.ContainsFunc(root.Commands(), func(cmd *cobra.Command) bool { return cmd.Name() == verb }):
		return "The verb comes first; see `berth " + verb + " --help`"
	}
	return ""
}

// onlySubcommands refuses any other word, and names those that there are.
func onlySubcommands(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return fmt.Errorf("unknown command %q for %q, which has only %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
}
