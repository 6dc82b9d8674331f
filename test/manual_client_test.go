package test

import (
	"path/filepath"
	"testing"

	"berth.dev/berth/test/harness"
	"berth.dev/berth/test/manual"
)

const aroundTheExample = `package main

import (
	"context"
	"fmt"
	"log"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func main() { log.Fatal(run(context.Background())) }

func run(ctx context.Context) error {
`

func TestThePagesGoProgramRuns(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	source := c.WriteFile("example.go", aroundTheExample+manual.Find(t, "docs/api.md", "client.New(")+"return nil\n}\n")
	harness.Must(t, harness.Build(filepath.Join(c.Dir, "example"), source))
	newReader(t, c).start("cd .. && exec ./example").AwaitOutput(`(?m)^ADDED web-0-`)
}
