// Package manual reads the code that the project's pages show, for the tests that check and run it.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Inline is the kind of code that stands within a line.
const Inline = "inline"

// Code is a fenced block, whose kind is what follows the opening fence, or a span within a line.
type Code struct {
	Kind, Text string
	// Heading is the last one before it, of the second level.
	Heading string
	Line    int
	// InTable is set for a span in a table's row.
	InTable bool
}

// Shell reports whether the code is a block of commands.
func (c Code) Shell() bool { return c.Kind == "sh" || c.Kind == "sh fails" }

// Root is the repository's directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../..")
}

// Pages names the Markdown files, from Root.
func Pages() (pages []string) {
	for _, pattern := range []string{"*.md", "*/*.md"} {
		found, _ := fs.Glob(os.DirFS(Root()), pattern) // the pattern is well formed
		pages = append(pages, found...)
	}
	return pages
}

var code = regexp.MustCompile("(?ms)^```(.*?)\n(.*?)^```$|`([^`]+)`")

// Read returns a page's code, in order.
func Read(t testing.TB, page string) (all []Code) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(Root(), page))
	if err != nil {
		t.Fatal(err)
	}
	text := string(data)
	for _, at := range code.FindAllStringSubmatchIndex(text, -1) {
		before := text[:at[0]]
		found := Code{Kind: Inline, Line: 1 + strings.Count(before, "\n")}
		if _, section, ok := strings.CutLast(before, "\n## "); ok {
			found.Heading, _, _ = strings.Cut(section, "\n")
		}
		if at[2] >= 0 {
			found.Kind, found.Text = text[at[2]:at[3]], text[at[4]:at[5]]
		} else {
			found.Text = strings.NewReplacer("\n", " ", `\|`, "|").Replace(text[at[6]:at[7]])
			found.InTable = strings.HasPrefix(before[strings.LastIndex(before, "\n")+1:], "|")
		}
		all = append(all, found)
	}
	return all
}

// Find returns the first code of a page that contains a text.
func Find(t testing.TB, page, text string) string {
	t.Helper()
	all := Read(t, page)
	at := slices.IndexFunc(all, func(code Code) bool { return strings.Contains(code.Text, text) })
	if at < 0 {
		t.Fatalf("%s has no code with %q", page, text)
	}
	return all[at].Text
}

// Sections returns a page's commands by heading.
func Sections(t testing.TB, page string) map[string]string {
	t.Helper()
	commands := map[string]string{}
	for _, code := range Read(t, page) {
		if code.Shell() {
			commands[code.Heading] += code.Text
		}
	}
	return commands
}
