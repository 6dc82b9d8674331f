package api

import "embed"

// Source holds the files that declare the resources. Their comments are the descriptions that `kubectl explain` shows.
//
//go:embed amount.go commit.go node.go revocation.go task.go task_status.go workload.go
var Source embed.FS
