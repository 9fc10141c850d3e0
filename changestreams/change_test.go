package changestreams_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 1000, time.UTC)

func parcel() cs.Builder {
	return cs.Build(cs.Update, "Parcels").At(noon).
		Key(cs.Col("Zone", cs.String("north")), cs.Col("Id", cs.Int64(7))).
		New(cs.Col("Kg", cs.Float64(2.25)), cs.Col("Note", cs.String("new"))).
		Old(cs.Col("Kg", cs.Float64(1)))
}

// Documents are stored under this identity, so a change to it would duplicate them all.
func TestIDIsAStoredFormat(t *testing.T) {
	record := parcel().Transaction("tx", 2, 3).Record()
	record.Source = "db/s"
	const hashed = "\x04db/s" + "\x07Parcels" + "\x02tx" + "\x0800000002" + "\x00" + "\x017\x02" + "\x05north\x02"
	sum := sha256.Sum256([]byte(hashed))
	want := append(binary.BigEndian.AppendUint64(nil, uint64(noon.UnixNano())), sum[:16]...)
	got := record.Change(0).ID.Bytes()
	testenv.Equal(t, got[:], want)
}

func TestIDTellsChangesApartButNotDeliveries(t *testing.T) {
	id := func(edit func(*cs.DataChangeRecord)) cs.ChangeID {
		record := parcel().Record()
		edit(&record)
		return record.Change(len(record.Mods) - 1).ID
	}
	seen := map[cs.ChangeID]string{}
	for name, edit := range map[string]func(*cs.DataChangeRecord){
		"nothing":     func(*cs.DataChangeRecord) {},
		"source":      func(r *cs.DataChangeRecord) { r.Source += "2" },
		"table":       func(r *cs.DataChangeRecord) { r.TableName += "2" },
		"boundary":    func(r *cs.DataChangeRecord) { r.TableName, r.ServerTransactionID = "Parcelst", "ransaction" },
		"time":        func(r *cs.DataChangeRecord) { r.CommitTimestamp = noon.Add(time.Microsecond) },
		"transaction": func(r *cs.DataChangeRecord) { r.ServerTransactionID += "2" },
		"sequence":    func(r *cs.DataChangeRecord) { r.RecordSequence = "00000001" },
		"mod index":   func(r *cs.DataChangeRecord) { r.Mods = append(r.Mods, r.Mods[0]) },
		"empty key":   func(r *cs.DataChangeRecord) { r.Mods[0].Keys[0].Value = cs.String("") },
		"null key":    func(r *cs.DataChangeRecord) { r.Mods[0].Keys[0].Value = cs.Null(cs.TypeString) },
	} {
		if other, taken := seen[id(edit)]; taken {
			t.Errorf("changing %s and changing %s give one ID", name, other)
		}
		seen[id(edit)] = name
	}
	testenv.Equal(t, seen[id(func(r *cs.DataChangeRecord) {
		r.PartitionToken = "another"
		r.Mods[0].Keys = cs.Row{cs.Col("Id", bare(cs.TypeInt64, "7")), cs.Col("Zone", cs.String("north"))}
	})], "nothing")
	early, late := parcel().Change().ID.Bytes(), parcel().At(noon.Add(time.Microsecond)).Change().ID.Bytes()
	testenv.Equal(t, bytes.Compare(early[:], late[:]), -1)
}

func TestEditsCopyAndKeepTheIdentity(t *testing.T) {
	original := parcel().Change()
	for want, edited := range map[string]cs.Change{
		`{"Zone":"north","Id":"8"}{"Kg":2.25,"Note":"new"}{"Kg":1}`:            original.Set("id", cs.Int64(8)),
		`{"Zone":"north","Id":"7"}{"Kg":3,"Note":"new"}{}`:                     original.Set("KG", cs.Float64(3)),
		`{"Zone":"north","Id":"7"}{"Kg":2.25,"Note":"new","Big":true}{"Kg":1}`: original.Set("Big", cs.Bool(true)),
		`{"Zone":"north","Id":"7"}{"Note":2.25}{"Note":1}`:                     original.Rename("Kg", "Note"),
		`{"Zone":"north","Id":"7"}{"kg":2.25,"Note":"new"}{"kg":1}`:            original.Rename("Kg", "kg"),
		`{"Zone":"north","Id":"7"}{"Kg":2.25,"Note":"new"}{"Kg":1}`:            original.Rename("Absent", "Note"),
		`{"Id":"7"}{"Note":"new"}{}`:                                           original.Drop("zone", "Kg", "Absent"),
	} {
		testenv.Equal(t, edited.Keys.String()+edited.New.String()+edited.Old.String(), want)
		testenv.Equal(t, edited.ID, original.ID)
		testenv.Equal(t, edited.RowKey.String(), `{"Id":"7","Zone":"north"}`)
	}
	testenv.Equal(t, original, parcel().Change())
}

func TestGetPrefersKeysAndExactNames(t *testing.T) {
	change := parcel().New(cs.Col("kg", cs.Int64(1)), cs.Col("KG", cs.Int64(2))).Change()
	testenv.Equal(t, []cs.Value{change.Get("ID"), change.Get("KG"), change.Get("Kg"), change.Get("Note")},
		[]cs.Value{cs.Int64(7), cs.Int64(2), cs.Int64(1), {}})
}

func TestCompareFollowsSpannersOrder(t *testing.T) {
	sequenced := func(sequence string) cs.Change {
		change := parcel().Transaction("c", 0, 1).Change()
		change.RecordSequence = sequence
		return change
	}
	twoRows := parcel().Transaction("b", 10, 11).Key(cs.Col("Id", cs.Int64(8))).Record()
	ordered := []cs.Change{
		parcel().At(noon.Add(-time.Microsecond)).Transaction("z", 0, 1).Change(),
		parcel().Transaction("a", 5, 6).Change(),
		parcel().Transaction("b", 9, 11).Change(),
		twoRows.Change(0), twoRows.Change(1),
		sequenced("0000000002"), sequenced("00000003"), sequenced("7fffffffffffffff-00000009"),
		sequenced("8000000000000000-00000001"),
		cs.SnapshotChange("db/s", "Parcels", noon, nil, nil),
		parcel().At(noon.Add(time.Microsecond)).Transaction("a", 0, 1).Change(),
	}
	for i, a := range ordered {
		for j, b := range ordered {
			testenv.Equal(t, a.Compare(b), min(max(i-j, -1), 1))
		}
	}
}

func TestOnlyTheSystemMakesTTLDeletes(t *testing.T) {
	ttl := cs.Change{ModType: cs.Delete, SystemTransaction: true, TransactionTag: "RowDeletionPolicy"}
	byUser, backfill, update := ttl, ttl, ttl
	byUser.SystemTransaction, backfill.TransactionTag, update.ModType = false, "", cs.Update
	testenv.Equal(t, ttl.IsTTLDelete(), true)
	testenv.Equal(t, slices.ContainsFunc([]cs.Change{byUser, backfill, update}, cs.Change.IsTTLDelete), false)
}

func TestABuilderIsATemplate(t *testing.T) {
	template := cs.Build(cs.Insert, "t").Key(cs.Col("id", cs.Int64(1)))
	first := template.New(cs.Col("a", cs.Bool(true))).Record()
	second := template.New(cs.Col("b", cs.Bool(false))).Record()
	testenv.Equal(t, first.Mods[0].NewValues.String()+first.ColumnTypes[1].Name, `{"a":true}a`)
	testenv.Equal(t, second.Mods[0].NewValues.String()+second.ColumnTypes[1].Name, `{"b":false}b`)
	testenv.Equal(t, template.Change().New, nil)
	defer func() { testenv.Equal(t, recover() != nil, true) }()
	cs.Build(cs.Insert, "t").New()
}

func TestRecordJSONHasSpannersFieldNames(t *testing.T) {
	record := cs.Build(cs.Delete, `a"b`).At(noon).Capture(cs.NewRow).Transaction("tx", 1, 3).
		Key(cs.Col("Id", cs.Int64(7))).Old(cs.Col("Kg", cs.Float64(2.25))).Record()
	record.ColumnTypes[0].Descriptor = ""
	var want bytes.Buffer
	if err := json.Compact(&want, []byte(`{
		"commit_timestamp": "2027-03-01T12:00:00.000001Z", "record_sequence": "00000001", "server_transaction_id": "tx",
		"is_last_record_in_transaction_in_partition": false, "table_name": "a\"b",
		"column_types": [
			{"name": "Id", "type": {"code": "INT64"}, "is_primary_key": true, "ordinal_position": 1},
			{"name": "Kg", "type": {"code": "FLOAT64"}, "is_primary_key": false, "ordinal_position": 2}],
		"mods": [{"keys": {"Id": "7"}, "new_values": {}, "old_values": {"Kg": 2.25}}],
		"mod_type": "DELETE", "value_capture_type": "NEW_ROW", "number_of_records_in_transaction": 3,
		"number_of_partitions_in_transaction": 1, "transaction_tag": "",
		"is_system_transaction": false}`)); err != nil {
		t.Fatal(err)
	}
	testenv.Equal(t, string(record.AppendJSON(nil)), want.String())
}

func TestSourceShort(t *testing.T) {
	for source, want := range map[cs.Source]string{
		cs.NewSource("projects/p/instances/i/databases/d", "S"): "d/S", "d/S": "d/S", "S": "S", "": "",
	} {
		testenv.Equal(t, source.Short(), want)
	}
}
