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
	// MaxStatementBytes is MongoDB's limit on a document. A command may be a little larger.
	MaxStatementBytes = 16 << 20
	// MaxDocumentBytes leaves room for a filter, and for the mark that hides a mirror row.
	MaxDocumentBytes = MaxStatementBytes - 256<<10
)

// Command is a write command, and the field that holds its statements.
type Command struct{ name, list string }

// The write commands.
var (
	Insert = Command{"insert", "documents"}
	Update = Command{"update", "updates"}
)

// Result is what became of the statements of a write.
type Result struct {
	// Refused has those that the server refused, by index.
	Refused map[int]mongo.WriteError
	// Changed counts the documents that an update has modified or upserted.
	Changed int
}

// Write is [Database.WriteAndCount] for a caller that needs only the refusals.
func (d *Database) Write(
	ctx context.Context, collection string, c Command, statements []bson.Raw, concern bson.Raw,
) (map[int]mongo.WriteError, error) {
	result, err := d.WriteAndCount(ctx, collection, c, statements, concern)
	return result.Refused, err
}

// WriteAndCount sends unordered statements. After an error the outcome of all of them is unknown.
//
// It builds the commands itself. Our writes are safe to repeat, so they need not
// pay for the driver's retryable writes, nor for its re-encoding of each document.
func (d *Database) WriteAndCount(
	ctx context.Context, collection string, c Command, statements []bson.Raw, concern bson.Raw,
) (Result, error) {
	result := Result{Refused: map[int]mongo.WriteError{}}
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

		reply, err := d.RunCommand(ctx, bson.Raw(request)).Raw()
		if exception, ok := errors.AsType[mongo.WriteException](err); ok {
			if exception.WriteConcernError != nil {
				exception.WriteErrors = nil // their messages may quote values
				return Result{}, exception
			}
			for _, refusal := range exception.WriteErrors {
				result.Refused[first+refusal.Index] = refusal
			}
		} else if err != nil {
			return Result{}, err
		}
		modified, _ := reply.Lookup("nModified").AsInt64OK()
		upserted, _ := reply.Lookup("upserted").ArrayOK()
		result.Changed += int(modified)
		for range bsondoc.Elements(upserted) {
			result.Changed++
		}
		first = end
	}
	return result, nil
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
