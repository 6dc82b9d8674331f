package transport

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	maxDepth = 32
	// MaxElements bounds the elements of all the lists in one message, and the entries of any one map.
	// One byte can stand for a whole struct, so a limit on bytes alone does not bound memory.
	MaxElements = 1 << 19
)

var errTruncated = errors.New("it declares more than it holds")

// Decode reads one msgpack value that came from another machine. The library allocates whatever
// length is declared and recurses without limit, so the bytes are checked first.
func Decode[T any](data []byte) (*T, error) {
	if err := walk(data); err != nil {
		return nil, fmt.Errorf("bad message: %w", err)
	}
	value := new(T)
	if err := msgpack.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("bad message: %w", err)
	}
	return value, nil
}

// walk checks that data is exactly one value, within the limits, without allocating.
func walk(data []byte) error {
	var pending [maxDepth + 1]uint64 // values still to come at each depth
	pending[0] = 1
	var elements uint64
	for depth := 0; depth >= 0; {
		if pending[depth] == 0 {
			depth--
			continue
		}
		pending[depth]--
		kind, n, rest, err := readHead(data)
		if err != nil {
			return err
		}
		if data = rest; n > uint64(len(data)) {
			return errTruncated
		}
		if kind == headBytes {
			data = data[n:]
			continue
		}
		if kind == headList {
			elements += n
		}
		if max(n, elements) > MaxElements {
			return fmt.Errorf("it has over %d elements", MaxElements)
		}
		if depth++; depth > maxDepth {
			return fmt.Errorf("it is nested over %d deep", maxDepth)
		}
		if pending[depth] = n; kind == headMap {
			pending[depth] = 2 * n
		}
	}
	if len(data) > 0 {
		return errors.New("bytes follow its end")
	}
	return nil
}

// headKind says what the count at the head of a value counts.
type headKind uint8

const (
	headBytes headKind = iota
	headList
	headMap
)

func readHead(data []byte) (kind headKind, n uint64, rest []byte, err error) {
	if len(data) == 0 {
		return 0, 0, nil, errTruncated
	}
	code, rest := data[0], data[1:]
	var width int // of the count, where one follows the code
	switch {
	case msgpcode.IsFixedNum(code), code == msgpcode.Nil, code == msgpcode.False, code == msgpcode.True:
	case msgpcode.IsFixedString(code):
		n = uint64(code & msgpcode.FixedStrMask)
	case msgpcode.IsFixedArray(code):
		kind, n = headList, uint64(code&msgpcode.FixedArrayMask)
	case msgpcode.IsFixedMap(code):
		kind, n = headMap, uint64(code&msgpcode.FixedMapMask)
	case code == msgpcode.Float, code == msgpcode.Double:
		n = 4 << (code - msgpcode.Float)
	case code >= msgpcode.Uint8 && code <= msgpcode.Int64:
		n = 1 << ((code - msgpcode.Uint8) % 4)
	case msgpcode.IsBin(code):
		width = 1 << (code - msgpcode.Bin8)
	case msgpcode.IsString(code):
		width = 1 << (code - msgpcode.Str8)
	case code == msgpcode.Array16, code == msgpcode.Array32:
		kind, width = headList, 2<<(code-msgpcode.Array16)
	case code == msgpcode.Map16, code == msgpcode.Map32:
		kind, width = headMap, 2<<(code-msgpcode.Map16)
	default:
		return 0, 0, nil, fmt.Errorf("it has the unsupported type %#x", code)
	}
	if len(rest) < width {
		return 0, 0, nil, errTruncated
	}
	for _, b := range rest[:width] {
		n = n<<8 | uint64(b)
	}
	return kind, n, rest[width:], nil
}
