package placement

import (
	"math"
	"math/bits"
	"strconv"
)

func decimal(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }

// bytesText writes n as in 3.5Gi, or in full where rounding would make it look like other.
func bytesText(n, other int64) string {
	rounded := func(n int64) string {
		unit := min(5, max(0, bits.Len64(uint64(n))-1)/10)
		return decimal(math.Round(float64(n)/float64(int64(1)<<(10*unit))*100)/100) + [...]string{"", "Ki", "Mi", "Gi", "Ti", "Pi"}[unit]
	}
	if n != other && rounded(n) == rounded(other) {
		return strconv.FormatInt(n, 10)
	}
	return rounded(n)
}
