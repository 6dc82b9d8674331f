// Package uptime reads the clock that a node's processes share. It counts time spent suspended, and setting the date does not move it.
package uptime

import (
	"time"

	"golang.org/x/sys/unix"
)

// Instant is a time since the machine booted.
type Instant time.Duration

// Now reads the clock. Only a simulation replaces it.
var Now = func() Instant {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return Instant(now.Nano())
}

// Add is the instant d later.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }
