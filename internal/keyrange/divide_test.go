package keyrange

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

const tableRows, wanted = 40_000, 16

type keyMaker func(r *rand.Rand, i int64) []cs.Value

func one(v cs.Value) []cs.Value { return []cs.Value{v} }

func randomUUID(r *rand.Rand) (id uuid.UUID) {
	binary.BigEndian.PutUint64(id[:], r.Uint64())
	binary.BigEndian.PutUint64(id[8:], r.Uint64())
	return id
}

func tenant(n int64) cs.Value {
	return cs.String(randomUUID(rand.New(rand.NewPCG(uint64(n), 7))).String())
}

var commonKeys = map[string]keyMaker{
	"counter": func(_ *rand.Rand, i int64) []cs.Value { return one(cs.Int64(i)) },
	"random":  func(r *rand.Rand, _ int64) []cs.Value { return one(cs.Int64(int64(r.Uint64()))) },
	"clusters": func(_ *rand.Rand, i int64) []cs.Value {
		return one(cs.Int64([]int64{math.MinInt64, 0, 1e15, 1e15, math.MaxInt64 - tableRows}[i%5] + i))
	},
	"thinning":  func(_ *rand.Rand, i int64) []cs.Value { return one(cs.Int64(i * i * i)) },
	"uuid":      func(r *rand.Rand, _ int64) []cs.Value { return one(cs.UUID(randomUUID(r))) },
	"uuid text": func(r *rand.Rand, _ int64) []cs.Value { return one(cs.String(randomUUID(r).String())) },
	"padded text": func(_ *rand.Rand, i int64) []cs.Value {
		return one(cs.String(fmt.Sprintf("https://example.com/customers/%08d/profile", i)))
	},
	"number text": func(_ *rand.Rand, i int64) []cs.Value { return one(cs.String(fmt.Sprint("user", i))) },
	"scripts": func(r *rand.Rand, i int64) []cs.Value {
		first := []rune{'a', 'я', '語', '😀'}[i%4]
		return one(cs.String(string([]rune{first + r.Int32N(20), first + r.Int32N(20)}) + fmt.Sprint(r.Uint32())))
	},
	"bytes":    func(r *rand.Rand, _ int64) []cs.Value { id := randomUUID(r); return one(cs.Bytes(id[:])) },
	"times":    func(_ *rand.Rand, i int64) []cs.Value { return one(cs.Timestamp(time.Unix(1e9+i*61, i))) },
	"decimals": func(_ *rand.Rand, i int64) []cs.Value { return one(cs.Numeric(fmt.Sprintf("%d.25", i-500))) },
	"floats":   func(r *rand.Rand, _ int64) []cs.Value { return one(cs.Float64(r.NormFloat64())) },
	"days": func(_ *rand.Rand, i int64) []cs.Value {
		return []cs.Value{cs.Date(civil.Date{Year: 2020, Month: 1, Day: 1}.AddDays(int(i / 100))), cs.Int64(i)}
	},
	"children":    func(_ *rand.Rand, i int64) []cs.Value { return []cs.Value{cs.Int64(i / 5), cs.Int64(i % 5)} },
	"one tenant":  func(_ *rand.Rand, i int64) []cs.Value { return []cs.Value{tenant(0), cs.Int64(i)} },
	"few tenants": func(_ *rand.Rand, i int64) []cs.Value { return []cs.Value{tenant(i % 3), cs.Int64(i)} },
	"many tenants": func(r *rand.Rand, i int64) []cs.Value {
		return []cs.Value{tenant(i % 200), cs.UUID(randomUUID(r))}
	},
	"flags and nulls": func(_ *rand.Rand, i int64) []cs.Value {
		flag := []cs.Value{cs.Bool(false), cs.Bool(true), cs.Null(cs.TypeBool)}[i%3]
		return []cs.Value{flag, []cs.Value{cs.Int64(1), cs.Null(cs.TypeInt64)}[i%2], cs.Int64(i)}
	},
}

var (
	alsoDescending = []string{"counter", "clusters", "uuid text", "number text", "few tenants", "flags and nulls"}
	// The letters of these do not lie evenly. A copy makes up for that by dividing a piece again.
	irregular = []string{"number text", "scripts"}
)

// simulated returns a server with one table, and a probe of it.
func simulated(t *testing.T, rows int64, descending bool, maker keyMaker) (*streamtest.Server, Probe) {
	random := rand.New(rand.NewPCG(1, 2))
	table := streamtest.Table{Name: "T"}
	for i, v := range maker(random, 0) {
		name := fmt.Sprint("k", i)
		table.Columns = append(table.Columns, streamtest.Column{Name: name, Type: v.Type})
		table.Key = append(table.Key, name)
	}
	if descending {
		table.Descending = table.Key
	}
	server := testenv.Must(streamtest.Start(streamtest.Config{Tables: []streamtest.Table{table}}))
	t.Cleanup(server.Close)
	for i := range rows {
		var row cs.Row
		for column, v := range maker(random, i) {
			row = append(row, cs.Col(table.Key[column], v))
		}
		server.SeedRows("T", row)
	}
	config := dao.Config{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}
	d := testenv.Must(dao.Open(t.Context(), config))
	t.Cleanup(func() { _ = d.Close() })
	schema := testenv.Must(d.Tables(t.Context()))[0]
	return server, func(ctx context.Context, after, until cs.Row, limit int) ([]cs.Row, error) {
		return d.FirstKeys(ctx, schema, dao.KeyRange{After: after, Until: until, Limit: limit})
	}
}

// sizesOf fails unless the pieces hold each of the keys once, in order.
func sizesOf(t *testing.T, pieces []Piece, keys []cs.Row) (largest int, estimate int64) {
	for i, piece := range pieces {
		size := len(keys)
		if i < len(pieces)-1 {
			size = 1 + slices.IndexFunc(keys, func(key cs.Row) bool {
				return slices.EqualFunc(key, piece.Until, func(a, b cs.Column) bool {
					return a.Value.Canonical() == b.Value.Canonical()
				})
			})
		}
		if size == 0 {
			t.Fatalf("piece %d ends at %v, which is not among the keys that are left", i, piece.Until)
		}
		largest, estimate, keys = max(largest, size), estimate+piece.Rows, keys[size:]
	}
	return largest, estimate
}

func TestCommonKeysDivideEvenlyWithNoScan(t *testing.T) {
	for name, maker := range commonKeys {
		for _, descending := range []bool{false, true} {
			if descending && !slices.Contains(alsoDescending, name) {
				continue
			}
			t.Run(fmt.Sprint(name, " descending ", descending), func(t *testing.T) {
				t.Parallel()
				server, probe := simulated(t, tableRows, descending, maker)
				pieces := testenv.Must(Divide(t.Context(), probe, nil, nil, wanted))
				largest, estimate := sizesOf(t, pieces, server.Rows("T"))
				usage := server.Usage()
				share, off := 1.0/6, 1.5
				if slices.Contains(irregular, name) {
					share, off = 1.0/3, 5
				}
				ratio := float64(estimate) / tableRows
				if len(pieces) > wanted || float64(largest) > share*tableRows || max(ratio, 1/ratio) > off ||
					usage.TableReads > maxProbes || usage.RowsRead > tableRows/5 {
					t.Errorf("%d pieces, the largest of %d rows, and an estimate of %d, from %d probes of %d keys",
						len(pieces), largest, estimate, usage.TableReads, usage.RowsRead)
				}
			})
		}
	}
}

func TestPiecesStayWithinTheirRange(t *testing.T) {
	for _, name := range []string{"counter", "number text", "few tenants", "flags and nulls"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, probe := simulated(t, tableRows/2, name == "counter", commonKeys[name])
			keys := server.Rows("T")
			pieces := testenv.Must(Divide(t.Context(), probe, keys[2999], keys[14999], wanted))
			largest, _ := sizesOf(t, pieces, keys[3000:15000])
			testenv.Equal(t, pieces[len(pieces)-1].Until, keys[14999])
			if largest > 6000 {
				t.Errorf("a piece has %d rows of 12,000", largest)
			}
		})
	}
}

func TestSmallTablesAreCountedByOneProbe(t *testing.T) {
	for _, rows := range []int64{0, 1, 999} {
		server, probe := simulated(t, rows, false, commonKeys["uuid text"])
		testenv.Equal(t, testenv.Must(Divide(t.Context(), probe, nil, nil, wanted)), []Piece{{Rows: max(rows, 1)}})
		testenv.Equal(t, server.Usage().TableReads, 1)
	}
}

func TestLongKeysBoundNoPiece(t *testing.T) {
	_, probe := simulated(t, 3*MinRows, false, func(_ *rand.Rand, i int64) []cs.Value {
		return one(cs.String(fmt.Sprintf("%05d%s", i, strings.Repeat("x", maxBoundBytes))))
	})
	testenv.Equal(t, len(testenv.Must(Divide(t.Context(), probe, nil, nil, wanted))), 1)
}
