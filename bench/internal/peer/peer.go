// Package peer reads with spanner-change-streams-tail, and makes documents of what that hands over.
package peer

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"cloud.google.com/go/spanner"
	"github.com/cloudspannerecosystem/spanner-change-streams-tail/changestreams"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// Record is a data change record.
type Record = changestreams.DataChangeRecord

// EachRecord calls visit from a goroutine for each partition.
func EachRecord(ctx context.Context, task protocol.Task, visit func(partition string, record *Record)) error {
	path := strings.Split(task.Database, "/")
	reader, err := changestreams.NewReaderWithConfig(ctx, path[1], path[3], path[5], task.Stream,
		changestreams.Config{StartTimestamp: task.Start, EndTimestamp: task.End})
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.Read(ctx, func(result *changestreams.ReadResult) error {
		for _, changeRecord := range result.ChangeRecords {
			for _, record := range changeRecord.DataChangeRecords {
				visit(result.PartitionToken, record)
			}
		}
		return nil
	})
}

// Columns is a row as the peer hands it over, from encoding/json.
type Columns = map[string]any

// ColumnsOf returns nil for NULL.
func ColumnsOf(row spanner.NullJSON) Columns {
	decoded, _ := row.Value.(Columns)
	return decoded
}

// RowOf returns the key of a record's mod, and its key and new values together.
func RowOf(r *Record, mod int) (id string, row Columns) {
	row = ColumnsOf(r.Mods[mod].Keys)
	maps.Copy(row, ColumnsOf(r.Mods[mod].NewValues))
	id, _ = row[workload.Key].(string)
	return id, row
}

// LogDocument has the fields of spanbeam's, with the values left as Spanner spelled them.
type LogDocument struct {
	ID                   string    `bson:"_id"`
	Source               string    `bson:"source"`
	Table                string    `bson:"table"`
	ModType              string    `bson:"modType"`
	CommitTime           time.Time `bson:"commitTime"`
	CommitNanos          int64     `bson:"commitNanos"`
	TransactionID        string    `bson:"transactionId"`
	RecordSequence       string    `bson:"recordSequence"`
	ModIndex             int64     `bson:"modIndex"`
	CaptureType          string    `bson:"captureType"`
	RecordsInTransaction int64     `bson:"recordsInTransaction"`
	Keys                 Columns   `bson:"keys"`
	New                  Columns   `bson:"new"`
	Old                  Columns   `bson:"old"`
	TransactionTag       string    `bson:"transactionTag"`
	SystemTransaction    bool      `bson:"systemTransaction"`
	ExpireAt             time.Time `bson:"expireAt"`
}

// LogDocumentOf returns the document of a record's mod.
func LogDocumentOf(stream string, r *Record, i int) LogDocument {
	commit, mod := r.CommitTimestamp, r.Mods[i]
	return LogDocument{
		// No two of a workload's transactions share a time.
		ID:     fmt.Sprintf("%x-%s-%d", commit.UnixNano(), r.RecordSequence, i),
		Source: stream, Table: r.TableName, ModType: r.ModType,
		CommitTime: commit, CommitNanos: commit.UnixNano(),
		TransactionID: r.ServerTransactionID, RecordSequence: r.RecordSequence, ModIndex: int64(i),
		CaptureType: r.ValueCaptureType, RecordsInTransaction: r.NumberOfRecordsInTransaction,
		Keys: ColumnsOf(mod.Keys), New: ColumnsOf(mod.NewValues), Old: ColumnsOf(mod.OldValues),
		TransactionTag: r.TransactionTag, SystemTransaction: r.IsSystemTransaction,
		ExpireAt: commit.Add(protocol.Lifetime),
	}
}
