package pipelines

import (
	"fmt"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/documents"
)

// Time is a fixed time, or one that counts from when a job is launched. The zero Time is none.
type Time struct {
	At time.Time
	// Relative says that the time is Offset after now, and not At.
	Relative bool
	Offset   time.Duration
}

// Resolve returns the time that t stands for.
func (t Time) Resolve(now time.Time) time.Time {
	if t.Relative {
		return now.Add(t.Offset)
	}
	return t.At
}

var (
	zonedLayouts = []string{
		"2006-01-02T15:04:05Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07",
		"2006-01-02T15:04Z07:00", "2006-01-02T15:04Z0700",
	}
	zonelessLayouts = []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}
)

// ParseTime reads a time such as "2027-01-03T08:00:00Z", "now", "-15m" or "2 hours ago". One with no zone is refused.
func ParseTime(text string) (Time, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	span, isPast := strings.CutPrefix(lower, "-")
	if before, ago := strings.CutSuffix(lower, "ago"); ago {
		span, isPast = strings.TrimPrefix(before, "-"), true
	}
	if lower == "now" {
		return Time{Relative: true}, nil
	}
	if !isPast && !strings.HasPrefix(lower, "+") {
		at, err := parseFixedTime(strings.TrimSpace(text))
		return Time{At: at}, err
	}
	length, err := documents.ParseLifetime(strings.TrimPrefix(span, "+"))
	if err != nil || length == documents.Forever {
		return Time{}, fmt.Errorf("%q is no span: that is a number with a unit, such as -15m, -2h or -1d", text)
	}
	if isPast {
		length = -length
	}
	return Time{Relative: true, Offset: length}, nil
}

var zoneSpellings = strings.NewReplacer(
	"+0000UTC", "Z", "UTC+", "+", "UTC-", "-", "GMT+", "+", "GMT-", "-", "UTC", "Z", "GMT", "Z", "/", "-")

func parseFixedTime(text string) (time.Time, error) {
	fields := strings.Fields(strings.ToUpper(text))
	if len(fields) > 1 && !strings.Contains(fields[0], "T") {
		fields[0] += "T"
	}
	clean := zoneSpellings.Replace(strings.Join(fields, ""))
	for _, layout := range zonedLayouts {
		at, err := time.Parse(layout, clean)
		if err != nil {
			continue
		}
		// Positions are stored as nanoseconds since 1970.
		if at.Year() < 1970 || at.Year() > 2261 {
			return time.Time{}, fmt.Errorf("the year of %q is not between 1970 and 2261", text)
		}
		return at.UTC(), nil
	}
	for _, layout := range zonelessLayouts {
		if at, err := time.Parse(layout, clean); err == nil {
			return time.Time{}, fmt.Errorf("%q names no time zone: for UTC, write %s", text,
				at.Format(time.RFC3339Nano))
		}
	}
	if length, err := documents.ParseLifetime(text); err == nil && length != documents.Forever {
		return time.Time{}, fmt.Errorf("for that long ago, write -%s", text)
	}
	return time.Time{}, fmt.Errorf("%q is not RFC 3339 (2027-01-03T08:00:00Z), now, or a span ago such as -15m", text)
}

// ParseDuration reads a length of time, which may be in days.
func ParseDuration(text string) (time.Duration, error) {
	length, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		return documents.ParseLifetime(text)
	} else if length < 0 {
		return 0, fmt.Errorf("%q is negative", text)
	}
	return length, nil
}
