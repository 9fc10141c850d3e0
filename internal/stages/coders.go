package stages

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/recordcodec"
)

// Every type that can cross a stage or lie in state has a coder here.
func init() {
	beamcompat.RegisterCoder(recordcodec.AppendRecord, recordcodec.ReadRecord)
	beamcompat.RegisterCoder(recordcodec.AppendChange, recordcodec.ReadChange)
	beamcompat.RegisterCoder(appendTransaction, readTransaction)
	beamcompat.RegisterCoder(appendLetter, readLetter)
	beamcompat.RegisterCoder(appendBatch, readBatch)

	beamcompat.RegisterJSON[Link]()
	beamcompat.RegisterJSON[laneProgress]()
	beamcompat.RegisterJSON[laneReports]()
	beamcompat.RegisterJSON[streamProgress]()
	beamcompat.RegisterJSON[pendingCommit]()
	beamcompat.RegisterJSON[waitingCommits]()
	beamcompat.RegisterJSON[passedCommit]()
}

var errDamaged = errors.New("an element that the runner held is damaged")

func appendBatch(encoded []byte, batch *encodedBatch) []byte {
	return append(binary.BigEndian.AppendUint64(encoded, uint64(batch.Nanos)), batch.Items...)
}

func readBatch(encoded []byte) (encodedBatch, error) {
	if len(encoded) < 8 {
		return encodedBatch{}, errDamaged
	}
	return encodedBatch{Nanos: int64(binary.BigEndian.Uint64(encoded)), Items: encoded[8:]}, nil
}

func appendTransaction(encoded []byte, t *Transaction) []byte {
	committed, _ := t.CommitTimestamp.UTC().MarshalBinary() // only a zone can be refused
	encoded = protowire.AppendBytes(protowire.AppendString(encoded, t.ID), committed)
	var record []byte
	for i := range t.Records {
		record = recordcodec.AppendRecord(record[:0], &t.Records[i])
		encoded = protowire.AppendBytes(encoded, record)
	}
	return encoded
}

func readTransaction(encoded []byte) (t Transaction, err error) {
	parts, err := splitParts(encoded, 2)
	if err != nil {
		return t, err
	}
	t.ID = string(parts[0])
	for _, part := range parts[2:] {
		record, err := recordcodec.ReadRecord(part)
		if err != nil {
			return t, err
		}
		t.Records = append(t.Records, record)
	}
	err = t.CommitTimestamp.UnmarshalBinary(parts[1])
	return t, err
}

func appendLetter(encoded []byte, letter *documents.DeadLetter) []byte {
	encoded = protowire.AppendBytes(encoded, recordcodec.AppendChange(nil, &letter.Change))
	encoded = protowire.AppendString(protowire.AppendString(encoded, letter.Collection), letter.Reason)
	return protowire.AppendBytes(encoded, letter.Document)
}

func readLetter(encoded []byte) (letter documents.DeadLetter, err error) {
	parts, err := splitParts(encoded, 4)
	if err != nil {
		return letter, err
	}
	letter.Collection, letter.Reason = string(parts[1]), string(parts[2])
	if len(parts[3]) > 0 {
		letter.Document = parts[3]
	}
	letter.Change, err = recordcodec.ReadChange(parts[0])
	return letter, err
}

// splitParts returns the pieces of an element, each of which follows its length.
func splitParts(encoded []byte, atLeast int) (parts [][]byte, err error) {
	for len(encoded) > 0 || len(parts) < atLeast {
		part, length := protowire.ConsumeBytes(encoded)
		if length < 0 {
			return nil, errDamaged
		}
		parts, encoded = append(parts, part), encoded[length:]
	}
	return parts, nil
}
