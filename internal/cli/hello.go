package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) helloCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "hello",
		Short:   "Serve a greeting over HTTP: a program to try berth with",
		Long:    "Listens on $BERTH_ADDRESS:$PORT_HTTP, and says which task and node answered. On SIGTERM it finishes the requests that it has.",
		Example: "  PORT_HTTP=8080 berth hello",
		Args:    noArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.hello(cmd.Context()) },
	}
}

func (a *app) hello(ctx context.Context) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	port := os.Getenv("PORT_HTTP")
	if port == "" {
		return usagef("PORT_HTTP is not set; run this in a workload with a port named http, as examples/hello.yaml does")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(os.Getenv("BERTH_ADDRESS"), "127.0.0.1"), port))
	if err != nil {
		return err
	}
	greeting := fmt.Sprintf("%s from task %s on node %s", cmp.Or(os.Getenv("GREETING"), "Hello"), os.Getenv("BERTH_TASK"), os.Getenv("BERTH_NODE"))
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			fmt.Fprintln(w, greeting)
		}),
	}
	a.printf("listening on http://%s", listener.Addr())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}
