// Package display turns what users wrote into text that is safe to show to people.
package display

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line makes text safe for one line of a terminal.
func Line(text string) string { return escape(text, false) }

// Lines is Line for text that keeps its newlines.
func Lines(text string) string { return escape(text, true) }

func escape(text string, keepNewlines bool) string {
	var escaped strings.Builder
	escaped.Grow(len(text))
	for len(text) > 0 {
		plain := 0
		for plain < len(text) && (' ' <= text[plain] && text[plain] <= '~' || keepNewlines && text[plain] == '\n') {
			plain++
		}
		escaped.WriteString(text[:plain])
		r, size := utf8.DecodeRuneInString(text[plain:])
		switch text = text[plain+size:]; {
		case size == 0:
		case unicode.IsGraphic(r):
			escaped.WriteRune(r)
		default:
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}
