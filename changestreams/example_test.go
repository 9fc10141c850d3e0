package changestreams_test

import (
	"fmt"
	"log"

	"github.com/spanbeam/spanbeam/changestreams"
)

func Example() {
	change := changestreams.Build(changestreams.Update, "Parcels").
		Key(changestreams.Col("Id", changestreams.Int64(7))).
		New(changestreams.Col("Kg", changestreams.Float64(2.25)),
			changestreams.Col("Note", changestreams.Null(changestreams.TypeString))).
		Change()

	// A column that the update did not report is absent, which is not NULL.
	fmt.Println(change.Get("Note"), change.Get("Zone"))

	var parcel struct {
		ID     int64
		Weight float64 `spanner:"Kg"`
		Note   *string
	}
	if err := change.Scan(&parcel); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", parcel)
	fmt.Println(change.Rename("Kg", "weight").Drop("Note").New)
	// Output:
	// NULL (absent)
	// {ID:7 Weight:2.25 Note:<nil>}
	// {"weight":2.25}
}
