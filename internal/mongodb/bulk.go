package mongodb

import (
	"context"
	"errors"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Limits on what is sent.
const (
	BatchSize  = 1000
	BatchBytes = 4 << 20
	// maxStatementBytes is MongoDB's limit on a document. A command may be a little larger.
	maxStatementBytes = 16 << 20
	// MaxDocumentBytes leaves room for a filter, and for the mark that hides a mirror row.
	MaxDocumentBytes = maxStatementBytes - 256<<10
)

// Command is a write command, and the field that holds its statements.
type Command struct{ name, list string }

// The write commands.
var (
	Insert = Command{"insert", "documents"}
	Update = Command{"update", "updates"}
)

// Write sends unordered statements, and returns those that the server refused,
// by index. After an error the outcome of all of them is unknown.
//
// It builds the commands itself. Our writes are safe to repeat, so they need not
// pay for the driver's retryable writes, nor for its re-encoding of each document.
func (d *Database) Write(
	ctx context.Context, collection string, c Command, statements []bson.Raw, concern bson.Raw,
) (map[int]mongo.WriteError, error) {
	refused := map[int]mongo.WriteError{}
	for first := 0; first < len(statements); {
		end, size := first+1, len(statements[first])
		for ; end < len(statements) && end-first < BatchSize && size+len(statements[end]) <= 2*BatchBytes; end++ {
			size += len(statements[end])
		}
		start, request := bsoncore.ReserveLength(make([]byte, 0, size+8*(end-first)+512))
		request = bsoncore.AppendStringElement(request, c.name, collection)
		request = bsoncore.AppendBooleanElement(request, "ordered", false)
		request = bsoncore.AppendDocumentElement(request, "writeConcern", concern)
		listStart, request := bsoncore.AppendArrayElementStart(request, c.list)
		for i, statement := range statements[first:end] {
			request = bsoncore.AppendDocumentElement(request, strconv.Itoa(i), statement)
		}
		request = bsondoc.EndDocument(bsondoc.EndDocument(request, listStart), start)

		err := d.RunCommand(ctx, bson.Raw(request)).Err()
		if exception, ok := errors.AsType[mongo.WriteException](err); ok {
			if exception.WriteConcernError != nil {
				exception.WriteErrors = nil // their messages may quote values
				return nil, exception
			}
			for _, refusal := range exception.WriteErrors {
				refused[first+refusal.Index] = refusal
			}
		} else if err != nil {
			return nil, err
		}
		first = end
	}
	return refused, nil
}

// Replacement is an update statement that upserts, so that a miss on a taken _id is reported for that document.
func Replacement(filter, document bson.Raw) bson.Raw { return statement(filter, document, true) }

// UpdateOf is an update statement that replaces a document only if it is there.
func UpdateOf(filter, document bson.Raw) bson.Raw { return statement(filter, document, false) }

func statement(filter, document bson.Raw, upsert bool) bson.Raw {
	start, dst := bsoncore.ReserveLength(make([]byte, 0, len(filter)+len(document)+32))
	dst = bsoncore.AppendDocumentElement(dst, "q", filter)
	dst = bsoncore.AppendDocumentElement(dst, "u", document)
	return bsondoc.EndDocument(bsoncore.AppendBooleanElement(dst, "upsert", upsert), start)
}

// CreateTTLIndex makes a TTL index, unless the same one is there.
func (d *Database) CreateTTLIndex(ctx context.Context, collection, field string, seconds int64) error {
	model := mongo.IndexModel{Keys: Field(field, 1), Options: options.Index().SetExpireAfterSeconds(int32(seconds))}
	_, err := d.Collection(collection).Indexes().CreateOne(ctx, model)
	return err
}
