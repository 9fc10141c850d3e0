package streamtest

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"

	"github.com/spanbeam/spanbeam/changestreams"
)

const defaultRetention = 7 * day

// Config describes the database. The zero Config is a GoogleSQL database with a stream of one partition.
type Config struct {
	// Addr is where to listen. The default is a free port of 127.0.0.1.
	Addr string
	// TLS, if set, replaces plain text. With its ClientAuth and ClientCAs, clients need a certificate too.
	TLS *tls.Config
	// Postgres chooses the PostgreSQL dialect.
	Postgres bool
	// Mutable chooses partition_mode MUTABLE_KEY_RANGE.
	Mutable bool
	// Stream is the stream's name as stored. The default is Changes, or changes in PostgreSQL.
	Stream string
	// CaptureType defaults to OLD_AND_NEW_VALUES.
	CaptureType changestreams.CaptureType
	// Retention defaults to 7 days. Older history is dropped from memory.
	Retention time.Duration
	// VersionRetention is how far back rows and the catalog can be read. The default is an hour, as in Spanner.
	VersionRetention time.Duration
	// Options keep changes out of the stream.
	Options StreamOptions
	// CreatedAt is when the stream was made. The default is an hour ago.
	CreatedAt time.Time
	// Partitions is how many there are at first, in each placement. The default is 1.
	Partitions int
	// Placements gives a mutable stream one read function for each name, in
	// place of its plain function. The name "" keeps the plain one too.
	Placements []string
	// Tables is the schema at the start. Other tables and columns are learnt from the records that mention them.
	Tables []Table

	Faults Faults
	// Seed drives every random choice of Faults.
	Seed uint64
	// MaxCallsPerConnection defaults to 100, as in Spanner. Further calls wait.
	MaxCallsPerConnection int
	// WireOnly saves memory in benchmarks: records are kept only as encoded, and [Server.Changes] is empty.
	WireOnly bool

	// Wrap puts your own service in front of the simulator's, to answer more calls.
	Wrap func(spannerpb.SpannerServer) spannerpb.SpannerServer
	// Register adds other services, such as the admin API, to the same port.
	Register func(grpc.ServiceRegistrar)
}

func (c Config) withDefaults() Config {
	c.Addr = cmp.Or(c.Addr, "127.0.0.1:0")
	c.Stream = cmp.Or(c.Stream, c.byDialect("Changes", "changes"))
	c.CaptureType = cmp.Or(c.CaptureType, changestreams.OldAndNewValues)
	c.Retention = cmp.Or(c.Retention, defaultRetention)
	c.VersionRetention = cmp.Or(c.VersionRetention, time.Hour)
	c.Partitions = cmp.Or(c.Partitions, 1)
	c.MaxCallsPerConnection = cmp.Or(c.MaxCallsPerConnection, 100)
	if c.CreatedAt.IsZero() {
		c.CreatedAt = time.Now().Add(c.Faults.ClockSkew - time.Hour).Truncate(time.Microsecond)
	}
	if len(c.Placements) == 0 {
		c.Placements = []string{""}
	}
	return c
}

func (c *Config) validate() error {
	if c.Retention < 0 || c.VersionRetention < 0 || c.Partitions < 0 || c.MaxCallsPerConnection < 0 {
		return errors.New("negative Retention, VersionRetention, Partitions or MaxCallsPerConnection")
	}
	if c.hasPlacements() && !c.Mutable {
		return errors.New("only a Mutable stream has Placements")
	}
	return checkCaptureType(c.CaptureType)
}

func checkCaptureType(capture changestreams.CaptureType) error {
	if _, known := spannerpb.ChangeStreamRecord_DataChangeRecord_ValueCaptureType_value[string(capture)]; !known {
		return fmt.Errorf("unknown capture type %q", capture)
	}
	return nil
}

func (c *Config) hasPlacements() bool { return !slices.Equal(c.Placements, []string{""}) }

func (c *Config) byDialect(googleSQL, postgres string) string {
	return either(c.Postgres, postgres, googleSQL)
}
