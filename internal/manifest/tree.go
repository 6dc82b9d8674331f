package manifest

import "fmt"

type nodeKind uint8

const (
	scalar   nodeKind = iota
	nullWord          // YAML's empty value, ~ or null: no value for a field, and text in a list or map of texts
	jsonNull          // never text
	list
	mapping
)

// node is a value as it was typed, with aliases and merges resolved. It is a third the size of a yaml.Node.
type node struct {
	kind    nodeKind
	line    int32
	text    string
	content []node // a list's items, or a mapping's keys and values in turn
}

func (n *node) isNull() bool { return n.kind == nullWord || n.kind == jsonNull }

// entries yields a mapping's keys and values.
func (n *node) entries(yield func(key, value *node) bool) {
	for i := 0; n.kind == mapping && i < len(n.content); i += 2 {
		if !yield(&n.content[i], &n.content[i+1]) {
			return
		}
	}
}

// get is the value of a key, or nil.
func (n *node) get(name string) *node {
	for key, value := range n.entries {
		if key.text == name {
			return value
		}
	}
	return nil
}

// syntaxError is a fault that ends the reading of a file.
type syntaxError struct {
	line    int
	message string
}

func (e *syntaxError) Error() string { return e.message }

// parse returns the documents that are not empty. JSON has its own parser, because YAML's is
// slower and refuses the surrogate pairs that JSON writers use for emoji.
func parse(text []byte) ([]node, error) {
	if documents, err := parseJSON(text); err == nil {
		return documents, nil
	}
	if len(text) > MaxYAMLBytes {
		return nil, fmt.Errorf("not valid JSON, and larger than the limit of %d MiB for YAML; split it into several files", MaxYAMLBytes>>20)
	}
	return parseYAML(text)
}
