package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

// respell takes out what YAML 1.2 allows and the parser does not: a byte-order mark before each document,
// as `cat *.yaml` leaves them, and the version itself. No line moves.
var respell = strings.NewReplacer("\n\ufeff", "\n", "\n%YAML 1.2", "\n%YAML 1.1")

func parseYAML(text []byte) ([]node, error) {
	text = []byte(respell.Replace("\n" + string(text))[1:])
	loader, err := yaml.NewLoader(bytes.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(MaxDepth))))
	if err != nil {
		return nil, err
	}
	var documents []node
	c := converter{anchors: map[*yaml.Node]anchored{}}
	for {
		var document yaml.Node
		if err := loader.Load(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, explainYAML(err, text)
		}
		root, err := c.convert(document.Content[0])
		if err != nil {
			return nil, err
		}
		if !root.isNull() {
			documents = append(documents, root)
		}
	}
}

func explainYAML(err error, text []byte) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return err
	}
	line, message := load.Mark.Line, load.Message
	switch {
	case load.Stage == yaml.ReaderStage:
		line = 1 + bytes.Count(text[:min(load.Mark.Index, len(text))], []byte{'\n'})
		message += "; save the file as UTF-8"
	case strings.HasPrefix(message, "unknown anchor"): // its name may be a password
		message = "no anchor has this name; put quotes around text that starts with *"
	case load.ContextMsg != "":
		message = fmt.Sprintf("%s, %s that starts on line %d", message, load.ContextMsg, load.ContextMark.Line)
	}
	cause := likelyCause(text, line)
	if cause == "" && (strings.HasPrefix(message, "mapping values are not allowed") || strings.HasPrefix(message, "could not find expected ':'")) {
		cause = missingSpace(text, line)
	}
	return &syntaxError{line, "not valid YAML or JSON: " + message + cause}
}

var keyWithoutSpace = regexp.MustCompile(`^(- +)?[\w.-]+:([^\s/]|/[^/])`)

// missingSpace looks for `key:value`, which is read as the start of a text, and fails at the next line that has any.
func missingSpace(text []byte, failedAt int) (cause string) {
	number := 0
	for line := range bytes.Lines(text) {
		switch number, line = number+1, bytes.TrimSpace(line); {
		case number > failedAt:
			return cause
		case keyWithoutSpace.Match(line):
			cause = fmt.Sprintf("; line %d needs a space after the colon", number)
		case number < failedAt && len(line) > 0 && line[0] != '#':
			cause = ""
		}
	}
	return cause
}

// likelyCause looks for what an editor hides or a paste leaves, on the line at which parsing failed or the one before.
// A comment at the top is taken for the start of a text, and fails further down.
func likelyCause(text []byte, failedAt int) string {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; number < failedAt-1 && (number > 1 || !bytes.HasPrefix(line, []byte("//"))) {
			continue
		}
		switch start := bytes.TrimLeft(line, " "); {
		case number > failedAt:
			return ""
		case bytes.Contains(line, []byte("\u00a0")):
			return fmt.Sprintf("; line %d has a no-break space, which must be a plain one", number)
		case bytes.HasPrefix(start, []byte("\t")) && !bytes.HasPrefix(text, []byte("{")):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML needs spaces", number)
		case bytes.HasPrefix(start, []byte("```")):
			return fmt.Sprintf("; remove the Markdown fence on line %d", number)
		case bytes.HasPrefix(start, []byte("//")):
			return fmt.Sprintf("; the comment on line %d must start with #", number)
		}
	}
	return ""
}

// converter turns YAML nodes into ours. An alias shares its anchor's content, but is charged as a copy.
type converter struct {
	anchors map[*yaml.Node]anchored
	size    int // of all that was converted, as if aliases were written out
	aliased int // the part of size that aliases stand for
}

type anchored struct {
	node node
	size int
}

// nodeCost is about what a value takes in memory, beside its text.
const nodeCost = 32

func (c *converter) convert(from *yaml.Node) (node, error) {
	if from.Kind == yaml.AliasNode {
		anchor, complete := c.anchors[from.Alias]
		if !complete {
			return node{}, &syntaxError{from.Line, "an alias cannot be inside its own anchor"}
		}
		c.size += anchor.size
		if c.aliased += anchor.size; c.aliased > MaxAliasBytes {
			return node{}, &syntaxError{from.Line, fmt.Sprintf("aliases expand past the limit of %d MiB", MaxAliasBytes>>20)}
		}
		return anchor.node, nil
	}
	before := c.size
	c.size += nodeCost + len(from.Value)
	n, err := c.convertValue(from)
	if from.Anchor != "" {
		c.anchors[from] = anchored{n, c.size - before}
	}
	return n, err
}

func (c *converter) convertValue(from *yaml.Node) (node, error) {
	n := node{line: int32(from.Line), text: from.Value}
	switch from.Tag {
	case "!!null":
		n.kind = nullWord
	case "!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!merge", "!!seq", "!!map":
	default:
		return n, &syntaxError{from.Line, "YAML tags are not supported; put quotes around text that starts with !"}
	}
	if from.Kind == yaml.ScalarNode {
		if n.kind == nullWord && from.Anchor != "" && from.Value == "" {
			return n, &syntaxError{from.Line, "an anchor has no value; put quotes around text that starts with &"}
		}
		return n, nil
	}
	n.content = make([]node, len(from.Content))
	for i, child := range from.Content {
		var err error
		if n.content[i], err = c.convert(child); err != nil {
			return n, err
		}
	}
	if from.Kind == yaml.SequenceNode {
		n.kind = list
		return n, nil
	}
	n.kind = mapping
	for i := 0; i < len(n.content); i += 2 {
		if from.Content[i].Tag == "!!merge" {
			return merge(n, i)
		}
	}
	return n, nil
}

// merge replaces the << key at content[at] by the entries that the mapping lacks. Earlier sources win.
func merge(n node, at int) (node, error) {
	line, sources := n.content[at].line, n.content[at+1:at+2]
	if sources[0].kind == list {
		sources = sources[0].content
	}
	n.content = append(n.content[:at:at], n.content[at+2:]...)
	present, noted := map[string]bool{}, 0
	for _, source := range sources {
		for ; noted < len(n.content); noted += 2 {
			present[n.content[noted].text] = true
		}
		if source.kind != mapping || present["<<"] {
			return n, &syntaxError{int(line), "a mapping has one << key, holding a mapping or a list of them, as in <<: [*a, *b]"}
		}
		for key, value := range source.entries {
			if !present[key.text] {
				n.content = append(n.content, *key, *value)
			}
		}
	}
	return n, nil
}
