package changestreams_test

import (
	"encoding/json"
	"errors"
	"math/big"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

type Audited struct{ Editor string }

type everything struct {
	Audited
	ID       int64 `spanner:"ParcelId"`
	Skipped  int64 `spanner:"-"`
	Kept     string
	Small    uint8
	Flag     bool
	Ratio    float32
	Exact    string
	Price    *big.Rat
	Blob     []byte
	At       time.Time
	Day      civil.Date
	Tracking uuid.UUID
	Counts   []*int64
	Doc      map[string]any
	Raw      cs.Value
	Cleared  *string
}

func TestScanFillsEveryKindOfField(t *testing.T) {
	id := uuid.New()
	got := everything{Kept: "kept", Cleared: new("old"), Doc: map[string]any{"stale": true}}
	err := cs.Row{
		cs.Col("editor", cs.String("ada")), cs.Col("PARCELID", cs.Int64(9007199254740993)),
		cs.Col("Skipped", cs.Int64(1)),
		cs.Col("Kept", cs.Value{}), cs.Col("Unknown", cs.Int64(1)), cs.Col("Small", cs.Int64(255)),
		cs.Col("Flag", cs.Bool(true)),
		cs.Col("Ratio", cs.Float32(0.1)), cs.Col("Exact", cs.Numeric("19.900")), cs.Col("Price", cs.Numeric("0.1")),
		cs.Col("Blob", cs.Bytes([]byte{0, 255})), cs.Col("At", cs.Timestamp(noon)),
		cs.Col("Day", cs.Date(civil.DateOf(noon))),
		cs.Col("Tracking", cs.UUID(id)), cs.Col("Counts", cs.Array(cs.TypeInt64, cs.Int64(3), cs.Null(cs.TypeInt64))),
		cs.Col("Doc", cs.JSON(`{"n":145688415796432521}`)), cs.Col("Raw", cs.Null("FUTURE")),
		cs.Col("Cleared", cs.Null(cs.TypeString)),
	}.Scan(&got)
	testenv.Check(t, err)
	testenv.Equal(t, got, everything{
		Audited: Audited{"ada"}, ID: 9007199254740993, Kept: "kept", Small: 255, Flag: true, Ratio: 0.1,
		Exact: "19.900",
		Price: big.NewRat(1, 10), Blob: []byte{0, 255}, At: noon, Day: civil.DateOf(noon), Tracking: id,
		Counts: []*int64{new(int64(3)), nil}, Doc: map[string]any{"n": json.Number("145688415796432521")},
		Raw: cs.Null("FUTURE"),
	}, sameNumber)
}

func TestScanRefusesWhatDoesNotFit(t *testing.T) {
	for column, want := range map[cs.Column]error{
		cs.Col("Small", cs.Int64(256)):                            cs.ErrWrongType,
		cs.Col("Small", cs.Int64(-1)):                             cs.ErrWrongType,
		cs.Col("Ratio", cs.Float64(0.1)):                          cs.ErrWrongType,
		cs.Col("Flag", cs.String("true")):                         cs.ErrWrongType,
		cs.Col("At", cs.String("secret")):                         cs.ErrWrongType,
		cs.Col("Doc", cs.Int64(1)):                                cs.ErrWrongType,
		cs.Col("Counts", cs.Array(cs.TypeString, cs.String("1"))): cs.ErrWrongType,
		cs.Col("Kept", cs.Null(cs.TypeString)):                    cs.ErrNull,
		cs.Col("Price", cs.Numeric("NaN")):                        cs.ErrMalformed,
	} {
		err := cs.Row{column}.Scan(&everything{})
		if !errors.Is(err, want) || !strings.Contains(err.Error(), column.Name) ||
			strings.Contains(err.Error(), "secret") {
			t.Errorf("%v: got %v, want %v", column, err, want)
		}
	}
	for _, target := range []any{nil, everything{}, (*everything)(nil), new(int), &struct{ *Audited }{}} {
		if err := (cs.Row{cs.Col("Editor", cs.String("ada"))}).Scan(target); err == nil {
			t.Errorf("%T was accepted", target)
		}
	}
}

func TestScanOfADeleteTakesTheOldValues(t *testing.T) {
	type row struct {
		ID int64
		Kg float64
	}
	for modType, want := range map[cs.ModType]row{cs.Update: {7, 2.25}, cs.Delete: {7, 1}} {
		change := parcel().Change()
		change.ModType = modType
		reads(t, func() (got row, err error) { err = change.Scan(&got); return got, err }, want)
	}
}
