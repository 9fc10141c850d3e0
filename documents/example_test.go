package documents_test

import (
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
)

// logLine is committed at midnight on 1 January 2027.
func logLine(level string) changestreams.Change {
	return changestreams.Build(changestreams.Insert, "Logs").
		Key(changestreams.Col("Id", changestreams.Int64(1))).
		New(changestreams.Col("Level", changestreams.String(level)),
			changestreams.Col("Token", changestreams.String("secret"))).
		Change()
}

func ExampleTTL_With() {
	ttl := documents.ExpireAfter(24*time.Hour).With(
		documents.Rule{Table: "Logs", Column: "Level", Value: "DEBUG", Lifetime: time.Hour},
		documents.Rule{Table: "Logs", Column: "Level", Value: "ERROR", Lifetime: documents.Forever},
	)
	for _, level := range []string{"DEBUG", "INFO", "ERROR"} {
		if at, expires := ttl.Expiry(logLine(level)); expires {
			fmt.Println(level, "expires at", at.Format(time.DateTime))
		} else {
			fmt.Println(level, "stays")
		}
	}
	// Output:
	// DEBUG expires at 2027-01-01 01:00:00
	// INFO expires at 2027-01-02 00:00:00
	// ERROR stays
}

func ExampleRegisterExpiry() {
	// In a real program, do this in init.
	documents.RegisterExpiry("next-quarter", func(c changestreams.Change) (time.Time, bool) {
		return c.CommitTimestamp.AddDate(0, 3, 0), c.Table == "Logs"
	})
	at, _ := documents.Never().WithFunc("next-quarter").Expiry(logLine("INFO"))
	fmt.Println(at.Format(time.DateOnly))
	// Output: 2027-04-01
}

func ExampleShape_Apply() {
	shape := documents.Shape{ExcludeColumns: []string{"Logs.Token"}, Renames: map[string]string{"Level": "severity"}}
	shaped, kept := shape.Apply(logLine("INFO"))
	fmt.Println(shaped.New, kept)
	// Output: {"severity":"INFO"} true
}

func ExampleNotExpired() {
	fmt.Println(documents.NotExpired(documents.ExpireAfter(time.Hour)))
	// Output: {"$expr":{"$and":[{"$gt":[{"$ifNull":["$expireAt",{"$maxKey":1}]},"$$NOW"]}]}}
}
