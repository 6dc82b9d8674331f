// Command berth is the cluster's server, its agent and its command line.
package main

import (
	"context"
	"os"

	"berth.dev/berth/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
