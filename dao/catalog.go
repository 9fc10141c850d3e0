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

const defaultRetention = 7 * 24 * time.Hour

var (
	postgresOption = []string{"database_dialect", "POSTGRESQL"}
	retentionUnits = map[byte]time.Duration{'D': 24 * time.Hour, 'H': time.Hour, 'M': time.Minute, 'S': time.Second}
)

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

	watchesAll, perPlacement bool
}

// Alter returns the statement that sets one of the stream's options to a string, or to its default for "".
func (s StreamInfo) Alter(option, value string) string {
	literal := "NULL"
	if value != "" {
		literal = "'" + value + "'"
	}
	if s.Dialect == PostgreSQL {
		return fmt.Sprintf(`ALTER CHANGE STREAM %s SET (%s = %s)`, spellPostgres(s.Name), option, literal)
	}
	return fmt.Sprintf("ALTER CHANGE STREAM %s SET OPTIONS (%s = %s)", s.Name, option, literal)
}

// Grants returns the statements that let a database role read the stream.
func (s StreamInfo) Grants(role string) string {
	if s.Dialect == PostgreSQL {
		return fmt.Sprintf("GRANT SELECT ON CHANGE STREAM %s TO %s; GRANT EXECUTE ON FUNCTION spanner.%s TO %[2]s",
			spellPostgres(s.Name), role, spellPostgres(s.function("")))
	}
	return fmt.Sprintf("GRANT SELECT ON CHANGE STREAM %s TO ROLE %s; GRANT EXECUTE ON TABLE FUNCTION %s TO ROLE %[2]s",
		s.Name, role, s.function(""))
}

// spellPostgres quotes a name only if it must.
func spellPostgres(name string) string {
	if identifier.MatchString(name) && name == strings.ToLower(name) {
		return name
	}
	return quotePostgres(name)
}

func quotePostgres(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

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

// view returns the given columns of a view in information_schema.
func (d *ChangeStreamDao) view(ctx context.Context, name, columns string) ([][]string, error) {
	rows, _, err := d.selectText(ctx, "SELECT "+columns+" FROM information_schema."+name)
	if err == nil && len(rows) > 0 && len(rows[0]) != strings.Count(columns, ",")+1 {
		err = fmt.Errorf("information_schema.%s answered with %d columns", name, len(rows[0]))
	}
	return rows, err
}

func (d *ChangeStreamDao) describeStream(ctx context.Context) (StreamInfo, error) {
	info := StreamInfo{Dialect: GoogleSQL, Retention: defaultRetention, CaptureType: changestreams.OldAndNewValues}
	options, err := d.view(ctx, "database_options", "option_name, option_value")
	if err != nil {
		return info, err
	}
	all := "`all`"
	if slices.ContainsFunc(options, func(o []string) bool { return slices.Equal(o, postgresOption) }) {
		info.Dialect, all = PostgreSQL, `"all"`
	}
	streams, err := d.view(ctx, "change_streams", "change_stream_name, "+all)
	if err != nil {
		return info, err
	}
	stream, err := findStream(streams, d.config)
	if err != nil {
		return info, err
	}
	info.Name, info.watchesAll = strings.Clone(stream[0]), isTrue(stream[1])
	info.Source = changestreams.NewSource(d.config.Database, info.Name)
	options, err = d.view(ctx, "change_stream_options", "change_stream_name, option_name, option_value")
	for _, option := range options {
		if err == nil && option[0] == info.Name {
			err = info.setOption(strings.ToLower(option[1]), strings.ToUpper(strings.Trim(option[2], `'"`)))
		}
	}
	if err != nil {
		return info, err
	}
	info.Placements, err = d.placements(ctx, info)
	return info, err
}

func findStream(streams [][]string, config Config) ([]string, error) {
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
		return nil, fmt.Errorf("role %q sees no change stream %q (it sees: %s): "+
			"check the name, and GRANT SELECT ON CHANGE STREAM and EXECUTE on its read function",
			config.DatabaseRole, config.Stream, cmp.Or(strings.Join(names, ", "), "none"))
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

// CheckPlacements fails if the stream has gained a read function since Open, whose changes would go unread.
func (d *ChangeStreamDao) CheckPlacements(ctx context.Context, known []string) error {
	placements, err := d.placements(ctx, d.stream)
	for _, placement := range placements {
		if !slices.Contains(known, placement) {
			return fmt.Errorf("the stream has gained the placement %s: "+
				"start the job again, rewound to when that was made", placement)
		}
	}
	return err
}

func (d *ChangeStreamDao) placements(ctx context.Context, info StreamInfo) ([]string, error) {
	if !info.perPlacement {
		return []string{""}, nil
	}
	routines, err := d.view(ctx, "routines", "routine_name")
	if err != nil {
		return nil, err
	}
	streams, err := d.view(ctx, "change_streams", "change_stream_name")
	if err != nil {
		return nil, err
	}
	var placements []string
	for _, routine := range routines {
		placement, ours := cutName(routine[0], info.function(""))
		// READ_Orders_Archive_EU belongs to a stream Orders_Archive, if there is one.
		theirs := slices.ContainsFunc(streams, func(other []string) bool {
			suffix, longer := cutName(other[0], info.Name)
			_, within := cutName(placement, suffix)
			return longer && suffix != "" && within
		})
		if ours && !theirs {
			placements = append(placements, strings.Clone(placement))
		}
	}
	if len(placements) == 0 {
		return nil, fmt.Errorf("change stream %s has a read function for each placement, "+
			"but none is visible: grant EXECUTE on them", info.Name)
	}
	slices.Sort(placements)
	return slices.Compact(placements), nil
}

// cutName returns what follows prefix and an underscore in name, or "" if name is the prefix itself.
func cutName(name, prefix string) (string, bool) {
	if len(name) < len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) {
		return "", false
	}
	rest, underscored := strings.CutPrefix(name[len(prefix):], "_")
	return rest, underscored || rest == ""
}

func isTrue(text string) bool {
	return strings.EqualFold(text, "true") || strings.EqualFold(text, "yes")
}
