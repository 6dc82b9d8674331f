package harness

import (
	"testing"
	"time"
)

// Patience bounds every wait. It is generous, because no test asserts speed.
const Patience = time.Minute

const (
	minPause = 10 * time.Millisecond
	maxPause = 200 * time.Millisecond
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await calls check until it returns nil. If it never does, the test ends with its last error.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}
