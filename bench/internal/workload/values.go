package workload

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"cloud.google.com/go/civil"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

const largeBytes = 100_000

type maker func(*rand.Rand) cs.Value

var (
	scalars = []maker{text(2), integer, float, boolean, timestamp, numeric, text(8), date, blob}
	nested  = []maker{
		document, array(cs.TypeInt64, integer), array(cs.TypeString, text(1)), array(cs.TypeFloat64, float),
	}

	words = strings.Fields(`parcel north invoice delayed warehouse blue customer returned ` +
		`route 17 café priority "fragile" sent dock morning`)
	epoch = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// makers returns a maker for each column but the key.
func (s Spec) makers(r *rand.Rand) []maker {
	makers := make([]maker, s.Columns-1)
	for i := range makers {
		switch {
		case s.Values == Large && i == 0:
			makers[i] = large
		case s.Values == Nested, s.Values == Drawn && r.IntN(8) == 0:
			makers[i] = nested[i%len(nested)]
		case s.Values == Drawn:
			makers[i] = sometimesNull(scalars[r.IntN(len(scalars))])
		default:
			makers[i] = scalars[i%len(scalars)]
		}
	}
	return makers
}

func sometimesNull(m maker) maker {
	return func(r *rand.Rand) cs.Value {
		v := m(r)
		if r.IntN(10) == 0 {
			return cs.Null(v.Type)
		}
		return v
	}
}

func word(r *rand.Rand) string { return words[r.IntN(len(words))] }

func text(count int) maker {
	return func(r *rand.Rand) cs.Value {
		chosen := make([]string, count)
		for i := range chosen {
			chosen[i] = word(r)
		}
		return cs.String(strings.Join(chosen, " "))
	}
}

func large(r *rand.Rand) cs.Value {
	var b strings.Builder
	for b.Grow(largeBytes + 16); b.Len() < largeBytes; b.WriteByte(' ') {
		b.WriteString(word(r))
	}
	return cs.String(b.String())
}

func integer(r *rand.Rand) cs.Value { return cs.Int64(r.Int64N(1e10)) }
func float(r *rand.Rand) cs.Value   { return cs.Float64(float64(r.IntN(1e8)) / 1000) }
func boolean(r *rand.Rand) cs.Value { return cs.Bool(r.IntN(2) == 0) }
func date(r *rand.Rand) cs.Value    { return cs.Date(civil.DateOf(epoch).AddDays(r.IntN(1000))) }
func blob(r *rand.Rand) cs.Value    { return cs.Bytes(fmt.Appendf(nil, "%016x", r.Uint64())) }

// timestamp and numeric make only what reads back from BSON as it was written.
func timestamp(r *rand.Rand) cs.Value {
	return cs.Timestamp(epoch.Add(time.Duration(r.Int64N(1e10)) * time.Millisecond))
}

func numeric(r *rand.Rand) cs.Value {
	return cs.Numeric(fmt.Sprintf("%d.%d%d", r.IntN(1e5), r.IntN(10), 1+r.IntN(9)))
}

func document(r *rand.Rand) cs.Value {
	items := make([]string, 8)
	for i := range items {
		items[i] = fmt.Sprintf(`{"count":%d,"name":%q,"size":{"h":%d,"w":%d},"tags":[%q,%q]}`,
			r.IntN(100), word(r), r.IntN(1000), r.IntN(1000), word(r), word(r))
	}
	return cs.JSON(`{"items":[` + strings.Join(items, ",") + `]}`)
}

func array(element cs.Type, m maker) maker {
	return func(r *rand.Rand) cs.Value {
		elements := make([]cs.Value, 20)
		for i := range elements {
			elements[i] = m(r)
		}
		return cs.Array(element, elements...)
	}
}
