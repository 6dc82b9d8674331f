package main

import (
	"slices"
	"strconv"
	"time"
)

// percentile returns the nearest-rank p-th percentile of a non-empty sample.
func percentile(sample []float64, p int) float64 {
	sorted := slices.Sorted(slices.Values(sample))
	return sorted[(len(sorted)*p+99)/100-1]
}

// median takes the mean of the middle two of an even sample, so that it favours neither rates nor times.
func median(sample []float64) float64 {
	sorted := slices.Sorted(slices.Values(sample))
	return round((sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2)
}

// round keeps four significant digits, because the sides' figures differ by orders of magnitude.
func round(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 4, 64), 64)
	return rounded
}

func seconds(d time.Duration) float64 { return round(d.Seconds()) }
func millis(d time.Duration) float64  { return round(d.Seconds() * 1000) }
