// Package metadata gives the simulator the one writable table in which Beam's Java
// connector keeps its partitions. It tells the connector's queries by their tags.
package metadata

import (
	"maps"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	tokenColumn     = "PartitionToken"
	stateColumn     = "State"
	watermarkColumn = "Watermark"
	createdColumn   = "CreatedAt"
	startColumn     = "StartTimestamp"
)

var allColumns = []*spannerpb.StructType_Field{
	column(tokenColumn, spannerpb.TypeCode_STRING),
	{Name: "ParentTokens", Type: &spannerpb.Type{
		Code: spannerpb.TypeCode_ARRAY, ArrayElementType: &spannerpb.Type{Code: spannerpb.TypeCode_STRING},
	}},
	timeColumn(startColumn), timeColumn("EndTimestamp"),
	column("HeartbeatMillis", spannerpb.TypeCode_INT64), column(stateColumn, spannerpb.TypeCode_STRING),
	timeColumn(watermarkColumn), timeColumn(createdColumn),
	timeColumn("ScheduledAt"), timeColumn("RunningAt"), timeColumn("FinishedAt"),
}

func column(name string, code spannerpb.TypeCode) *spannerpb.StructType_Field {
	return &spannerpb.StructType_Field{Name: name, Type: &spannerpb.Type{Code: code}}
}

func timeColumn(name string) *spannerpb.StructType_Field {
	return column(name, spannerpb.TypeCode_TIMESTAMP)
}

// row is a stored row, or a query's parameters. A stored one is replaced, never changed.
type row map[string]*structpb.Value

func (r row) text(name string) string { return r[name].GetStringValue() }

func (r row) time(name string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, r.text(name))
	return t
}

// Table is the metadata table of one pipeline at a time. The zero Table is ready to use.
type Table struct {
	mu sync.Mutex
	// rows are in order of creation.
	rows       []row
	lastCommit time.Time
}

func (t *Table) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows = nil
}

func (t *Table) where(keep func(row) bool) []row {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.rows), func(r row) bool { return !keep(r) })
}

// commit applies all mutations or none. Its timestamps rise, so that a poll for newer rows misses none.
func (t *Table) commit(mutations []*spannerpb.Mutation) (time.Time, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastCommit = time.UnixMicro(max(time.Now().UnixMicro(), t.lastCommit.UnixMicro()+1))
	rows := slices.Clone(t.rows)
	for _, mutation := range mutations {
		for _, inserted := range t.written(mutation.GetInsert()) {
			// Both parents of a merge insert its child. Spanner's locks would make the later one find it there.
			if indexOf(rows, inserted) < 0 {
				rows = append(rows, inserted)
			}
		}
		for _, update := range t.written(mutation.GetUpdate()) {
			i := indexOf(rows, update)
			if i < 0 {
				return t.lastCommit, status.Error(codes.NotFound, "no such row")
			}
			rows[i] = maps.Clone(rows[i])
			maps.Copy(rows[i], update)
		}
	}
	t.rows = rows
	return t.lastCommit, nil
}

func indexOf(rows []row, like row) int {
	return slices.IndexFunc(rows, func(r row) bool { return r.text(tokenColumn) == like.text(tokenColumn) })
}

func (t *Table) written(write *spannerpb.Mutation_Write) (rows []row) {
	for _, values := range write.GetValues() {
		r := row{}
		for i, value := range values.GetValues() {
			if value.GetStringValue() == "spanner.commit_timestamp()" {
				value = structpb.NewStringValue(t.lastCommit.UTC().Format(time.RFC3339Nano))
			}
			r[write.GetColumns()[i]] = value
		}
		rows = append(rows, r)
	}
	return rows
}
