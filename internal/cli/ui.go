package cli

import (
	"context"
	"fmt"
	"html"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"berth.dev/berth/client"
	"berth.dev/berth/internal/web"
)

func (a *app) uiCommand() *cobra.Command {
	var port uint16
	var noOpen bool
	cmd := &cobra.Command{
		Use:   "ui [PAGE]",
		Short: "Open the dashboard",
		Long: `Serve the dashboard on loopback until Ctrl-C. It acts with your credentials, and each link lets one browser in.

PAGE is where to start: a path such as nodes/n1, or an address copied from anyone's dashboard.`,
		Example: "  berth ui\n  berth ui workloads/default/web\n  berth ui --port 7480 --no-open   # for ssh -L 7480:127.0.0.1:7480",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			page, err := a.startPage(strings.Join(args, ""))
			if err != nil {
				return err
			}
			return a.withClient(func(c *client.Client) error {
				return a.ui(cmd.Context(), c, port, page, !noOpen && isTerminal(a.stdout))
			})
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "the loopback port (default any free one)")
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the link")
	return cmd
}

// startPage takes only the page from another dashboard's address.
func (a *app) startPage(arg string) (*url.URL, error) {
	if _, fragment, found := strings.Cut(arg, "#"); found {
		arg = fragment
	}
	page, err := url.Parse("/" + strings.TrimLeft(arg, "/"))
	if err != nil {
		return nil, usagef("PAGE must be a path such as nodes/n1, or an address from a dashboard")
	}
	if query := page.Query(); a.namespaceFlag != "" {
		query.Set("namespace", a.namespaceFlag)
		page.RawQuery = query.Encode()
	}
	return page, nil
}

func (a *app) ui(ctx context.Context, c *client.Client, port uint16, page *url.URL, open bool) error {
	ctx, stop := untilSignal(ctx, syscall.SIGHUP)
	defer stop()
	if _, err := c.Status(ctx); err != nil {
		return err
	}
	dashboard, err := web.Listen(c, port)
	if err != nil {
		return fmt.Errorf("%w; choose another --port, or none", err)
	}
	a.printf("%s", dashboard.Link(page))
	a.progressf("This link lets one browser in, to act as you. Ctrl-C ends the dashboard.")
	if open {
		dir, err := os.MkdirTemp("", "berth-ui")
		if err == nil {
			defer os.RemoveAll(dir)
			err = openBrowser(filepath.Join(dir, "berth.html"), dashboard.Link(page))
		}
		if err != nil {
			a.progressf("Open it yourself, as no browser could be started: %v", err)
		}
	}
	return a.serveDashboard(ctx, dashboard, page)
}

// serveDashboard prints a new link whenever one has been used.
func (a *app) serveDashboard(ctx context.Context, dashboard *web.Dashboard, page *url.URL) error {
	ended := make(chan error, 1)
	go func() { ended <- dashboard.Serve(ctx) }()
	for {
		select {
		case <-dashboard.Used():
			a.progressf("A browser has opened the dashboard. For another: %s", dashboard.Link(page))
		case err := <-ended:
			return err
		}
	}
}

// openBrowser passes the link in a private file, since other users can read a command line.
func openBrowser(file, link string) error {
	redirect := `<!doctype html><meta http-equiv="refresh" content="0;url=` + html.EscapeString(link) + `">`
	if err := os.WriteFile(file, []byte(redirect), 0o600); err != nil {
		return err
	}
	opener := exec.Command("xdg-open", file)
	if runtime.GOOS == "darwin" {
		opener = exec.Command("open", file)
	}
	// Ctrl-C is not meant for the browser.
	opener.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := opener.Start(); err != nil {
		return err
	}
	return opener.Process.Release()
}
