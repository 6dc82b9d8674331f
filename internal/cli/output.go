package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/display"
)

// format is the value of -o. Empty means text for people.
type format string

const (
	formatJSON format = "json"
	formatYAML format = "yaml"
	formatWide format = "wide"
	formatName format = "name"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	switch format(value) {
	case formatJSON, formatYAML, formatWide, formatName:
		*f = format(value)
		return nil
	}
	return errors.New("use json, yaml, wide or name")
}

// structured reports whether the output is for a program: printData then replaces the text.
func (a *app) structured() bool { return a.output == formatJSON || a.output == formatYAML }

// printData writes a value as JSON, or as YAML if -o asks for that.
func (a *app) printData(value any) error {
	a.printing.Lock()
	a.eraseProgress()
	a.printing.Unlock()
	if a.output == formatYAML {
		text, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		_, err = a.stdout.Write(text)
		return err
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printStreamed writes one of a series of values: a line of JSON, or a YAML document.
func (a *app) printStreamed(value any) error {
	if a.output == formatYAML {
		a.printf("---")
		return a.printData(value)
	}
	return json.NewEncoder(a.stdout).Encode(value)
}

// items is the shape of every list that a command prints.
type items[T any] struct {
	Items []T `json:"items"`
}

func itemsOf[T any](all []T) items[T] { return items[T]{append([]T{}, all...)} }

// count writes "1 task" or "2 tasks".
func count[N int | int32](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// printf writes a line to standard output, with control characters other than newlines escaped.
func (a *app) printf(format string, args ...any) {
	a.printing.Lock()
	defer a.printing.Unlock()
	a.eraseProgress()
	fmt.Fprintln(a.stdout, display.Lines(fmt.Sprintf(format, args...)))
}

// progressf is printf for standard error.
func (a *app) progressf(format string, args ...any) {
	a.printing.Lock()
	defer a.printing.Unlock()
	a.eraseProgress()
	fmt.Fprintln(a.stderr, display.Lines(fmt.Sprintf(format, args...)))
}

const columnGap = 3

// table aligns rows of escaped cells. Nothing is written until Flush.
type table struct {
	*tabwriter.Writer
	out *bufio.Writer // tabwriter writes each cell and each gap on its own
}

func newTable(w io.Writer) table {
	out := bufio.NewWriterSize(w, 64<<10)
	return table{tabwriter.NewWriter(out, 0, 0, columnGap, ' ', 0), out}
}

func (t table) Flush() error { return cmp.Or(t.Writer.Flush(), t.out.Flush()) }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = display.Line(fmt.Sprint(cell))
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

// outcome is what a command did to one object.
type outcome struct {
	Kind      api.Kind `json:"kind"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name"`
	Result    string   `json:"result"`
}

func (a *app) report(object ref, result string) {
	switch {
	case a.structured():
		a.outcomes = append(a.outcomes, outcome{object.kind, object.namespace, object.name, result})
	case a.output == formatName:
		a.printf("%s", object)
	default:
		a.printf("%s %s", object, result)
	}
}
