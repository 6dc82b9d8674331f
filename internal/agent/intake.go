package agent

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"berth.dev/berth/api"
)

// The words that a task can hear. Each quiesce has a number of its own.
const (
	wordRelease = "release"
	wordResume  = "resume"
	wordQuiesce = "quiesce-"
)

func isWord(text string) bool {
	number, quiesce := strings.CutPrefix(text, wordQuiesce)
	_, err := strconv.ParseUint(number, 10, 32)
	return text == wordRelease || text == wordResume || quiesce && err == nil
}

// intake follows whether a task may take in work. Like life it does no I/O, and the keeper stores it.
type intake struct {
	// Quiesce is the word of the quiesce in force, or empty. Generation is the latest that asked for it.
	Quiesce    string `msgpack:"quiesce"`
	Generation uint32 `msgpack:"generation"`
	// Answered means that Raft has the last checkpoint. Final is its hash, unless the agent answered for the task.
	Answered bool   `msgpack:"answered"`
	Final    []byte `msgpack:"final"`

	state api.Intake
	// neverOpen holds for a task that this agent has seen held, and has not seen open.
	neverOpen bool
	// putting holds while a checkpoint is on its way to the leader.
	putting bool
}

// follow takes the leader's word. The leader may have resumed and quiesced the task again since its last.
// That is still one quiesce if this agent can tell that the task heard nothing in between.
func (i *intake) follow(state api.Intake, generation uint32) {
	switch {
	case state != api.IntakeQuiesce:
		*i = intake{neverOpen: state == api.IntakeHeld, putting: i.putting}
	case i.state != api.IntakeQuiesce && i.Generation != generation:
		i.Quiesce, i.Answered, i.Final = wordQuiesce+strconv.FormatUint(uint64(generation), 10), false, nil
	}
	if i.state = state; state == api.IntakeQuiesce {
		i.Generation = generation
	}
}

// settle answers a quiesce for a task that has no process which could be taking in work.
func (i *intake) settle(launched bool) {
	if i.state == api.IntakeQuiesce && !i.putting && (!launched || i.neverOpen) {
		i.Answered = true
	}
}

func (i *intake) quiesced() bool { return i.Answered && !i.putting }

// next is the word for a process that last heard this one, or "" while it has nothing to do.
func (i *intake) next(heard string, stopping bool) string {
	quiescing := i.state == api.IntakeQuiesce
	switch {
	case quiescing && heard != "" && heard != i.Quiesce:
		return i.Quiesce
	case i.state == api.IntakeHeld || stopping:
	case heard == "" && !i.Answered: // in a quiesce too: it is the owner, and only a released process can answer
		return wordRelease
	case !quiescing && strings.HasPrefix(heard, wordQuiesce):
		return wordResume
	}
	return ""
}

// admit judges a put, which answers the quiesce named by final unless that is empty. Done means that it is a repeat.
func (i *intake) admit(final string, sum []byte) (done bool, err error) {
	switch {
	case final != "" && final != i.Quiesce:
		return false, errors.New("that quiesce is not in force; ask for the next word")
	case final != "" && i.Answered && bytes.Equal(sum, i.Final):
		return true, nil
	case i.Answered:
		return false, errors.New("the task has quiesced, and can put no checkpoint until it hears resume")
	}
	return false, nil
}

// stored notes that Raft has a put.
func (i *intake) stored(final string, sum []byte) {
	if final != "" && final == i.Quiesce {
		i.Answered, i.Final = true, sum
	}
}
