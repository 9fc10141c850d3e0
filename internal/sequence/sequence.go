// Package sequence reads the record_sequence of a change record.
package sequence

import (
	"strconv"
	"strings"
)

// Split reads "00000002" or "0b7e44c19a02f6d3-00000002" as hex, which keeps decimal digits in order too.
func Split(text string) (prefix, number uint64) {
	if before, after, found := strings.Cut(text, "-"); found {
		prefix, _ = strconv.ParseUint(before, 16, 64)
		text = after
	}
	number, _ = strconv.ParseUint(text, 16, 64)
	return prefix, number
}
