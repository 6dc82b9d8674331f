package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// onTerminal returns what write prints to a pseudo-terminal.
func onTerminal(t *testing.T, write func(terminal *os.File)) string {
	master := noError(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	defer master.Close()
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	number := noError(unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN))
	terminal := noError(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0))
	write(terminal)
	terminal.Close()
	printed, _ := io.ReadAll(master) // it ends with EIO
	return string(printed)
}

func TestOnlyATerminalGetsBarsAndColour(t *testing.T) {
	write := func(stderr io.Writer) {
		a := &app{stderr: stderr}
		a.showProgress(0.5, "1 ready")
		a.printError("no\x1b[2J")
	}
	var file bytes.Buffer
	if write(&file); file.String() != "1 ready\nberth: no\\x1b[2J\n" {
		t.Errorf("a file gets %q", &file)
	}
	t.Setenv("TERM", "xterm")
	for noColor, coloured := range map[string]bool{"": true, "1": false} {
		t.Setenv("NO_COLOR", noColor)
		got := onTerminal(t, func(terminal *os.File) { write(terminal) })
		if !strings.Contains(got, bar(0.5, 20)) || strings.Count(got, "\n") != 1 || strings.Contains(got, plain) != coloured {
			t.Errorf("with NO_COLOR=%s, a terminal gets %q", noColor, got)
		}
	}
}
