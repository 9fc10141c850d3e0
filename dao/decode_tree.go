package dao

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

func (d *decoder) decodeTree(encoded []byte) {
	t := d.tree
	t.reset(encoded)
	for t.enterList(); t.nextItem(); {
		t.enterObject()
		for kind, ok := t.nextField(); ok; kind, ok = t.nextField() {
			var read func(*decoder, tree)
			switch kind {
			case "data_change_record":
				read = (*decoder).treeData
			case "heartbeat_record":
				read = (*decoder).treeHeartbeat
			case "child_partitions_record":
				read = (*decoder).treeChildren
			default:
				t.skip()
				continue
			}
			for t.enterList(); t.nextItem(); {
				t.enterObject()
				read(d, t)
			}
		}
	}
	t.finish()
}

func (d *decoder) treeData(t tree) {
	record := d.newDataRecord()
	set := noColumns
	for name, ok := t.nextField(); ok; name, ok = t.nextField() {
		switch name {
		case "commit_timestamp":
			record.CommitTimestamp = d.timestamp(t.text())
		case "record_sequence":
			record.RecordSequence = t.text()
		case "server_transaction_id":
			record.ServerTransactionID = t.text()
		case "is_last_record_in_transaction_in_partition":
			record.IsLastRecordInTransactionInPartition = t.text() == "true"
		case "table_name":
			record.TableName = t.text()
		case "column_types":
			encoded := t.skip()
			set = d.columnSet(encoded, func() []changestreams.ColumnType { return d.treeColumns(t.fork(encoded)) })
		case "mods":
			for t.enterList(); t.nextItem(); {
				d.treeMod(t, d.newMod(record))
			}
		case "mod_type":
			record.ModType = changestreams.ModType(t.text())
		case "value_capture_type":
			record.ValueCaptureType = changestreams.CaptureType(t.text())
		case "number_of_records_in_transaction":
			record.NumberOfRecordsInTransaction = d.integer(t.text())
		case "number_of_partitions_in_transaction":
			record.NumberOfPartitionsInTransaction = d.integer(t.text())
		case "transaction_tag":
			record.TransactionTag = t.text()
		case "is_system_transaction":
			record.IsSystemTransaction = t.text() == "true"
		default:
			t.skip()
		}
	}
	// Types are filled in last, since the mods may come before them.
	record.ColumnTypes = set.types
	for _, mod := range record.Mods {
		set.giveTypes(mod.Keys)
		set.giveTypes(mod.NewValues)
		set.giveTypes(mod.OldValues)
	}
	d.finishDataRecord(record)
}

func (d *decoder) treeColumns(t tree) (types []changestreams.ColumnType) {
	for t.enterList(); t.nextItem(); {
		var column changestreams.ColumnType
		t.enterObject()
		for name, ok := t.nextField(); ok; name, ok = t.nextField() {
			switch name {
			case "name":
				column.Name = t.text()
			case "type":
				if json := t.embedded(); json != nil {
					text := json.Skip()
					t.leaveEmbedded()
					described := d.cache.describe(&d.firstError, text, parseJSONType)
					column.Type, column.Descriptor = described.code, described.descriptor
				}
			case "is_primary_key":
				column.IsPrimaryKey = t.text() == "true"
			case "ordinal_position":
				column.OrdinalPosition = d.integer(t.text())
			default:
				t.skip()
			}
		}
		types = append(types, column)
	}
	t.finish()
	return types
}

func (d *decoder) treeMod(t tree, mod *changestreams.Mod) {
	t.enterObject()
	for name, ok := t.nextField(); ok; name, ok = t.nextField() {
		switch name {
		case "keys":
			mod.Keys = d.treeRow(t)
		case "new_values":
			mod.NewValues = d.treeRow(t)
		case "old_values":
			mod.OldValues = d.treeRow(t)
		default:
			t.skip()
		}
	}
}

func (d *decoder) treeRow(t tree) changestreams.Row {
	json := t.embedded()
	if json == nil {
		return nil
	}
	if json.Peek() == 'n' {
		json.Skip()
	} else {
		for json.Enter('{'); json.More('}'); {
			column := d.rows.add()
			column.Name = json.Name()
			text, form := json.Value()
			column.Value.Text, column.Value.Form = text, changestreams.Form(form)
		}
	}
	t.leaveEmbedded()
	return d.rows.take()
}

func (d *decoder) treeHeartbeat(t tree) {
	record := &changestreams.HeartbeatRecord{}
	for name, ok := t.nextField(); ok; name, ok = t.nextField() {
		if name == "timestamp" {
			record.Timestamp = d.timestamp(t.text())
		} else {
			t.skip()
		}
	}
	d.add(record, false)
}

func (d *decoder) treeChildren(t tree) {
	record := &changestreams.ChildPartitionsRecord{}
	for name, ok := t.nextField(); ok; name, ok = t.nextField() {
		switch name {
		case "start_timestamp":
			record.StartTimestamp = d.timestamp(t.text())
		case "record_sequence":
			record.RecordSequence = t.text()
		case "child_partitions":
			for t.enterList(); t.nextItem(); {
				record.ChildPartitions = append(record.ChildPartitions, d.treeChild(t))
			}
		default:
			t.skip()
		}
	}
	d.add(record, len(record.ChildPartitions) > 0)
}

// treeChild clones the tokens, which would otherwise keep their whole message in memory.
func (d *decoder) treeChild(t tree) (child changestreams.ChildPartition) {
	t.enterObject()
	for name, ok := t.nextField(); ok; name, ok = t.nextField() {
		switch name {
		case "token":
			child.Token = strings.Clone(t.text())
		case "parent_partition_tokens":
			for t.enterList(); t.nextItem(); {
				if parent := t.text(); parent != "" {
					child.ParentPartitionTokens = append(child.ParentPartitionTokens, strings.Clone(parent))
				}
			}
		default:
			t.skip()
		}
	}
	if child.Token == "" {
		d.fail(errNoToken)
	}
	return child
}

var errNoToken = errors.New("a partition has no token")

func (d *decoder) timestamp(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	parsed, err := time.Parse(time.RFC3339Nano, text)
	d.fail(err)
	return parsed.UTC()
}

func (d *decoder) integer(text string) int64 {
	if text == "" {
		return 0
	}
	parsed, err := strconv.ParseInt(text, 10, 64)
	d.fail(err)
	return parsed
}
