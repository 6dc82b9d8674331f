package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func parseVersion(text string) (uint64, error) {
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, usagef("%q is not a version; `berth history` lists them", text)
	}
	return version, nil
}

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "history [VERSION]",
		Short:   "List the changes to a namespace's workloads, or show one as a diff",
		Example: "  berth history -n prod\n  berth history 17",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.withClient(func(c *client.Client) error { return a.listHistory(cmd.Context(), c) })
			}
			version, err := parseVersion(args[0])
			if err != nil {
				return err
			}
			return a.withClient(func(c *client.Client) error { return a.showLink(cmd.Context(), c, version) })
		},
	}
}

func (a *app) listHistory(ctx context.Context, c *client.Client) error {
	links, err := c.History(ctx, a.namespace())
	switch {
	case err != nil:
		return err
	case a.structured():
		return a.printData(itemsOf(links.Items))
	case len(links.Items) == 0:
		a.progressf("Nothing has changed in namespace %s yet.", a.namespace())
		return nil
	}
	t := newTable(a.stdout)
	t.row("VERSION", "TIME", "USER", "COMMIT", "CHANGES")
	for _, link := range links.Items {
		t.row(link.Version, link.Time.UTC().Format(time.RFC3339), link.User, cmp.Or(link.Commit, "-"), a.listChanges(link.Changes))
	}
	return t.Flush()
}

func (a *app) showLink(ctx context.Context, c *client.Client, version uint64) error {
	link, err := c.Link(ctx, a.namespace(), version)
	if err != nil {
		return withVersionAdvice(err, a.namespace())
	}
	if a.structured() {
		return a.printData(link)
	}
	t := newTable(a.stdout)
	t.row("Version:", link.Version)
	t.row("Time:", link.Time.UTC().Format(time.RFC3339))
	t.row("User:", link.User)
	t.row("Commit:", cmp.Or(link.Commit, "none: a direct write"))
	t.row("Leader:", fmt.Sprintf("%s in term %d, at log index %d", link.Leader.Server, link.Leader.Term, link.Sequence))
	t.row("Digest:", link.Digest)
	t.row()
	if err := t.Flush(); err != nil {
		return err
	}
	a.printDiffs(link.Diffs)
	return nil
}

// listChanges names the first few, and with -o wide all.
func (a *app) listChanges(changes []api.Change) string {
	const few = 5
	var texts []string
	for i, change := range changes {
		if i == few && a.output != formatWide {
			texts = append(texts, fmt.Sprintf("and %d more", len(changes)-few))
			break
		}
		texts = append(texts, string(change.Action)+" "+change.Workload)
	}
	return cmp.Or(strings.Join(texts, ", "), "none")
}

func (a *app) auditCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "audit",
		Short: "Replay a namespace's history, and check that it gives the live workloads",
		Long: `Replay a namespace's history, and check that it gives the live workloads.

The exit code is 1 if it does not, and the error names the first link that is wrong.`,
		Example: "  berth audit -n prod",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withClient(func(c *client.Client) error {
				audit, err := c.Audit(cmd.Context(), a.namespace())
				if err != nil {
					return err
				}
				return a.concludeAudit(audit)
			})
		},
	}
}

func (a *app) concludeAudit(audit *api.Audit) error {
	if a.structured() {
		if err := a.printData(audit); err != nil {
			return err
		}
	}
	if audit.Fault != "" {
		return fmt.Errorf("the history of namespace %s is not sound: %s", a.namespace(), audit.Fault)
	}
	if !a.structured() {
		a.printf("The history of namespace %s is sound from version %d to %d, with digest %s", a.namespace(), audit.From, audit.Version, audit.Digest)
	}
	return nil
}
