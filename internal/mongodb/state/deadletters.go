package state

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// DeadLetter is a dead letter with what a replay needs.
type DeadLetter struct {
	documents.DeadLetter
	// Sink is how its job wrote.
	Sink settings.Sink
	// ExpireAt is zero for never.
	ExpireAt time.Time

	// ID and StoredAt are set by the store.
	ID       string
	StoredAt time.Time
}

var majority = bson.Raw(bsoncore.NewDocumentBuilder().AppendString("w", "majority").Build())

// SaveDeadLetters stores letters whole, and sets their ids. Saving one again replaces it.
func (s Store) SaveDeadLetters(ctx context.Context, letters []DeadLetter) error {
	if err := s.db.CreateTTLIndex(ctx, bsondoc.DeadLetters, bsondoc.FieldExpireAt, 0); err != nil {
		return fmt.Errorf("preparing %s: %w", bsondoc.DeadLetters, err)
	}
	var heads []letterHead
	var pieces []letterPiece
	for i := range letters {
		head, more, err := encodeLetter(letters[i])
		if err != nil {
			return err
		}
		letters[i].ID = head.ID
		heads, pieces = append(heads, head), append(pieces, more...)
	}
	err := putLetterDocuments(ctx, s, pieces)
	if err == nil {
		err = putLetterDocuments(ctx, s, heads)
	}
	if err != nil {
		return fmt.Errorf("storing dead letters: %w", err)
	}
	return nil
}

func putLetterDocuments[T letterHead | letterPiece](ctx context.Context, s Store, records []T) error {
	statements := make([]bson.Raw, len(records))
	for i, record := range records {
		document, err := bson.Marshal(record)
		if err != nil {
			return err
		}
		statements[i] = mongodb.Replacement(bsondoc.FilterOn(bsondoc.IDOf(document)), document)
	}
	refused, err := s.db.Write(ctx, bsondoc.DeadLetters, mongodb.Update, statements, majority)
	for _, refusal := range refused {
		if !mongodb.IsDuplicateID(refusal) {
			return mongodb.DocumentError(refusal.Code)
		}
	}
	return err
}

// letterFilter selects by job and by the ids in idField. Without either it selects all.
func letterFilter(job, idField string, ids []string) bson.D {
	filter := bson.D{}
	if job != "" {
		filter = mongodb.Field("job", job)
	}
	if len(ids) > 0 {
		filter = append(filter, mongodb.Field(idField, mongodb.Field("$in", ids))...)
	}
	return filter
}

func headFilter(job string, ids []string) bson.D {
	return append(letterFilter(job, bsondoc.FieldID, ids), mongodb.Field("letter", mongodb.Field("$exists", false))...)
}

// DeadLetters yields a job's dead letters in commit order: those with these ids, or else all. The job "" is every job.
func (s Store) DeadLetters(ctx context.Context, job string, ids ...string) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		byID := options.Find().SetSort(mongodb.Field(bsondoc.FieldID, 1))
		for document, err := range s.db.Scan(ctx, bsondoc.DeadLetters, headFilter(job, ids), byID) {
			var letter DeadLetter
			if err == nil {
				letter, err = s.loadLetter(ctx, document)
			}
			if errors.Is(err, mongo.ErrNoDocuments) {
				continue // it is expiring, or being deleted
			}
			if !yield(letter, mongodb.Explain(err)) || err != nil {
				return
			}
		}
	}
}

func (s Store) loadLetter(ctx context.Context, document bson.Raw) (DeadLetter, error) {
	head, err := decodeRecord[letterHead](bsondoc.DeadLetters, document)
	if err != nil {
		return DeadLetter{}, err
	}
	encoded := head.Payload
	for i := 1; i < head.Pieces; i++ {
		var piece letterPiece
		if err := s.db.Collection(bsondoc.DeadLetters).FindOne(ctx,
			mongodb.ByID(pieceID(head.ID, i))).Decode(&piece); err != nil {
			return DeadLetter{}, err
		}
		encoded = append(encoded, piece.Payload...)
	}
	letter, err := decodeLetter(head, encoded)
	if err != nil {
		return DeadLetter{}, fmt.Errorf("dead letter %s is damaged: %w", head.ID, err)
	}
	return letter, nil
}

// CountDeadLetters returns how many dead letters a job has. The job "" is every job.
func (s Store) CountDeadLetters(ctx context.Context, job string) (int64, error) {
	count, err := s.db.Collection(bsondoc.DeadLetters).CountDocuments(ctx, headFilter(job, nil))
	return count, mongodb.Explain(err)
}

// DeleteDeadLetters removes the letters with these ids, or with none all of the job's, and returns how many.
func (s Store) DeleteDeadLetters(ctx context.Context, job string, ids ...string) (deleted int64, err error) {
	letters := s.db.Collection(bsondoc.DeadLetters)
	err = s.db.RetryLong(ctx, func(ctx context.Context) error {
		result, err := letters.DeleteMany(ctx, headFilter(job, ids))
		if err == nil {
			deleted += result.DeletedCount
			_, err = letters.DeleteMany(ctx, letterFilter(job, "letter", ids))
		}
		return err
	})
	return deleted, err
}

// LetterID returns the id that a letter is stored under, if it is.
func LetterID(letter DeadLetter) (string, error) {
	head, _, err := encodeLetter(letter)
	return head.ID, err
}
