package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"berth.dev/berth/internal/display"
)

// The escape sequences that berth writes, and only to a terminal.
const (
	eraseLine       = "\r\x1b[K"
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	red, green      = "\x1b[1;31m", "\x1b[32m"
	plain           = "\x1b[0m"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// paint colours text for standard error, if that is a terminal and NO_COLOR is not set.
func (a *app) paint(colour, text string) string {
	if os.Getenv("NO_COLOR") != "" || !isTerminal(a.stderr) {
		return text
	}
	return colour + text + plain
}

func bar(share float64, width int) string {
	filled := int(min(1, max(0, share))*float64(width) + 0.5)
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

// showProgress prints how far some work is: on a terminal with a bar, on a line that the next output replaces.
func (a *app) showProgress(share float64, text string) {
	if !isTerminal(a.stderr) {
		a.progressf("%s", text)
		return
	}
	a.printing.Lock()
	defer a.printing.Unlock()
	fmt.Fprint(a.stderr, eraseLine, wrapOff, a.paint(green, bar(share, 20)), " ", display.Line(text), wrapOn)
	a.progressShown = true
}

// eraseProgress makes way for other output. The caller holds a.printing.
func (a *app) eraseProgress() {
	if a.progressShown {
		fmt.Fprint(a.stderr, eraseLine)
		a.progressShown = false
	}
}

// printError ends a command that has failed.
func (a *app) printError(text string) {
	a.printing.Lock()
	defer a.printing.Unlock()
	a.eraseProgress()
	fmt.Fprintln(a.stderr, a.paint(red, "berth:"), display.Lines(strings.ReplaceAll(strings.TrimSpace(text), "\t", "  ")))
}
