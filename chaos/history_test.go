package chaos

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

type verb string

const (
	read  verb = "read"
	write verb = "write"
	swap  verb = "swap" // a write on condition that the register still holds what was read
)

type outcome int

const (
	done outcome = iota
	refused
	unknown
)

// operation is one request to a register. Registers start empty, and no value is written twice.
type operation struct {
	verb                 verb
	key, value, expected string
	outcome              outcome
	began, ended         time.Time
}

// history is what the clients were told.
type history struct {
	mu         sync.Mutex
	operations []operation
}

func (h *history) begin(v verb, key string) operation {
	return operation{verb: v, key: key, began: time.Now()}
}

func (h *history) add(op operation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, op)
}

func (h *history) String() string {
	counts := map[string]int{}
	for _, op := range h.operations {
		counts[fmt.Sprint(op.verb, [...]string{" done", " refused", " unknown"}[op.outcome])]++
	}
	return fmt.Sprint(counts)
}

var registerModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		op := input.(operation)
		switch op.verb {
		case read:
			return state == op.value, state
		case swap:
			return state == op.expected, op.value
		}
		return true, op.value
	},
	DescribeOperation: func(input, _ any) string {
		op := input.(operation)
		return fmt.Sprintf("%s %s %s %s", op.verb, op.key, op.expected, op.value)
	},
}

// byRegister leaves out refused writes, so that a read of one has no explanation. It also leaves out writes of unknown
// outcome that nobody saw: they may as well not have happened, and each would double the search. Those that were seen never end.
func byRegister(operations []operation) map[string][]porcupine.Operation {
	type content struct{ key, value string }
	seen := map[content]bool{}
	for _, op := range operations {
		switch op.verb {
		case read:
			seen[content{op.key, op.value}] = true
		case swap:
			seen[content{op.key, op.expected}] = true
		}
	}
	registers := map[string][]porcupine.Operation{}
	for _, op := range operations {
		epoch := operations[0].began
		entry := porcupine.Operation{Input: op, Call: int64(op.began.Sub(epoch)), Return: int64(op.ended.Sub(epoch))}
		if op.outcome == unknown {
			entry.Return = math.MaxInt64
		}
		if op.outcome == done || op.outcome == unknown && seen[content{op.key, op.value}] {
			registers[op.key] = append(registers[op.key], entry)
		}
	}
	return registers
}

// checkLinearizable draws the history of each register that is not in a file in dir.
func checkLinearizable(operations []operation, dir string) (err error) {
	registers := byRegister(operations)
	for _, key := range slices.Sorted(maps.Keys(registers)) {
		switch result, info := porcupine.CheckOperationsVerbose(registerModel, registers[key], 5*time.Minute); result {
		case porcupine.Illegal:
			path := dir + "/" + key + ".html"
			err = errors.Join(err, fmt.Errorf("the history of %s is not linearizable: see %s", key, path), porcupine.VisualizePath(registerModel, info, path))
		case porcupine.Unknown:
			err = errors.Join(err, fmt.Errorf("the history of %s is too long to check", key))
		}
	}
	return err
}

func TestTheHistoryCheckerTellsRightFromWrong(t *testing.T) {
	at := func(second int64, v verb, expected, value string, result outcome) operation {
		return operation{v, "r", value, expected, result, time.Unix(second, 0), time.Unix(second, 1)}
	}
	first := at(1, write, "", "a", done)
	for name, c := range map[string]struct {
		then  []operation
		legal bool
	}{
		"an unknown write that lands late": {[]operation{at(2, write, "", "b", unknown), at(3, read, "", "a", done), at(4, read, "", "b", done)}, true},
		"an unknown swap that never lands": {[]operation{at(2, swap, "", "b", unknown), at(3, read, "", "a", done)}, true},
		"a stale read":                     {[]operation{at(2, write, "", "b", done), at(3, read, "", "a", done)}, false},
		"a refused write that lands":       {[]operation{at(2, write, "", "b", refused), at(3, read, "", "b", done)}, false},
		"an unknown write that is undone":  {[]operation{at(2, write, "", "b", unknown), at(3, read, "", "b", done), at(4, read, "", "a", done)}, false},
		"two swaps of one value":           {[]operation{at(2, swap, "a", "b", done), at(2, swap, "a", "c", done)}, false},
	} {
		if err := checkLinearizable(append(c.then, first), t.TempDir()); (err == nil) != c.legal {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
