package dao

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Dialect is a database's SQL dialect.
type Dialect string

// The dialects.
const (
	GoogleSQL  Dialect = "GoogleSQL"
	PostgreSQL Dialect = "PostgreSQL"
)

const (
	day              = 24 * time.Hour
	defaultRetention = 7 * day
)

var retentionUnits = map[byte]time.Duration{'D': day, 'H': time.Hour, 'M': time.Minute, 'S': time.Second}

// StreamInfo describes a change stream.
type StreamInfo struct {
	Source changestreams.Source
	// Name is spelled as Spanner stores it.
	Name    string
	Dialect Dialect
	// Mutable says that its partition_mode is MUTABLE_KEY_RANGE.
	Mutable     bool
	Retention   time.Duration
	CaptureType changestreams.CaptureType
	// Placements has an entry for each read function: "" for the plain one, else the placement's name.
	Placements []string
	// Exclusions are the options in force that keep changes out of the stream, such as exclude_delete.
	Exclusions []string
	// AllowsTxnExclusion says that a transaction may keep itself out of the stream.
	AllowsTxnExclusion bool

	watchesAll, perPlacement bool
}

func (s StreamInfo) function(placement string) string {
	name := s.Name
	if placement != "" {
		name += "_" + placement
	}
	switch {
	case s.Dialect == GoogleSQL:
		return "READ_" + name
	case s.Mutable:
		return "read_proto_bytes_" + name
	default:
		return "read_json_" + name
	}
}

// discoverStream makes a DAO's first queries, when neither the dialect nor the stream's stored name is known.
func (d *ChangeStreamDao) discoverStream(ctx context.Context) (StreamInfo, error) {
	r := d.readSchema(ctx)
	r.dialect = GoogleSQL
	for _, option := range r.rows("database_options", "option_name, option_value") {
		if option[0] == "database_dialect" && option[1] == "POSTGRESQL" {
			r.dialect = PostgreSQL
		}
	}
	stream, err := findStream(r.streams(), d.config, r.dialect)
	if err != nil {
		return StreamInfo{}, cmp.Or(r.err, err)
	}
	info := r.describeStream(stream)
	return info, r.err
}

// streams returns the name of each change stream, and whether it watches everything.
func (r *schemaReader) streams() [][]string {
	return r.rows("change_streams", "change_stream_name, "+r.dialect.quote("all"))
}

// describeStream takes one of the rows of streams.
func (r *schemaReader) describeStream(stream []string) StreamInfo {
	name := strings.Clone(stream[0])
	info := StreamInfo{
		Source: changestreams.NewSource(r.dao.config.Database, name), Name: name, Dialect: r.dialect,
		Retention: defaultRetention, CaptureType: changestreams.OldAndNewValues, watchesAll: isTrue(stream[1]),
	}
	for _, option := range r.rows("change_stream_options", "change_stream_name, option_name, option_value") {
		if option[0] == name {
			r.fail(info.setOption(strings.ToLower(option[1]), strings.ToUpper(strings.Trim(option[2], `'"`))))
		}
	}
	slices.Sort(info.Exclusions)
	info.Placements = r.placements(info)
	return info
}

// findStream returns the row of the stream that config names, in any letter case.
func findStream(streams [][]string, config Config, dialect Dialect) ([]string, error) {
	var names []string
	var alike [][]string
	for _, stream := range streams {
		if stream[0] == config.Stream {
			return stream, nil
		}
		names = append(names, stream[0])
		if strings.EqualFold(stream[0], config.Stream) {
			alike = append(alike, stream)
		}
	}
	slices.Sort(names)
	switch {
	case len(alike) == 1:
		return alike[0], nil
	case len(alike) > 1:
		return nil, fmt.Errorf("change stream %q could be %q or %q: spell it exactly",
			config.Stream, alike[0][0], alike[1][0])
	case config.DatabaseRole != "":
		return nil, fmt.Errorf("role %q sees no change stream %q (it sees: %s): check the name, or run %s",
			config.DatabaseRole, config.Stream, cmp.Or(strings.Join(names, ", "), "none"),
			dialect.grantStream(config.Stream, config.DatabaseRole))
	case len(names) == 0:
		return nil, fmt.Errorf("there is no change stream %q, nor any other: "+
			"make one with CREATE CHANGE STREAM name FOR ALL", config.Stream)
	default:
		return nil, fmt.Errorf("there is no change stream %q; the database has %s",
			config.Stream, strings.Join(names, ", "))
	}
}

func (s *StreamInfo) setOption(name, value string) error {
	switch {
	case value == "":
	case name == "partition_mode":
		s.Mutable = value != "IMMUTABLE_KEY_RANGE"
	case name == "value_capture_type":
		s.CaptureType = changestreams.CaptureType(value)
	case name == "allow_txn_exclusion":
		s.AllowsTxnExclusion = isTrue(value)
	case name == "per_placement_tvf":
		s.perPlacement = isTrue(value)
	case strings.HasPrefix(name, "exclude_") && isTrue(value):
		s.Exclusions = append(s.Exclusions, name)
	case name == "retention_period":
		unit := retentionUnits[value[len(value)-1]]
		count, err := strconv.ParseFloat(value[:len(value)-1], 64)
		if err != nil || unit == 0 {
			return fmt.Errorf("the stream's retention_period %q is not a number of d, h, m or s", value)
		}
		s.Retention = time.Duration(count * float64(unit))
	}
	return nil
}
