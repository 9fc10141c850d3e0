// Package mongodb and its subpackages alone speak to MongoDB. This one connects, sends commands and sorts out errors.
//
// No error or log line from here holds a password or a column value.
package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/mongodb/mongouri"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/secrets"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

const (
	pingTimeout = 3 * time.Second
	// selectionTimeout is short so that an outage is reported soon: our own loop does the waiting.
	selectionTimeout = 5 * time.Second
	maxDatabaseName  = 63
)

// Database is one job's use of a MongoDB database. It is safe for concurrent use.
// It reads from the primary, and reads and writes with a majority.
type Database struct {
	*client
	Log *slog.Logger
	// Close gives up this use. It must be called once.
	Close func()

	outage *retry.Outage
}

// client is shared by all in a process that use one target: a worker can run hundreds of bundles at once.
type client struct {
	*mongo.Database
	// DataConcern is the URI's write concern, which applies to users' documents only.
	DataConcern bson.Raw
	hosts       string
	server      atomic.Pointer[Server]
}

var clients idle.Shared[settings.Target, *client]

// Open resolves and checks the target's URI. It does not wait for a server.
func Open(ctx context.Context, target settings.Target, job *telemetry.Job) (*Database, error) {
	shared, release, err := clients.Acquire(target, func() (*client, error) {
		uri, err := secrets.Resolve(ctx, target.URI)
		if err != nil {
			return nil, fmt.Errorf("the MongoDB URI: %w", err)
		}
		return connect(uri, target.Database)
	})
	if err != nil {
		return nil, err
	}
	return &Database{client: shared, Log: job.Log, Close: release, outage: job.MongoDB}, nil
}

// Ping fails within seconds unless a primary answers and accepts the credentials.
func (d *Database) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := d.Client().Ping(ctx, nil); err != nil {
		return fmt.Errorf("cannot use MongoDB at %s: %w", d.hosts, Explain(err))
	}
	return nil
}

// OpenAndPing is Open, and then Ping.
func OpenAndPing(ctx context.Context, target settings.Target, job *telemetry.Job) (*Database, error) {
	db, err := Open(ctx, target, job)
	if err != nil {
		return nil, err
	}
	if err := db.Ping(ctx); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func connect(uri, database string) (*client, error) {
	opts, err := mongouri.ClientOptions(uri)
	if err != nil {
		return nil, fmt.Errorf("MongoDB URI: %w", err)
	}
	concern := cmp.Or(opts.WriteConcern, writeconcern.Majority())
	database = cmp.Or(database, mongouri.Database(uri))
	switch {
	case concern.W == 0:
		return nil, errors.New("MongoDB URI: with w=0 no write is acknowledged, so changes could be lost: " +
			"remove it, or use w=majority")
	case database == "":
		return nil, fmt.Errorf("%w is named, in the target or in its URI's path", documents.ErrNoDatabase)
	case strings.ContainsAny(database, "/\\. \"$\x00") || len(database) > maxDatabaseName:
		return nil, fmt.Errorf(`MongoDB database %q: a name has at most %d bytes, and no space or any of /\."$`,
			mongouri.Redact(database), maxDatabaseName)
	}
	dataConcern := Field("w", concern.W)
	if concern.W == nil {
		dataConcern = Field("w", writeconcern.WCMajority)
	}
	if concern.Journal != nil {
		dataConcern = append(dataConcern, Field("j", *concern.Journal)...)
	}
	encodedConcern, err := bson.Marshal(dataConcern)
	if err != nil {
		return nil, err
	}
	opts.Timeout = nil // under a deadline the driver retries with no pause
	opts.ServerSelectionTimeout = cmp.Or(opts.ServerSelectionTimeout, new(selectionTimeout))
	opts.AppName = cmp.Or(opts.AppName, new("spanbeam"))
	opts.SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Majority())
	connected, err := mongo.Connect(opts.SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return nil, fmt.Errorf("MongoDB URI: %w", err)
	}
	hosts := mongouri.Describe(uri)
	return &client{Database: connected.Database(database), DataConcern: encodedConcern, hosts: hosts}, nil
}

func (c *client) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Client().Disconnect(ctx)
}

// Shell is how mongosh names a collection, for the commands that errors suggest.
func (d *Database) Shell(collection string) string {
	return fmt.Sprintf("db.getSiblingDB(%q).getCollection(%q)", d.Name(), collection)
}
