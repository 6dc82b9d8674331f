package durable

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
)

// ErrDamaged marks stored data that is not as it was written.
var ErrDamaged = errors.New("is damaged")

// Damaged names a damaged file, and says how that shows.
func Damaged(path, format string, args ...any) error {
	return fmt.Errorf("%s %w: %s", path, ErrDamaged, fmt.Sprintf(format, args...))
}

// NewerFormat refuses a file that a later release wrote.
func NewerFormat(path string, has, reads int) error {
	return fmt.Errorf("%s has format %d, from a newer release of berth; this one reads up to %d", path, has, reads)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Sum is the four bytes of the parts' CRC-32C.
func Sum(parts ...[]byte) []byte {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return binary.BigEndian.AppendUint32(nil, sum)
}

// WithSum is a value as it is stored under a key.
func WithSum(key, value []byte) []byte { return append(Sum(key, value), value...) }

// CheckSum undoes WithSum, and is false if the key or the value has changed.
func CheckSum(key, stored []byte) (value []byte, ok bool) {
	if len(stored) < crc32.Size {
		return nil, false
	}
	value = stored[crc32.Size:]
	return value, string(stored[:crc32.Size]) == string(Sum(key, value))
}

type envelope struct {
	Format   int            `json:"format"`
	Checksum string         `json:"checksum"`
	Content  jsontext.Value `json:"content"`
}

// WriteJSON replaces a file that only its owner can read with a value, its format and a checksum.
func WriteJSON[T any](path string, format int, value *T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	data, err := json.Marshal(envelope{format, fmt.Sprintf("%x", Sum(content)), content})
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// ReadJSON reads what WriteJSON wrote, in this format or an older one.
func ReadJSON[T any](path string, format int) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	var stored envelope
	switch err := json.Unmarshal(data, &stored); {
	case stored.Format > format:
		return value, NewerFormat(path, stored.Format, format)
	case err != nil || stored.Format < 1:
		return value, Damaged(path, "it is not the JSON that berth wrote")
	case stored.Checksum != fmt.Sprintf("%x", Sum(stored.Content)) || json.Unmarshal(stored.Content, &value) != nil:
		return value, Damaged(path, "its checksum does not match")
	}
	return value, nil
}
