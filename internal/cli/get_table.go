package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/display"
)

// tablePrinter prints the server's tables. Columns keep their width from one flush to the next, as a watch needs.
type tablePrinter struct {
	app       *app
	selection *selection
	noHeaders bool
	rows      [][]string
	widths    []int // nil until the header has been added
}

func (p *tablePrinter) get(ctx context.Context, c *client.Client) (missing error) {
	var printed api.Kind
	for _, r := range p.app.targets(p.selection) {
		var table *metav1.Table
		var err error
		if r.name == "" {
			table, err = c.ListTable(ctx, r.kind, r.namespace, p.selection.options)
		} else {
			table, err = c.GetTable(ctx, r.kind, r.namespace, r.name)
		}
		if missing = errors.Join(missing, err); err != nil && !apierrors.IsNotFound(err) {
			break
		} else if err != nil {
			continue
		}
		if len(table.Rows) == 0 {
			p.app.progressNone(r)
			continue
		}
		if printed != "" && printed != r.kind {
			p.flush()
			p.app.printf("")
			p.widths = nil
		}
		printed = r.kind
		p.add(r.kind, table)
	}
	p.flush()
	if printed == "" && missing == nil && lacksNamespace(ctx, c, p.selection.refs[0].namespace) {
		p.app.progressf("That namespace does not exist; `berth get namespaces` lists them.")
	}
	return missing
}

func (a *app) progressNone(r ref) {
	if r.namespace == "" {
		a.progressf("No %s found.", r.kind.Resource().Plural)
	} else {
		a.progressf("No %s found in namespace %s.", r.kind.Resource().Plural, r.namespace)
	}
}

func (p *tablePrinter) watch(ctx context.Context, c *client.Client, r ref, options client.ListOptions) error {
	synced := false
	for event, err := range c.WatchTable(ctx, r.kind, r.namespace, options) {
		switch {
		case err != nil:
			return err
		case event.Type == client.Synced:
			synced = true
		case event.Type == client.Deleted:
			p.add(r.kind, event.Object, "(deleted)")
		default:
			p.add(r.kind, event.Object)
		}
		if synced {
			p.flush()
		}
	}
	return nil
}

func (p *tablePrinter) add(kind api.Kind, table *metav1.Table, suffix ...string) {
	var header []string
	withNamespace := p.selection.allNamespaces && kind.Resource().Namespaced
	if withNamespace {
		header = append(header, "NAMESPACE")
	}
	var shown []int
	for i, column := range table.ColumnDefinitions {
		if column.Priority == 0 || p.app.output == formatWide {
			shown, header = append(shown, i), append(header, strings.ToUpper(column.Name))
		}
	}
	if p.widths == nil && !p.noHeaders {
		p.addRow(header)
	}
	for _, row := range table.Rows {
		var cells []string
		if withNamespace {
			var object metav1.PartialObjectMetadata
			_ = json.Unmarshal(row.Object.Raw, &object) // at worst, the cell is empty
			cells = append(cells, object.Namespace)
		}
		for _, i := range shown {
			cells = append(cells, display.Line(fmt.Sprint(row.Cells[i])))
		}
		p.addRow(append(cells, suffix...))
	}
}

func (p *tablePrinter) addRow(cells []string) {
	for i, cell := range cells {
		if i == len(p.widths) {
			p.widths = append(p.widths, 0)
		}
		p.widths[i] = max(p.widths[i], utf8.RuneCountInString(cell))
	}
	p.rows = append(p.rows, cells)
}

func (p *tablePrinter) flush() {
	var text strings.Builder
	for _, cells := range p.rows {
		last := len(cells) - 1
		for i, cell := range cells[:last] {
			fmt.Fprintf(&text, "%-*s", p.widths[i]+columnGap, cell)
		}
		text.WriteString(cells[last] + "\n")
	}
	fmt.Fprint(p.app.stdout, text.String())
	p.rows = nil
}
