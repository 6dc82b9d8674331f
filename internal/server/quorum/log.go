package quorum

import (
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

// repeatInterval is how often one of Raft's errors may appear in the log.
const repeatInterval = time.Minute

// quietLog is Raft's logger. Raft narrates every election, and logs an error for each
// failed heartbeat: the narration goes to the debug level, and errors repeat rarely.
type quietLog struct {
	hclog.Logger
	// limits has a *rate.Sometimes for each message, all of which are constants in Raft.
	limits *sync.Map
}

func newQuietLog(log hclog.Logger) quietLog { return quietLog{log, new(sync.Map)} }

func (l quietLog) With(args ...any) hclog.Logger { return quietLog{l.Logger.With(args...), l.limits} }

func (l quietLog) Info(message string, args ...any) { l.Debug(message, args...) }

func (l quietLog) Warn(message string, args ...any) {
	if strings.Contains(message, "stepping down") {
		l.Logger.Warn(message, args...)
		return
	}
	l.Debug(message, args...)
}

func (l quietLog) Error(message string, args ...any) {
	// These say only that a connection was closed, or that a voter is not up yet.
	if message == "failed to decode incoming command" || message == "failed to make requestVote RPC" {
		l.Debug(message, args...)
		return
	}
	limit, _ := l.limits.LoadOrStore(message, &rate.Sometimes{Interval: repeatInterval})
	level := hclog.Debug
	limit.(*rate.Sometimes).Do(func() { level = hclog.Warn })
	l.Log(level, message, args...)
}
