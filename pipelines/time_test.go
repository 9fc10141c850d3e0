package pipelines

import (
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2027, time.March, 4, 12, 0, 0, 0, time.UTC)

func TestTimeSpellings(t *testing.T) {
	for text, sinceNoon := range map[string]time.Duration{
		"now": 0, " NOW ": 0, "-15m": -15 * time.Minute, "- 1d": -24 * time.Hour, "2 hours ago": -2 * time.Hour,
		"-1H ago": -time.Hour, "+90s": 90 * time.Second,
		"2027-03-04T12:00:00Z":              0,
		"2027-03-04t12:00:00z":              0,
		"2027-03-04T12:00Z":                 0,
		"2027-03-04T12:00:00.000000001Z":    1,
		"2027-03-04T12:00:00,5Z":            time.Second / 2,
		"2027-03-04T13:00:00+01:00":         0,
		"2027-03-04T06:30:00-0530":          0,
		"2027-03-04 04:00:00.25-08":         time.Second / 4,
		"2027-03-04 12:00:00 UTC":           0,
		"2027/03/04 12:00 GMT":              0,
		"2027-03-04 12:00:00.5 +0000 UTC":   time.Second / 2,
		" 2027-03-04 14:00:00 +02:00 ":      0,
		"2027-03-04 14:00:00 UTC+02:00":     0,
		"2027-03-04T12:00:00.000001+00:00 ": time.Microsecond,
	} {
		if m, err := ParseTime(text); err != nil || !m.Resolve(noon).Equal(noon.Add(sinceNoon)) {
			t.Errorf("%q is %v, %v; want %v", text, m.Resolve(noon), err, noon.Add(sinceNoon))
		}
	}
	if unset := new(Time); !unset.Resolve(noon).IsZero() {
		t.Errorf("a time that was not given is %v", unset.Resolve(noon))
	}
}

func TestTimesThatAreNotGuessed(t *testing.T) {
	for text, phrase := range map[string]string{
		"2027-03-04":              "write 2027-03-04T00:00:00Z",
		"2027-03-04 12:00":        "write 2027-03-04T12:00:00Z",
		"2027-03-04T12:00:00.5":   "write 2027-03-04T12:00:00.5Z",
		"15m":                     "write -15m",
		"-15":                     "a number with a unit",
		"-never":                  "a number with a unit",
		"never":                   "RFC 3339",
		"03/04/2027 12:00 UTC":    "RFC 3339",
		"2027-03-04 12:00:00 PST": "RFC 3339",
		"2027-02-30T12:00:00Z":    "RFC 3339",
		"9999-12-31T23:59:59Z":    "between 1970 and 2261",
		"1804161600":              "RFC 3339",
		"":                        "RFC 3339",
	} {
		if _, err := ParseTime(text); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: got %v, want an error with %q", text, err, phrase)
		}
	}
}

func TestLengthsOfTime(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, " 250ms": 250 * time.Millisecond, "1d12h": 36 * time.Hour,
		"5 Minutes": 5 * time.Minute} {
		if length, err := ParseDuration(text); err != nil || length != want {
			t.Errorf("%q is %v, %v; want %v", text, length, err, want)
		}
	}
	for _, text := range []string{"5", "-1s", ""} {
		if length, err := ParseDuration(text); err == nil {
			t.Errorf("%q was taken as %v", text, length)
		}
	}
}
