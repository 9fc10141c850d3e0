package recordcodec

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// filled sets every field by reflection, so that a new one fails the tests until it is encoded.
func filled[T any](r *rand.Rand) (value T) {
	fill(r, reflect.ValueOf(&value).Elem())
	return value
}

func fill(r *rand.Rand, v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf([]time.Time{{}, time.Unix(r.Int64N(4e11)-1e11, r.Int64N(1e9)).UTC()}[r.IntN(2)]))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(r, v.Field(i))
		}
	case v.Kind() == reflect.Slice:
		for range r.IntN(3) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(r, v.Index(v.Len()-1))
		}
	case v.Kind() == reflect.String:
		// There are few, so that parts repeat.
		v.SetString([]string{"", "a", "\x00é\xff", strings.Repeat("long", 40)}[r.IntN(4)])
	case v.Kind() == reflect.Bool:
		v.SetBool(r.IntN(2) == 0)
	default:
		v.SetInt(int64(r.Uint64()) >> r.IntN(64))
	}
}

func TestEveryFieldComesBack(t *testing.T) {
	r, w := rand.New(rand.NewPCG(1, 1)), NewWriter()
	for range 3 {
		w.Reset()
		records, changes := map[int]cs.DataChangeRecord{}, map[int]cs.Change{}
		for range 200 {
			record, change := filled[cs.DataChangeRecord](r), filled[cs.Change](r)
			if r.IntN(2) == 0 {
				change.RowKey = change.Keys
			}
			records[w.Record(&record)], changes[w.Change(&change)] = record, change
			testenv.Equal(t, testenv.Must(ReadRecord(AppendRecord([]byte("ab"), &record)[2:])), record)
			testenv.Equal(t, testenv.Must(ReadChange(AppendChange([]byte("ab"), &change)[2:])), change)
		}
		reader := NewReader(w.Bytes())
		for offset, want := range records {
			got := filled[cs.DataChangeRecord](r)
			testenv.Must(reader.Record(offset, &got))
			testenv.Equal(t, got, want)
		}
		for offset, want := range changes {
			got := filled[cs.Change](r)
			testenv.Must(reader.Change(offset, &got))
			testenv.Equal(t, got, want)
		}
	}
}

var parcel = cs.Build(cs.Update, "Parcels").Key(cs.Col("Id", cs.Int64(7))).New(cs.Col("Kg", cs.Float64(2.5)))

func TestWhatRepeatsIsWrittenOnce(t *testing.T) {
	w, record := NewWriter(), parcel.Record()
	for range 100 {
		w.Record(&record)
	}
	for _, shared := range []string{string(record.Source), record.ColumnTypes[1].Descriptor} {
		testenv.Equal(t, strings.Count(string(w.Bytes()), shared), 1)
	}
}

func TestDamageIsRefused(t *testing.T) {
	record, change := AppendRecord(nil, new(parcel.Record())), AppendChange(nil, new(parcel.Change()))
	for cut := range record {
		_, err := ReadRecord(record[:cut])
		testenv.WantError(t, err, "damaged")
	}
	for cut := range change {
		_, err := ReadChange(change[:cut])
		testenv.WantError(t, err, "damaged")
	}
	_, err := ReadChange(append(change, 0))
	testenv.WantError(t, err, "damaged")
	record[0]++
	_, err = ReadRecord(record)
	testenv.WantError(t, err, "newer spanbeam")
}

// FuzzRead checks that nothing panics, and that whatever opens survives a round trip.
func FuzzRead(f *testing.F) {
	f.Add(AppendRecord(nil, new(parcel.Record())))
	f.Add(AppendChange(nil, new(parcel.Change())))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if record, err := ReadRecord(encoded); err == nil {
			testenv.Equal(t, testenv.Must(ReadRecord(AppendRecord(nil, &record))), record)
		}
		if change, err := ReadChange(encoded); err == nil {
			testenv.Equal(t, testenv.Must(ReadChange(AppendChange(nil, &change))), change)
		}
	})
}
