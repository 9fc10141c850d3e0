package documents

import (
	"encoding/json"
	"testing"
	"time"

	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var commit = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

func rules(t *testing.T, texts ...string) (parsed []Rule) {
	t.Helper()
	for _, text := range texts {
		rule, err := ParseRule(text)
		if err != nil {
			t.Fatal(err)
		}
		parsed = append(parsed, rule)
	}
	return parsed
}

func TestParseLifetime(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"24h": day, "7d": 7 * day, "1d12h": 36 * time.Hour, " 7\u00a0Days ": 7 * day, "1H 30M": 90 * time.Minute,
		"1.5h":    90 * time.Minute,
		"2 weeks": 14 * day, "1m": time.Minute, "010s": 10 * time.Second, "250ms": 250 * time.Millisecond,
		"Never": Forever,
	} {
		if got, err := ParseLifetime(text); got != want || err != nil {
			t.Errorf("%q = %v, %v", text, got, err)
		}
	}
	for text, phrase := range map[string]string{
		"3600": "lacks a unit", "1h30": "lacks a unit", "1M": "minutes or months", "1 month": "in days",
		"1y": "in days", "": "not understood",
		"-1h": "not understood", "1,5h": "not understood", "1 000h": "not understood", "0s": "at once",
		"999999d": "too long",
	} {
		_, err := ParseLifetime(text)
		testenv.WantError(t, err, phrase)
	}
}

func TestFormatLifetimeIsReadBack(t *testing.T) {
	testenv.Equal(t, FormatLifetime(36*time.Hour+500*time.Millisecond), "1d12h500ms")
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Min(1).Draw(t, "lifetime"))
		if got, err := ParseLifetime(FormatLifetime(want)); got != want || err != nil {
			t.Fatalf("%s = %v, %v", FormatLifetime(want), got, err)
		}
	})
}

func TestParseRule(t *testing.T) {
	for text, want := range map[string]Rule{
		"table=Logs,Level=DEBUG:1h": {Table: "Logs", Column: "Level", Value: "DEBUG",
			Lifetime: time.Hour},
		" Table = Logs , modType = delete : Never": {Table: "Logs", ModType: cs.Delete, Lifetime: Forever},
		"column.table=a:b=c:1d":                    {Column: "table", Value: "a:b=c", Lifetime: day},
		":@Ends + 7d, NULL=never":                  {ExpiryColumn: "Ends", Lifetime: 7 * day, IfNull: Forever},
	} {
		testenv.Equal(t, rules(t, text, want.String()), []Rule{want, want})
	}
	for text, phrase := range map[string]string{
		"1h": "a colon", "Logs:1h": "name=value", "table=:1h": "name=value", "a=1,b=2:1h": "at most one",
		"mod=upsert:1h": "INSERT, UPDATE, DELETE",
		"table=T:@Ends": "is NULL", "table=T:@,null=1h": "must follow", "table=T:@E,else=1h": "null=LIFETIME",
		"table=T:5": "lacks a unit",
	} {
		_, err := ParseRule(text)
		testenv.WantError(t, err, phrase)
	}
}

func TestExpiry(t *testing.T) {
	RegisterExpiry("pinned", func(c cs.Change) (time.Time, bool) {
		return commit.Add(time.Second), c.Table == "Pinned"
	})
	original := ExpireAfter(day).WithFunc("pinned").With(rules(t,
		"table=logs,level=DEBUG:1h", "table=Logs,Level=null:2h", "Price=1.5:3h", "Paid=TRUE:4h", "mod=delete:never",
		"table=Sessions:@Ends,null=5h",
		"table=Orders:@Ends+1d,null=never")...)
	var ttl TTL
	if encoded, err := json.Marshal(original); err != nil || json.Unmarshal(encoded, &ttl) != nil ||
		ttl.Validate() != nil {
		t.Fatalf("the TTL did not survive JSON: %s", encoded)
	}
	insert := func(table, column string, value cs.Value) cs.Change {
		return cs.Build(cs.Insert, table).At(commit).Key().New(cs.Col(column, value)).Change()
	}
	hours := func(n time.Duration) cs.Value { return cs.Timestamp(commit.Add(n * time.Hour)) }
	deleted := cs.Build(cs.Delete, "Logs").At(commit).Key()
	for i, test := range []struct {
		change cs.Change
		want   time.Duration
	}{
		{insert("Pinned", "Paid", cs.Bool(true)), time.Second},
		{insert("Logs", "Level", cs.String("DEBUG")), time.Hour},
		{insert("Logs", "Level", cs.String("debug")), day},
		{insert("Logs", "Level", cs.Null(cs.TypeString)), 2 * time.Hour},
		{insert("Logs", "Other", cs.String("DEBUG")), day},
		{insert("T", "Price", cs.Numeric("1.50")), 3 * time.Hour},
		{insert("T", "Paid", cs.Bool(true)), 4 * time.Hour},
		{insert("T", "Paid", cs.Bool(false)), day},
		{deleted.Old(cs.Col("Level", cs.String("DEBUG"))).Change(), time.Hour},
		{deleted.Change(), Forever},
		{insert("Sessions", "Ends", hours(9)), 9 * time.Hour},
		{
			insert("Sessions", "Ends", cs.Array(cs.TypeTimestamp, hours(9), cs.Null(cs.TypeTimestamp), hours(7))),
			7 * time.Hour,
		},
		{insert("Sessions", "Ends", cs.Array(cs.TypeTimestamp)), 5 * time.Hour},
		{insert("Sessions", "Ends", cs.Null(cs.TypeTimestamp)), 5 * time.Hour},
		{insert("Sessions", "Ends", cs.Timestamp(time.Time{})), time.Unix(0, 0).Sub(commit)},
		{insert("Orders", "Ends", hours(1)), 25 * time.Hour},
		{insert("Orders", "Other", hours(1)), Forever},
	} {
		got := Forever
		if at, expires := ttl.Expiry(test.change); expires {
			got = at.Sub(commit)
		}
		if got != test.want {
			t.Errorf("case %d lives for %v, want %v", i, got, test.want)
		}
	}
}

func TestLayouts(t *testing.T) {
	hourly := Rule{Table: "T", Lifetime: time.Hour}
	for phrase, layout := range map[string]Layout{
		"needs a TTL":      {TTL: TTL{}.With(hourly)},
		"above zero":       {Mode: Mirror, TTL: ExpireAfter(0)},
		"is not log":       {Mode: "copy"},
		"whole seconds":    {TTL: CreatedAt(1500 * time.Millisecond)},
		"68 years":         {TTL: CreatedAt(70 * 365 * day)},
		"need expire-at":   {TTL: CreatedAt(day).With(hourly)},
		"cannot use":       {Mode: Mirror, TTL: CreatedAt(day)},
		"RegisterExpiry":   {TTL: Never().WithFunc("unknown")},
		"can be filled in": {Mode: Mirror, Collection: "{tabel}"},
		"hold a $":         {Mode: Mirror, Collection: "$x"},
		"own records":      {Mode: Mirror, Collection: "spanbeam_positions"},
	} {
		testenv.WantError(t, layout.Validate(), phrase)
	}
	source := cs.NewSource("projects/p/instances/i/databases/shop", "All")
	testenv.Equal(t, Layout{}.CollectionFor(source, "T"), "changes")
	testenv.Equal(t, Layout{Mode: Mirror}.CollectionFor(source, "T"), "T")
	testenv.Equal(t, Layout{Collection: "{database}.{stream}_{table}"}.CollectionFor(source, "T"), "shop.All_T")
	for i, ttl := range []TTL{{}, Never(), Never().With(Rule{Lifetime: Forever}), ExpireAfter(day), TTL{}.With(hourly),
		Never().WithFunc("f")} {
		testenv.Equal(t, ttl.Expires(), i >= 3)
	}
}
