package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
	"github.com/spanbeam/spanbeam/transforms"
)

// target is a MongoDB database of a test's own.
type target struct {
	*mongo.Database
	t   *testing.T
	uri string
}

func newTarget(t *testing.T) target { return targetAt(t, database.URI()) }

// ownServer is for tests that break their mongod.
func ownServer(t *testing.T) (*mongod.Server, target) {
	server, err := mongod.Start(t.Context(), mongod.Options{})
	testenv.Check(t, err)
	t.Cleanup(server.Stop)
	return server, targetAt(t, server.URI())
}

func targetAt(t *testing.T, uri string) target {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	testenv.Check(t, err)
	db := client.Database("db" + rand.Text())
	t.Cleanup(func() {
		// The shared server would otherwise visit every past test's TTL indexes each second.
		if uri == database.URI() {
			ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
			defer cancel()
			testenv.Check(t, db.Drop(ctx))
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return target{db, t, uri}
}

func (d target) target() transforms.Target { return transforms.Target{URI: d.uri, Database: d.Name()} }

func (d target) flags() []string { return []string{"--mongo-uri", d.uri, "--mongo-db", d.Name()} }

func (d target) count(collection string) int {
	d.t.Helper()
	count, err := d.Collection(collection).CountDocuments(d.t.Context(), bson.D{})
	testenv.Check(d.t, err)
	return int(count)
}

func (d target) counter(collection string) func() int {
	return func() int { return d.count(collection) }
}

func (d target) documents(collection string) []bson.Raw {
	d.t.Helper()
	return d.find(collection, bson.M{})
}

// find returns the matching documents in order of _id.
func (d target) find(collection string, filter bson.M) (all []bson.Raw) {
	d.t.Helper()
	cursor, err := d.Collection(collection).Find(d.t.Context(), filter, options.Find().SetSort(bson.M{"_id": 1}))
	testenv.Check(d.t, err)
	testenv.Check(d.t, cursor.All(d.t.Context(), &all))
	return all
}

func (d target) command(name, collection string, settings ...bson.E) {
	d.t.Helper()
	command := append(bson.D{{Key: name, Value: collection}}, settings...)
	testenv.Check(d.t, d.RunCommand(d.t.Context(), command).Err())
}

// refuseStatus creates a collection, for a log or a mirror, that takes no row whose Status is "refused".
func (d target) refuseStatus(collection string) {
	d.t.Helper()
	other := bson.M{"$ne": "refused"}
	d.command("create", collection, bson.E{Key: "validator", Value: bson.M{"Status": other, "new.Status": other}})
}

// acceptAll takes a collection's validator away.
func (d target) acceptAll(collection string) {
	d.t.Helper()
	d.command("collMod", collection, bson.E{Key: "validator", Value: bson.M{}})
}

type savedPosition struct {
	Time  time.Time
	Lanes []savedLane
}

type savedLane struct {
	Time    time.Time
	Laggard string
}

// position returns that of the database's one job, which is zero before it has started.
func (d target) position() (position savedPosition) {
	d.t.Helper()
	err := d.Collection("spanbeam_positions").FindOne(d.t.Context(), bson.D{}).Decode(&position)
	if !errors.Is(err, mongo.ErrNoDocuments) {
		testenv.Check(d.t, err)
	}
	return position
}

// positions returns those of all the database's jobs.
func (d target) positions() (all []savedPosition) {
	d.t.Helper()
	cursor, err := d.Collection("spanbeam_positions").Find(d.t.Context(), bson.D{})
	testenv.Check(d.t, err)
	testenv.Check(d.t, cursor.All(d.t.Context(), &all))
	return all
}

// positionsAfter counts the jobs whose position is after a time.
func (d target) positionsAfter(at time.Time) func() int {
	return func() int {
		return len(slices.DeleteFunc(d.positions(), func(p savedPosition) bool { return !p.Time.After(at) }))
	}
}

// passes is a condition: that the saved position is after a time.
func (d target) passes(at time.Time) func() error {
	return func() error {
		position := d.position()
		if err := positionAfter(position.Time, at); err != nil {
			return fmt.Errorf("%w, with the lanes at %v", err, position.Lanes)
		}
		return nil
	}
}

func positionAfter(position, at time.Time) error {
	if position.IsZero() {
		return errors.New("no position is saved")
	}
	return testenv.Unless(position.After(at), "the position %s is not after %s", stamp(position), stamp(at))
}

// wantLog fails unless the log holds exactly these changes.
func (d target) wantLog(want []cs.Change) {
	d.t.Helper()
	stored := map[string]bool{}
	for _, document := range d.documents("changes") {
		_, id := document.Lookup("_id").Binary()
		stored[string(id)] = true
	}
	for _, change := range want {
		if id := change.ID.Bytes(); !stored[string(id[:])] {
			d.t.Fatalf("%s is not stored (%d changes are, of %d)", describe(change), len(stored), len(want))
		}
	}
	if len(stored) != len(want) || len(want) == 0 {
		d.t.Fatalf("%d documents for %d changes", len(stored), len(want))
	}
}
