package dao

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// TableDetails is what a table has besides its columns and key.
type TableDetails struct {
	// Indexes are its secondary indexes, in order of name. Search and vector
	// indexes are left out, and so are those that Spanner made for foreign keys.
	Indexes []Index
	// DeletionColumn is "" unless the table has a row deletion policy,
	// which deletes a row DeletionAfter the time in that column.
	DeletionColumn string
	DeletionAfter  time.Duration
}

// Index is a secondary index.
type Index struct {
	Name string
	// Columns are its key, without the columns that it only stores. Descending has an entry for each.
	Columns    []string
	Descending []bool
	Unique     bool
	// NullFiltered says that it leaves out rows with a NULL in its key, which therefore need not be unique.
	NullFiltered bool
}

// Details returns the details of every table, watched or not, by name. It
// fails like [ChangeStreamDao.Catalog] under a role that may not see them all.
func (d *ChangeStreamDao) Details(ctx context.Context) (map[string]TableDetails, error) {
	r := d.readSchema(ctx)
	r.requireWholeCatalog()
	indexes, details := r.secondaryIndexes(), map[string]TableDetails{}
	for _, row := range r.baseTables("row_deletion_policy_expression") {
		column, after, err := parseDeletionPolicy(row[1])
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", row[0], err)
		}
		details[row[0]] = TableDetails{Indexes: indexes[row[0]], DeletionColumn: column, DeletionAfter: after}
	}
	if r.err != nil {
		return nil, r.err
	}
	return details, nil
}

// ordinaryIndexTypes are the index_type of a secondary index. The last two are PostgreSQL's.
var ordinaryIndexTypes = []string{"INDEX", "LOCAL", "GLOBAL"}

func (r *schemaReader) secondaryIndexes() map[string][]Index {
	rows := r.tableRows("indexes", "index_name, index_type, is_unique, is_null_filtered, spanner_is_managed")
	slices.SortFunc(rows, func(a, b []string) int { return cmp.Compare(a[1], b[1]) })
	keys, byTable := r.indexKeys(""), map[string][]Index{}
	for _, row := range rows {
		key := keys[tableItem{row[0], row[1]}]
		// The emulator gives a search index the ordinary type.
		searches := slices.ContainsFunc(key, func(part keyPart) bool {
			return strings.HasSuffix(strings.ToUpper(part.declaredType), "TOKENLIST")
		})
		if !slices.Contains(ordinaryIndexTypes, row[2]) || isTrue(row[5]) || searches {
			continue
		}
		index := Index{Name: row[1], Unique: isTrue(row[3]), NullFiltered: isTrue(row[4])}
		for _, part := range key {
			index.Columns = append(index.Columns, part.column)
			index.Descending = append(index.Descending, part.descending)
		}
		byTable[row[0]] = append(byTable[row[0]], index)
	}
	return byTable
}

var (
	googleSQLPolicy = regexp.MustCompile("(?i)^OLDER_THAN\\(\\s*`?(\\w+)`?\\s*,\\s*INTERVAL\\s+(.+)\\)$")
	postgresPolicy  = regexp.MustCompile(`(?i)^INTERVAL\s+'(.+)'\s+ON\s+"?(\w+)"?$`)

	intervalUnits = map[string]time.Duration{"week": 7 * day, "day": day, "hour": time.Hour}
)

// parseDeletionPolicy reads OLDER_THAN(column, INTERVAL 3 DAY), or INTERVAL '4 WEEKS 2 DAYS' ON column.
func parseDeletionPolicy(policy string) (column string, after time.Duration, err error) {
	if policy == "" {
		return "", 0, nil
	}
	var interval string
	if match := googleSQLPolicy.FindStringSubmatch(policy); match != nil {
		column, interval = match[1], match[2]
	} else if match := postgresPolicy.FindStringSubmatch(policy); match != nil {
		column, interval = match[2], match[1]
	}
	after, ok := parseInterval(interval)
	if !ok {
		return "", 0, fmt.Errorf("its row deletion policy has an unknown form: %s", policy)
	}
	return column, after, nil
}

// parseInterval adds up pairs of a count and a unit. It gives the longest Duration for anything longer.
func parseInterval(text string) (total time.Duration, ok bool) {
	words := strings.Fields(strings.ToLower(text))
	if len(words) == 0 || len(words)%2 != 0 {
		return 0, false
	}
	for pair := range slices.Chunk(words, 2) {
		count, err := strconv.ParseUint(pair[0], 10, 63)
		unit := intervalUnits[strings.TrimSuffix(pair[1], "s")]
		if err != nil || unit == 0 {
			return 0, false
		}
		if time.Duration(count) > (math.MaxInt64-total)/unit {
			return math.MaxInt64, true
		}
		total += time.Duration(count) * unit
	}
	return total, true
}
