package manifest

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
)

type jsonParser struct {
	*jsontext.Decoder
	text    []byte
	counted int64 // the offset up to which line counts
	line    int32
	stack   []node
}

func parseJSON(text []byte) ([]node, error) {
	// Duplicate names are found later, where the field's path is known.
	p := jsonParser{Decoder: jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true)), text: text, line: 1}
	var documents []node
	for {
		document, err := p.value()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if !document.isNull() {
			documents = append(documents, document)
		}
	}
}

func (p *jsonParser) value() (node, error) {
	token, err := p.ReadToken()
	if err != nil {
		return node{}, err
	}
	p.line += int32(bytes.Count(p.text[p.counted:p.InputOffset()], []byte{'\n'}))
	p.counted = p.InputOffset()
	n := node{line: p.line}
	switch token.Kind() {
	case '{':
		n.kind = mapping
	case '[':
		n.kind = list
	case 'n':
		n.kind = jsonNull
		return n, nil
	default:
		n.text = token.String()
		return n, nil
	}
	if p.StackDepth() > MaxDepth {
		return node{}, errors.New("nested too deep")
	}
	base := len(p.stack)
	for kind := p.PeekKind(); kind != '}' && kind != ']'; kind = p.PeekKind() {
		child, err := p.value()
		if err != nil {
			return node{}, err
		}
		p.stack = append(p.stack, child)
	}
	n.content = append([]node(nil), p.stack[base:]...)
	p.stack = p.stack[:base]
	_, err = p.ReadToken()
	return n, err
}
