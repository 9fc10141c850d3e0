package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
)

// pieceBytes is how much of a payload one document holds.
const pieceBytes = 1 << 20

// letterHead is a dead letter's first document. It is written last, so a letter that has one is whole.
type letterHead struct {
	ID         string    `bson:"_id"`
	Format     int       `bson:"format"`
	Job        string    `bson:"job"`
	Collection string    `bson:"collection"`
	Table      string    `bson:"table"`
	Reason     string    `bson:"reason"`
	At         time.Time `bson:"at"`
	Sink       string    `bson:"sink"` // JSON
	Pieces     int       `bson:"pieces"`
	Payload    []byte    `bson:"payload"` // the first piece
	ExpireAt   time.Time `bson:"expireAt,omitempty"`
}

// letterPiece continues a payload.
type letterPiece struct {
	ID       string    `bson:"_id"`
	Letter   string    `bson:"letter"`
	Job      string    `bson:"job"`
	Payload  []byte    `bson:"payload"`
	ExpireAt time.Time `bson:"expireAt,omitempty"`
}

func pieceID(letter string, piece int) string { return fmt.Sprintf("%s/%d", letter, piece) }

// payload is what a letter carries. As bytes it may be of any size.
type payload struct {
	ID                   [3]int64                  `bson:"id"`
	RowKey               []storedColumn            `bson:"rowKey"`
	Source               changestreams.Source      `bson:"source"`
	Table                string                    `bson:"table"`
	ModType              changestreams.ModType     `bson:"modType"`
	CommitTimestamp      exactTime                 `bson:"commitTimestamp"`
	TransactionID        string                    `bson:"transactionId"`
	RecordSequence       string                    `bson:"recordSequence"`
	ModIndex             int64                     `bson:"modIndex"`
	CaptureType          changestreams.CaptureType `bson:"captureType"`
	RecordsInTransaction int64                     `bson:"recordsInTransaction"`
	TransactionTag       string                    `bson:"transactionTag"`
	SystemTransaction    bool                      `bson:"systemTransaction"`
	Snapshot             bool                      `bson:"snapshot"`
	Failure              string                    `bson:"failure,omitempty"`
	Keys                 []storedColumn            `bson:"keys"`
	New                  []storedColumn            `bson:"new"`
	Old                  []storedColumn            `bson:"old"`
	Document             []byte                    `bson:"document,omitempty"`
}

// encodeLetter gives a letter an id that sorts by commit time and is the same on every delivery.
func encodeLetter(letter DeadLetter) (head letterHead, pieces []letterPiece, err error) {
	c, job := letter.Change, letter.Sink.Job
	encoded, err := bson.Marshal(payload{
		ID: [3]int64{c.ID.CommitNanos, c.ID.HashHigh, c.ID.HashLow}, RowKey: storedRow(c.RowKey),
		Source: c.Source, Table: c.Table, ModType: c.ModType, CommitTimestamp: exactTime(c.CommitTimestamp),
		TransactionID: c.TransactionID, RecordSequence: c.RecordSequence, ModIndex: c.ModIndex,
		CaptureType: c.CaptureType, RecordsInTransaction: c.RecordsInTransaction,
		TransactionTag: c.TransactionTag, SystemTransaction: c.SystemTransaction, Snapshot: c.Snapshot,
		Keys: storedRow(c.Keys), New: storedRow(c.New), Old: storedRow(c.Old), Document: letter.Document,
		Failure: c.Failure,
	})
	sink, sinkErr := json.Marshal(letter.Sink)
	if err := cmp.Or(err, sinkErr); err != nil {
		return head, nil, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %x", job, letter.Collection, sha256.Sum256(encoded)))
	id := fmt.Sprintf("%016x%x", max(c.CommitTimestamp.UnixNano(), 0), sum[:10])
	parts := slices.Collect(slices.Chunk(encoded, pieceBytes))
	for i := 1; i < len(parts); i++ {
		pieces = append(pieces, letterPiece{pieceID(id, i), id, job, parts[i], letter.ExpireAt})
	}
	return letterHead{
		ID: id, Format: 1, Job: job, Collection: letter.Collection, Table: c.Table, Reason: letter.Reason,
		At: time.Now(), Sink: string(sink), Pieces: len(parts), Payload: parts[0], ExpireAt: letter.ExpireAt,
	}, pieces, nil
}

func decodeLetter(head letterHead, encoded []byte) (DeadLetter, error) {
	letter := DeadLetter{ID: head.ID, StoredAt: head.At, ExpireAt: head.ExpireAt}
	var p payload
	err := cmp.Or(bson.Unmarshal(encoded, &p), json.Unmarshal([]byte(head.Sink), &letter.Sink))
	letter.Collection, letter.Reason, letter.Document = head.Collection, head.Reason, p.Document
	letter.Change = changestreams.Change{
		ID:     changestreams.ChangeID{CommitNanos: p.ID[0], HashHigh: p.ID[1], HashLow: p.ID[2]},
		RowKey: loadedRow(p.RowKey), Source: p.Source, Table: p.Table, ModType: p.ModType,
		CommitTimestamp: time.Time(p.CommitTimestamp), TransactionID: p.TransactionID, RecordSequence: p.RecordSequence,
		ModIndex: p.ModIndex, CaptureType: p.CaptureType, RecordsInTransaction: p.RecordsInTransaction,
		TransactionTag: p.TransactionTag, SystemTransaction: p.SystemTransaction, Snapshot: p.Snapshot,
		Keys: loadedRow(p.Keys), New: loadedRow(p.New), Old: loadedRow(p.Old), Failure: p.Failure,
	}
	return letter, err
}
