package api

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// MaxDuration bounds every duration, so that adding a few to a time cannot overflow.
const MaxDuration = 10 * 365 * 24 * time.Hour

const (
	maxErrors      = 100
	maxEchoedBytes = 200
)

// checker collects the errors of one object.
type checker struct{ errs field.ErrorList }

func (c *checker) add(errs ...*field.Error) {
	for _, err := range errs[:min(len(errs), maxErrors-len(c.errs))] {
		if text, ok := err.BadValue.(string); ok && len(text) > maxEchoedBytes {
			err.BadValue = strings.ToValidUTF8(text[:maxEchoedBytes], "") + "…"
		}
		c.errs = append(c.errs, err)
	}
}

func (c *checker) invalid(path *field.Path, value any, format string, args ...any) {
	c.add(field.Invalid(path, value, fmt.Sprintf(format, args...)))
}

func (c *checker) required(path *field.Path, advice string)  { c.add(field.Required(path, advice)) }
func (c *checker) forbidden(path *field.Path, advice string) { c.add(field.Forbidden(path, advice)) }

// form reports the first problem that one of Kubernetes' name checks found.
func (c *checker) form(path *field.Path, value string, problems []string) {
	if value == "" {
		c.required(path, "")
	} else if len(problems) > 0 {
		c.invalid(path, value, "%s", problems[0])
	}
}

// oneOf lets the empty value pass, which means the default.
func (c *checker) oneOf[T ~string](path *field.Path, value T, allowed ...T) {
	if value != "" && !slices.Contains(allowed, value) {
		c.add(field.NotSupported(path, string(value), allowed))
	}
}

func (c *checker) distinct[T comparable](path *field.Path, seen map[T]bool, value T) {
	if seen[value] {
		c.add(field.Duplicate(path, value))
	}
	seen[value] = true
}

func (c *checker) entries(path *field.Path, count, limit int) bool {
	if count > limit {
		c.add(field.TooMany(path, count, limit))
	}
	return count <= limit
}

func (c *checker) size(path *field.Path, bytes, limit int) bool {
	if bytes > limit {
		c.add(field.TooLong(path, "", limit))
	}
	return bytes <= limit
}

// list yields each item with its path, or none if there are too many.
func (c *checker) list[T any](path *field.Path, items []T, limit int) iter.Seq2[*field.Path, T] {
	return func(yield func(*field.Path, T) bool) {
		if !c.entries(path, len(items), limit) {
			return
		}
		for i, item := range items {
			if !yield(path.Index(i), item) {
				return
			}
		}
	}
}

// keys sorts a map's keys, so that errors come in one order. There are none if there are too many.
func (c *checker) keys[T any](path *field.Path, m map[string]T) []string {
	if len(m) == 0 || !c.entries(path, len(m), MaxEntries) {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

func (c *checker) between[T int32 | float64](path *field.Path, value, low, high T) {
	if value < low || value > high || math.IsNaN(float64(value)) {
		text := func(n T) string { return strconv.FormatFloat(float64(n), 'f', -1, 64) }
		c.invalid(path, value, "must be from %s to %s", text(low), text(high))
	}
}

// line checks text that is shown or compared, and may be empty.
func (c *checker) line(path *field.Path, value string, limit int) {
	if c.size(path, len(value), limit) && (!utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl)) {
		c.invalid(path, value, "must be one line of text, with no control characters")
	}
}

// name checks a free-form name.
func (c *checker) name(path *field.Path, value string) {
	if value == "" {
		c.required(path, "")
	} else if value != strings.TrimSpace(value) {
		c.invalid(path, value, "must not begin or end with a space")
	} else {
		c.line(path, value, MaxNameBytes)
	}
}

// quantity returns the number and suffix of an amount, and whether it is valid and above zero.
func (c *checker) quantity(path *field.Path, q Quantity, example string) (number, suffix string, positive bool) {
	parsed, err := q.parse()
	if err == errQuantityForm { //nolint:errorlint // parse returns it unwrapped
		c.invalid(path, string(q), "must be %s", example)
	} else if err != nil {
		c.invalid(path, string(q), "%v", err)
	}
	number = strings.TrimRightFunc(string(q), unicode.IsLetter)
	return number, string(q[len(number):]), parsed.Sign() > 0
}

func (c *checker) cores(path *field.Path, q Quantity) {
	number, suffix, positive := c.quantity(path, q, "a number of cores, such as 2, 0.5 or 500m")
	if positive && suffix != "" && suffix != "m" {
		c.invalid(path, string(q), "is counted in cores: write %s for cores, or %sm for thousandths of one", number, number)
	}
}

func (c *checker) bytes(path *field.Path, q Quantity) {
	number, suffix, positive := c.quantity(path, q, "a number of bytes with a suffix such as Ki, Mi, Gi, M or G: write 512Mi, not 512MB")
	switch {
	case !positive:
	case suffix == "m" || suffix == "u" || suffix == "n":
		c.invalid(path, string(q), "the suffix %s means a fraction of a byte: write %sMi for mebibytes", suffix, number)
	case suffix == "" && q.Milli()%1000 != 0:
		c.invalid(path, string(q), "is counted in bytes: add a suffix, as in %sGi", number)
	}
}

// duration reports whether d is given and valid.
func (c *checker) duration(path *field.Path, d Duration) bool {
	if d == "" {
		return false
	}
	parsed, err := time.ParseDuration(string(d))
	switch {
	case err != nil:
		c.invalid(path, string(d), "must be a number with a unit (ms, s, m or h), such as 30s, 1h30m or 48h")
	case parsed < 0:
		c.invalid(path, string(d), "must not be negative")
	case parsed > MaxDuration:
		c.invalid(path, string(d), "must be at most %.0fh", MaxDuration.Hours())
	default:
		return true
	}
	return false
}

func (c *checker) positiveDuration(path *field.Path, d Duration) {
	if c.duration(path, d) && d.Or(0) == 0 {
		c.invalid(path, string(d), "must be above zero; leave it out for the default")
	}
}
