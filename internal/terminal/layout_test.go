package terminal

import (
	"testing"
	"time"
)

func TestTables(t *testing.T) {
	rows := [][]string{{"ok", "größe", "short"}, {"FAIL", "a\x1b[2J", "a text of more words than fit on one line"}}
	for width, want := range map[int]string{
		0: "ok    größe       short\n" +
			`FAIL  "a\x1b[2J"  a text of more words than fit on one line` + "\n",
		40: "ok    größe       short\n" +
			`FAIL  "a\x1b[2J"  a text of more words` + "\n" +
			"                  than fit on one line\n",
	} {
		if got := formatTable(rows, width); got != want {
			t.Errorf("in %d columns:\n%swant:\n%s", width, got, want)
		}
	}
}

func TestWordsAreNotBroken(t *testing.T) {
	for _, test := range []struct{ prefix, text, want string }{
		{"source    ", "projects/p/instances/i/db", "source\n     projects/p/instances/i/db"},
		{"0  11:38:22Z  15m09s  ", "the partition's token", "0  11:38:22Z  15m09s  the\n      partition's token"},
		{"", "a-word-that-is-longer-than-any-line ends", "a-word-that-is-longer-than-any-line\nends"},
	} {
		if got := WrapIndented(test.prefix, test.text, 30); got != test.want {
			t.Errorf("got:\n%s\nwant:\n%s", got, test.want)
		}
	}
}

func TestBrief(t *testing.T) {
	for length, want := range map[time.Duration]string{
		0: "0.0s", 1250 * time.Millisecond: "1.2s", 59 * time.Second: "59s", 61 * time.Second: "1m01s",
		-time.Hour: "-1h00m", 167 * time.Hour: "6d23h",
	} {
		if got := Brief(length); got != want {
			t.Errorf("%v is %s, want %s", length, got, want)
		}
	}
}
