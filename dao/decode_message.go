package dao

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// decodeMessage reads a spannerpb.ChangeStreamRecord. Only data records are
// frequent enough to be worth reading by hand.
func (d *decoder) decodeMessage(message []byte) {
	if rest := message; len(rest) > 0 {
		if first := d.next(&rest); first.key == 1 {
			d.messageData(first.bytes)
			return
		}
	}
	var record spannerpb.ChangeStreamRecord
	d.fail(proto.Unmarshal(message, &record))
	switch r := record.Record.(type) {
	case *spannerpb.ChangeStreamRecord_DataChangeRecord_:
		data, err := proto.Marshal(r.DataChangeRecord)
		d.fail(err)
		d.messageData(data)
	case *spannerpb.ChangeStreamRecord_HeartbeatRecord_:
		d.add(&changestreams.HeartbeatRecord{Timestamp: timeOf(r.HeartbeatRecord.GetTimestamp())}, false)
	case *spannerpb.ChangeStreamRecord_PartitionStartRecord_:
		start := r.PartitionStartRecord
		if slices.Contains(start.GetPartitionTokens(), "") {
			d.fail(errNoToken)
		}
		d.add(&changestreams.PartitionStartRecord{
			StartTimestamp: timeOf(start.GetStartTimestamp()), RecordSequence: start.GetRecordSequence(),
			PartitionTokens: start.GetPartitionTokens(),
		}, true)
	case *spannerpb.ChangeStreamRecord_PartitionEndRecord_:
		end := r.PartitionEndRecord
		d.add(&changestreams.PartitionEndRecord{
			EndTimestamp: timeOf(end.GetEndTimestamp()), RecordSequence: end.GetRecordSequence(),
			PartitionToken: end.GetPartitionToken(),
		}, true)
	case *spannerpb.ChangeStreamRecord_PartitionEventRecord_:
		d.add(eventOf(r.PartitionEventRecord), true)
	}
}

func eventOf(event *spannerpb.ChangeStreamRecord_PartitionEventRecord) *changestreams.PartitionEventRecord {
	record := &changestreams.PartitionEventRecord{
		CommitTimestamp: timeOf(event.GetCommitTimestamp()), RecordSequence: event.GetRecordSequence(),
		PartitionToken: event.GetPartitionToken(),
	}
	for _, in := range event.GetMoveInEvents() {
		record.MovedInFrom = append(record.MovedInFrom, in.GetSourcePartitionToken())
	}
	for _, out := range event.GetMoveOutEvents() {
		record.MovedOutTo = append(record.MovedOutTo, out.GetDestinationPartitionToken())
	}
	return record
}

func timeOf(timestamp *timestamppb.Timestamp) time.Time {
	if timestamp == nil {
		return time.Time{}
	}
	return timestamp.AsTime()
}

// The repeated fields of a DataChangeRecord message.
const (
	columnField = 6
	modField    = 7
)

var (
	modTypeNames     = spannerpb.ChangeStreamRecord_DataChangeRecord_ModType_name
	captureTypeNames = spannerpb.ChangeStreamRecord_DataChangeRecord_ValueCaptureType_name
)

type span struct{ from, to int }

func (s *span) extend(from, to int) {
	if s.to == 0 {
		s.from = from
	}
	s.to = to
}

func (d *decoder) messageData(message []byte) {
	record := d.newDataRecord()
	// Each span runs from a repeated field's first entry to its last.
	var columns, mods span
	for rest := message; len(rest) > 0; {
		before := len(message) - len(rest)
		switch taken := d.next(&rest); taken.key {
		case 1:
			record.CommitTimestamp = d.messageTimestamp(taken.bytes)
		case 2:
			record.RecordSequence = view(taken.bytes)
		case 3:
			record.ServerTransactionID = view(taken.bytes)
		case varint | 4:
			record.IsLastRecordInTransactionInPartition = taken.number() != 0
		case 5:
			record.TableName = view(taken.bytes)
		case columnField:
			columns.extend(before, len(message)-len(rest))
		case modField:
			mods.extend(before, len(message)-len(rest))
		case varint | 8:
			record.ModType = enumName[changestreams.ModType](modTypeNames, taken.number())
		case varint | 9:
			record.ValueCaptureType = enumName[changestreams.CaptureType](captureTypeNames, taken.number())
		case varint | 10:
			record.NumberOfRecordsInTransaction = int64(int32(taken.number()))
		case varint | 11:
			record.NumberOfPartitionsInTransaction = int64(int32(taken.number()))
		case 12:
			record.TransactionTag = view(taken.bytes)
		case varint | 13:
			record.IsSystemTransaction = taken.number() != 0
		}
	}
	encoded := message[columns.from:columns.to]
	set := d.columnSet(encoded, func() []changestreams.ColumnType { return d.messageColumns(encoded) })
	record.ColumnTypes = set.types
	for rest := message[mods.from:mods.to]; len(rest) > 0; {
		if taken := d.next(&rest); taken.key == modField {
			d.messageMod(d.newMod(record), taken.bytes, set.types)
		}
	}
	d.finishDataRecord(record)
}

func (d *decoder) messageTimestamp(message []byte) time.Time {
	var seconds, nanos int64
	for len(message) > 0 {
		switch taken := d.next(&message); taken.key {
		case varint | 1:
			seconds = int64(taken.number())
		case varint | 2:
			nanos = int64(int32(taken.number()))
		}
	}
	return time.Unix(seconds, nanos).UTC()
}

func (d *decoder) messageColumns(fields []byte) (types []changestreams.ColumnType) {
	for len(fields) > 0 {
		entry := d.next(&fields)
		if entry.key != columnField {
			continue
		}
		var column changestreams.ColumnType
		for len(entry.bytes) > 0 {
			switch taken := d.next(&entry.bytes); taken.key {
			case 1:
				column.Name = view(taken.bytes)
			case 2:
				described := d.cache.describe(&d.firstError, taken.bytes, parseProtoType)
				column.Type, column.Descriptor = described.code, described.descriptor
			case varint | 3:
				column.IsPrimaryKey = taken.number() != 0
			case varint | 4:
				column.OrdinalPosition = int64(taken.number())
			}
		}
		types = append(types, column)
	}
	return types
}

func parseProtoType(encoded []byte) (describedType, error) {
	var t spannerpb.Type
	if err := proto.Unmarshal(encoded, &t); err != nil {
		return describedType{}, err
	}
	return describeProtoType(&t)
}

func (d *decoder) messageMod(mod *changestreams.Mod, message []byte, types []changestreams.ColumnType) {
	// By field number. The message has the old values before the new.
	rows := [...]*changestreams.Row{1: &mod.Keys, 2: &mod.OldValues, 3: &mod.NewValues}
	open := 1
	for len(message) > 0 {
		taken := d.next(&message)
		number := int(taken.key)
		if number == 0 || number >= len(rows) {
			continue
		}
		if number != open {
			extendRow(rows[open], d.rows.take())
			open = number
		}
		d.messageColumn(d.rows.add(), taken.bytes, types)
	}
	extendRow(rows[open], d.rows.take())
}

// extendRow copies only where a repeated field came in several runs, which no encoder is known to send.
func extendRow(row *changestreams.Row, more changestreams.Row) {
	if *row == nil {
		*row = more
	} else {
		*row = append(*row, more...)
	}
}

func (d *decoder) messageColumn(column *changestreams.Column, message []byte, types []changestreams.ColumnType) {
	var index uint64
	var value []byte
	for len(message) > 0 {
		switch taken := d.next(&message); taken.key {
		case varint | 1:
			index = taken.number()
		case 2:
			value = taken.bytes
		}
	}
	if index >= uint64(len(types)) {
		d.fail(errors.New("a value belongs to no column"))
		return
	}
	column.Name, column.Value.Type = types[index].Name, types[index].Type
	column.Value.Text, column.Value.Form = d.valueText(value, 0)
}

// enumName keeps a number that it has no name for. Zero is the same as no field at all.
func enumName[Name ~string](names map[int32]string, number uint64) Name {
	if int32(number) == 0 {
		return ""
	}
	if name, ok := names[int32(number)]; ok {
		return Name(name)
	}
	return Name(strconv.Itoa(int(int32(number))))
}
