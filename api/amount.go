package api

import (
	"encoding/json"
	"errors"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Quantity is an amount in Kubernetes' notation, such as 500m or 4Gi. Empty means none.
type Quantity string

// MaxQuantity bounds every amount, so that sums of milli-units cannot overflow.
const MaxQuantity = 1 << 50

// The exponent is kept short because ParseQuantity takes time in proportion to its value.
var quantityForm = regexp.MustCompile(`^[+-]?[0-9.]{1,24}([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,2})?$`)

var errQuantityForm = errors.New("must be a number with an optional suffix, such as 2, 500m or 4Gi")

func (q Quantity) parse() (resource.Quantity, error) {
	if q == "" {
		return resource.Quantity{}, nil
	}
	if !quantityForm.MatchString(string(q)) {
		return resource.Quantity{}, errQuantityForm
	}
	parsed, err := resource.ParseQuantity(string(q))
	switch {
	case err != nil:
		return resource.Quantity{}, errQuantityForm
	case parsed.Sign() < 0:
		return resource.Quantity{}, errors.New("must not be negative")
	case parsed.CmpInt64(MaxQuantity) > 0:
		return resource.Quantity{}, errors.New("must be at most 1Pi")
	}
	return parsed, nil
}

// Value is the amount in whole units, rounded up. It is 0 for an invalid quantity.
func (q Quantity) Value() int64 {
	parsed, _ := q.parse()
	return parsed.Value()
}

// Milli is the amount in thousandths, rounded up. It is 0 for an invalid quantity.
func (q Quantity) Milli() int64 {
	parsed, _ := q.parse()
	return parsed.MilliValue()
}

// UnmarshalJSON accepts a number as well as a string.
func (q *Quantity) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && (data[0] == '-' || '0' <= data[0] && data[0] <= '9') {
		*q = Quantity(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(q))
}

// Bytes writes n bytes as a quantity.
func Bytes(n int64) Quantity { return Quantity(resource.NewQuantity(n, resource.BinarySI).String()) }

// MilliCores writes n thousandths of a core as a quantity.
func MilliCores(n int64) Quantity {
	return Quantity(resource.NewMilliQuantity(n, resource.DecimalSI).String())
}

// Duration is a length of time in Go's notation, such as 1m30s. Empty means the field's default.
type Duration string

// Or is the length of d, or fallback if d is empty or invalid.
func (d Duration) Or(fallback time.Duration) time.Duration {
	if d == "" {
		return fallback
	}
	parsed, err := time.ParseDuration(string(d))
	if err != nil {
		return fallback
	}
	return parsed
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
