package web

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// row is an object as `berth get -o wide` prints it, by column, with its Namespace added.
type row map[string]string

func rowsOf(table *metav1.Table, rows int) (page[row], error) {
	result := page[row]{Items: []row{}, More: table.Continue != "" || len(table.Rows) > rows}
	for _, r := range table.Rows[:min(len(table.Rows), rows)] {
		var object metav1.PartialObjectMetadata
		if err := json.Unmarshal(r.Object.Raw, &object); err != nil {
			return result, err
		}
		cells := row{"Namespace": object.Namespace}
		for i, column := range table.ColumnDefinitions {
			cells[column.Name] = r.Cells[i].(string)
		}
		result.Items = append(result.Items, cells)
	}
	return result, nil
}

// pressing has the states of a workload that someone should look at, the least pressing first.
var pressing = []string{"Updating", "NotReady", "Waiting", "Failed"}

// workloadsFeed lists the most pressing first, so that no page leaves them out.
func workloadsFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	options := selecting(fields.Set{"metadata.name": s.workload})
	table, err := c.ListTable(ctx, api.KindWorkload, s.namespace, options)
	if err != nil {
		return snapshot{}, err
	}
	cell := func(column string) func(metav1.TableRow) string {
		i := slices.IndexFunc(table.ColumnDefinitions, func(c metav1.TableColumnDefinition) bool { return c.Name == column })
		return func(r metav1.TableRow) string { return r.Cells[i].(string) }
	}
	name, status := cell("Name"), cell("Status")
	table.Rows = slices.DeleteFunc(table.Rows, func(r metav1.TableRow) bool { return !strings.Contains(name(r), s.search) })
	slices.SortStableFunc(table.Rows, func(a, b metav1.TableRow) int {
		return slices.Index(pressing, status(b)) - slices.Index(pressing, status(a))
	})
	rows, err := rowsOf(table, s.rows)
	return snapshot{rows, []source{watching(api.KindWorkload, s.namespace, options, table.ResourceVersion)}}, err
}

// tasksFeed asks the cluster for one page only.
func tasksFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	options := selecting(fields.Set{"spec.workload": s.workload, "spec.node": s.node, "status.phase": s.phase})
	if s.phase == "" { // the tasks that berth has stopped are the oldest, and would fill the page
		options.FieldSelector = strings.TrimPrefix(options.FieldSelector+",status.phase!="+string(api.PhaseCanceled), ",")
	}
	options.Limit = int64(s.rows)
	table, err := c.ListTable(ctx, api.KindTask, s.namespace, options)
	if err != nil {
		return snapshot{}, err
	}
	rows, err := rowsOf(table, s.rows)
	return snapshot{rows, []source{watching(api.KindTask, s.namespace, options, table.ResourceVersion)}}, err
}
