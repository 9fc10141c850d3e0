package documents

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// Forever is the lifetime of a document that never expires.
const Forever = time.Duration(math.MaxInt64)

const day = 24 * time.Hour

var lifetimePart = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*(\pL*)\s*`)

// ParseLifetime reads a lifetime such as "24h", "7d", "1d12h", "7 Days" or "never".
func ParseLifetime(text string) (time.Duration, error) {
	rest := strings.Join(strings.Fields(text), " ")
	if strings.EqualFold(rest, "never") || strings.EqualFold(rest, "forever") {
		return Forever, nil
	}
	refuse := func(why string) (time.Duration, error) {
		return 0, fmt.Errorf("lifetime %q %s", text, why)
	}
	total := new(big.Rat)
	afterClockUnit := false
	for first := true; first || rest != ""; first = false {
		part := lifetimePart.FindStringSubmatch(rest)
		if part == nil {
			return refuse("is not understood: write it like 90s, 30m, 24h, 7d, 1d12h or never")
		}
		rest = rest[len(part[0]):]
		number, name := part[1], part[2]
		unit := lifetimeUnit(strings.ToLower(name))
		switch {
		case name == "" && rest == "":
			return refuse(fmt.Sprintf("lacks a unit: write %[1]ss, %[1]sm, %[1]sh or %[1]sd", number))
		case name == "M" && !afterClockUnit:
			return refuse("could mean minutes or months: write " + number + "min, or a number of days such as 30d")
		case unit == 0:
			return refuse("is not understood: the units are ms, s, m, h, d and w (give months and years in days)")
		}
		afterClockUnit = unit <= day
		amount, _ := new(big.Rat).SetString(number)
		total.Add(total, amount.Mul(amount, big.NewRat(int64(unit), 1)))
	}
	nanos := new(big.Int).Quo(total.Num(), total.Denom())
	switch {
	case !nanos.IsInt64():
		return refuse("is too long: write never")
	case nanos.Sign() == 0:
		return refuse("would expire documents at once: to keep them, write never")
	}
	return time.Duration(nanos.Int64()), nil
}

func lifetimeUnit(name string) time.Duration {
	switch name {
	case "ms", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "wk", "week", "weeks":
		return 7 * day
	default:
		return 0
	}
}

// FormatLifetime writes a lifetime so that [ParseLifetime] reads it back.
func FormatLifetime(lifetime time.Duration) string {
	switch {
	case lifetime == Forever:
		return "never"
	case lifetime <= 0:
		return lifetime.String()
	}
	var text strings.Builder
	for _, name := range []string{"d", "h", "m", "s"} {
		if unit := lifetimeUnit(name); lifetime >= unit {
			fmt.Fprintf(&text, "%d%s", lifetime/unit, name)
			lifetime %= unit
		}
	}
	if lifetime > 0 {
		millis := fmt.Sprintf("%d.%06d", lifetime/time.Millisecond, lifetime%time.Millisecond)
		text.WriteString(strings.TrimSuffix(strings.TrimRight(millis, "0"), ".") + "ms")
	}
	return text.String()
}
