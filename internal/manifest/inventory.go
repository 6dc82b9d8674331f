package manifest

import (
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

// InventoryFile is a node's inventory as its operator wrote it.
type InventoryFile struct {
	Inventory api.Inventory
	// Named has the top-level keys that the file sets.
	Named map[string]bool
}

// ReadInventory reads a file in the shape of a Node's status.inventory. It refuses an empty one,
// which a failed or unfinished write leaves, and which would take the devices from running tasks.
func ReadInventory(path string) (*InventoryFile, error) {
	r := newReader("")
	file := &InventoryFile{Named: map[string]bool{}}
	roots := r.load(path, strings.NewReader(""))
	if len(roots) == 0 && len(r.errs) == 0 {
		r.reportf(1, "the inventory is empty; to replace nothing that was probed, write {}")
	}
	for i, root := range roots {
		if i > 0 {
			r.reportf(root.line, "an inventory is one document, and here is a second")
			break
		}
		r.decode(&root, reflect.ValueOf(&file.Inventory).Elem())
		if len(r.problems) == 0 {
			r.locate(&root, append(api.ValidateInventory(&file.Inventory, nil), inventorySlips(&root, &file.Inventory)...))
		}
		r.flush("")
		for key := range root.entries {
			file.Named[key.text] = true
		}
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return file, nil
}

// inventorySlips also refuses an amount with no value, which a template's unset variable leaves.
// A list with no value is what a template's loop leaves, and means none.
func inventorySlips(root *node, inventory *api.Inventory) field.ErrorList {
	found := append(LacksUnit(inventory.Memory, "memory"), LacksUnit(inventory.Reserved.Memory, "reserved.memory")...)
	for i, gpu := range inventory.GPUs {
		found = append(found, LacksUnit(gpu.Memory, fmt.Sprintf("gpus[%d].memory", i))...)
	}
	for _, key := range []string{"cpu", "memory"} {
		if value := root.get(key); value != nil && (value.isNull() || value.text == "") {
			found = append(found, field.Required(field.NewPath(key), "write 0 for none, or remove the key to keep what is probed"))
		}
	}
	return found
}
