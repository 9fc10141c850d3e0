package keyrange

import (
	"math"
	"math/big"
	"time"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"

	"github.com/spanbeam/spanbeam/changestreams"
)

// axis lays the values of one key column out on the integers, in key order.
type axis struct {
	kind changestreams.Type
	// direction is 1 if the values rise, -1 if they fall, and 0 until two have been seen.
	direction int
	text      alphabets
}

const billion = 1e9

var (
	firstDay, lastDay = civil.Date{Year: 1, Month: 1, Day: 1}, civil.Date{Year: 9999, Month: 12, Day: 31}
	// largestDecimal is that of a NUMERIC, in billionths. Floats are placed on the same scale.
	largestDecimal = new(big.Int).Sub(new(big.Int).Exp(big.NewInt(10), big.NewInt(38), nil), big.NewInt(1))
)

func (a *axis) isText() bool {
	return a.kind == changestreams.TypeString || a.kind == changestreams.TypeBytes
}

// learn takes a value that the column has.
func (a *axis) learn(v changestreams.Value) {
	if letters, err := lettersOf(v); a.isText() && err == nil {
		a.text.learn(letters, a.kind == changestreams.TypeBytes)
	}
}

// orient finds the direction from values in key order.
func (a *axis) orient(values []changestreams.Value) {
	var first *big.Int
	for i := 0; i < len(values) && a.direction == 0; i++ {
		if at := a.place(values[i]); first == nil {
			first = at
		} else if at != nil {
			a.direction = at.Cmp(first)
		}
	}
}

// distance is infinite if it is not known.
func (a *axis) distance(from, to changestreams.Value) float64 {
	return a.between(a.place(from), a.place(to))
}

// distanceToEnd takes an end with no place for the last value that the type has.
func (a *axis) distanceToEnd(from, end changestreams.Value) float64 {
	to := a.place(end)
	if least, greatest := a.limits(); to == nil && a.direction > 0 {
		to = greatest
	} else if to == nil {
		to = least
	}
	return a.between(a.place(from), to)
}

func (a *axis) between(from, to *big.Int) float64 {
	if from == nil || to == nil || a.direction == 0 {
		return math.Inf(1)
	}
	distance, _ := new(big.Int).Sub(to, from).Float64()
	return max(distance*float64(a.direction), 0)
}

// past makes up the value that lies so far after another.
func (a *axis) past(v changestreams.Value, distance float64) changestreams.Value {
	offset, _ := big.NewFloat(distance * float64(a.direction)).Int(nil)
	at := offset.Add(offset, a.place(v))
	switch a.kind {
	case changestreams.TypeInt64:
		return changestreams.Int64(at.Int64())
	case changestreams.TypeDate:
		return changestreams.Date(firstDay.AddDays(int(at.Int64())))
	case changestreams.TypeTimestamp:
		seconds, nanos := at.DivMod(at, big.NewInt(billion), new(big.Int))
		return changestreams.Timestamp(time.Unix(seconds.Int64(), nanos.Int64()))
	case changestreams.TypeNumeric:
		return changestreams.Numeric(new(big.Rat).SetFrac(at, big.NewInt(billion)).FloatString(9))
	case changestreams.TypeFloat64:
		f, _ := at.Float64()
		return changestreams.Float64(f / billion)
	case changestreams.TypeUUID:
		return changestreams.UUID(uuid.UUID(at.Abs(at).FillBytes(make([]byte, 17))[1:]))
	default:
		return textOf(a.text.spell(at), a.kind)
	}
}

// place is nil for NULL, and for a type such as BOOL, whose few values are found one after another.
func (a *axis) place(v changestreams.Value) *big.Int {
	switch a.kind {
	case changestreams.TypeInt64:
		return placeOf(v.Int64, big.NewInt)
	case changestreams.TypeDate:
		return placeOf(v.Date, placeOfDate)
	case changestreams.TypeTimestamp:
		return placeOf(v.Time, placeOfTime)
	case changestreams.TypeNumeric:
		return placeOf(v.Numeric, placeOfDecimal)
	case changestreams.TypeFloat64:
		return placeOf(v.Float64, func(f float64) *big.Int { return placeOfDecimal(new(big.Rat).SetFloat64(f)) })
	case changestreams.TypeUUID:
		return placeOf(v.UUID, func(id uuid.UUID) *big.Int { return new(big.Int).SetBytes(id[:]) })
	case changestreams.TypeString, changestreams.TypeBytes:
		return placeOf(func() ([]rune, error) { return lettersOf(v) }, a.text.place)
	default:
		return nil
	}
}

func (a *axis) limits() (least, greatest *big.Int) {
	switch a.kind {
	case changestreams.TypeInt64:
		return big.NewInt(math.MinInt64), big.NewInt(math.MaxInt64)
	case changestreams.TypeDate:
		return placeOfDate(firstDay), placeOfDate(lastDay)
	case changestreams.TypeTimestamp:
		return placeOfTime(firstDay.In(time.UTC)), placeOfTime(lastDay.In(time.UTC))
	case changestreams.TypeNumeric, changestreams.TypeFloat64:
		return new(big.Int).Neg(largestDecimal), largestDecimal
	case changestreams.TypeUUID:
		return new(big.Int), new(big.Int).SetBytes(uuid.Max[:])
	default:
		return new(big.Int), a.text.greatest()
	}
}

func placeOf[T any](read func() (T, error), place func(T) *big.Int) *big.Int {
	v, err := read()
	if err != nil {
		return nil
	}
	return place(v)
}

func placeOfDate(d civil.Date) *big.Int { return big.NewInt(int64(d.DaysSince(firstDay))) }

func placeOfTime(t time.Time) *big.Int {
	at := big.NewInt(t.Unix())
	return at.Add(at.Mul(at, big.NewInt(billion)), big.NewInt(int64(t.Nanosecond())))
}

// placeOfDecimal takes nil for a float that is not finite.
func placeOfDecimal(r *big.Rat) *big.Int {
	if r == nil {
		return nil
	}
	at := new(big.Int).Mul(r.Num(), big.NewInt(billion))
	if at.Div(at, r.Denom()).CmpAbs(largestDecimal) > 0 {
		return nil
	}
	return at
}
