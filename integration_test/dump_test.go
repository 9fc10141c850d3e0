package integration

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// dumpedCollection is a collection, or a view.
type dumpedCollection struct {
	Name      string
	Type      string
	Options   bson.D
	Indexes   []bson.Raw `bson:",omitempty"`
	Documents []bson.Raw `bson:",omitempty"`
}

// dump returns all that the database holds.
func (d target) dump() (collections []dumpedCollection) {
	ctx := d.t.Context()
	listed, err := d.ListCollections(ctx, bson.M{"name": bson.M{"$ne": "system.views"}})
	testenv.Check(d.t, err)
	testenv.Check(d.t, listed.All(ctx, &collections))
	slices.SortFunc(collections, func(a, b dumpedCollection) int { return strings.Compare(a.Name, b.Name) })
	for i := range collections {
		c := &collections[i]
		if c.Type == "view" {
			continue
		}
		indexes, err := d.Collection(c.Name).Indexes().List(ctx)
		testenv.Check(d.t, err)
		testenv.Check(d.t, indexes.All(ctx, &c.Indexes))
		c.Documents = d.documents(c.Name)
	}
	return collections
}

// restore fills an empty database from a dump.
func (d target) restore(collections []dumpedCollection) {
	for _, c := range collections {
		d.command("create", c.Name, c.Options...)
		if len(c.Indexes) > 0 {
			d.command("createIndexes", c.Name, bson.E{Key: "indexes", Value: c.Indexes})
		}
		if len(c.Documents) > 0 {
			_, err := d.Collection(c.Name).InsertMany(d.t.Context(), c.Documents)
			testenv.Check(d.t, err)
		}
	}
}

// writeFixture saves a value as compressed, canonical extended JSON.
func writeFixture[T any](t *testing.T, path string, value T) {
	text, err := bson.MarshalExtJSONIndent(value, true, false, "", " ")
	testenv.Check(t, err)
	var file bytes.Buffer
	compressor := testenv.Must(gzip.NewWriterLevel(&file, gzip.BestCompression))
	_, err = compressor.Write(text)
	testenv.Check(t, err, compressor.Close())
	testenv.Check(t, os.WriteFile(path, file.Bytes(), 0o644))
}

func readFixture[T any](t *testing.T, path string) (value T) {
	file, err := os.ReadFile(path)
	testenv.Check(t, err)
	decompressor, err := gzip.NewReader(bytes.NewReader(file))
	testenv.Check(t, err)
	text, err := io.ReadAll(decompressor)
	testenv.Check(t, err)
	testenv.Check(t, bson.UnmarshalExtJSON(text, true, &value))
	return value
}

// rollBack gives each collection its documents from a dump again. Unlike a restore, that leaves no other trace.
func (d target) rollBack(collections []dumpedCollection) {
	for _, now := range d.dump() {
		if now.Type != "view" {
			_, err := d.Collection(now.Name).DeleteMany(d.t.Context(), bson.D{})
			testenv.Check(d.t, err)
		}
	}
	for _, c := range collections {
		if len(c.Documents) > 0 {
			_, err := d.Collection(c.Name).InsertMany(d.t.Context(), c.Documents)
			testenv.Check(d.t, err)
		}
	}
}
