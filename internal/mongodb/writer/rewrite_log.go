package writer

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

func (logForm) rewritePage(ctx context.Context, p *Pass, after []byte, limit int) (mongodb.Page, error) {
	var projection bson.D
	if !p.needsValues {
		projection = ascending(bsondoc.FieldSource, bsondoc.FieldTable, bsondoc.FieldModType).Keys.(bson.D)
	}
	db, name := p.to.db, p.to.spec.Name
	page, err := db.ReadPage(ctx, name, after, limit, projection)
	var statements []bson.Raw
	uniform := map[*table][]bsoncore.Value{}
	count := 0
	for _, document := range page.Documents {
		c := bsondoc.LogChange(document)
		source, _ := document.Lookup(bsondoc.FieldSource).StringValueOK()
		if source != p.source.Short() || p.modTypes != nil && !slices.Contains(p.modTypes, c.ModType) {
			continue
		}
		task, ours := p.taskOf(ctx, c.Table)
		if !ours {
			continue
		}
		count++
		if !p.needsValues {
			uniform[task.table] = append(uniform[task.table], bsondoc.IDOf(document))
		} else if rewritten := task.rewriteLog(document, c); !bytes.Equal(rewritten, document) {
			statements = append(statements, mongodb.UpdateOf(bsondoc.FilterOn(bsondoc.IDOf(document)), rewritten))
		}
	}
	if err := cmp.Or(err, p.sink.pace(ctx, count)); err != nil {
		return page, err
	}
	return page, db.Retry(ctx, func(ctx context.Context) error {
		for t, ids := range uniform {
			if _, err := db.Collection(name).UpdateMany(ctx, mongodb.AnyID(ids), restampUpdate(t.TTL)); err != nil {
				return err
			}
		}
		refused, err := db.Write(ctx, name, mongodb.Update, statements, db.DataConcern)
		for _, refusal := range refused {
			return mongo.WriteException{WriteErrors: []mongo.WriteError{refusal}}
		}
		return err
	})
}

func (t rewriteTask) rewriteLog(document bson.Raw, c changestreams.Change) bson.Raw {
	if len(t.Remove) > 0 {
		document = bsondoc.LogWithout(document, func(column string) bool { return slices.Contains(t.Remove, column) })
	}
	if len(t.masks) > 0 {
		document = bsondoc.MaskLog(document, t.masks)
	}
	if t.Restamp {
		c.Keys, c.New, c.Old = bsondoc.LogColumns(document)
		document = bsondoc.Restamped(document, stampOf(t.TTL, &c))
	}
	return document
}

// restampUpdate has MongoDB give log documents the stamp that they would get under a TTL with no rules.
func restampUpdate(ttl documents.TTL) mongo.Pipeline {
	const commitTime = "$" + bsondoc.FieldCommitTime
	stages := mongo.Pipeline{mongodb.Field("$unset", []string{bsondoc.FieldExpireAt, bsondoc.FieldCreatedAt})}
	switch {
	case ttl.Pattern == documents.PatternCreatedAt:
		stages = append(stages, mongodb.Field("$set", mongodb.Field(bsondoc.FieldCreatedAt, commitTime)))
	case ttl.Expires():
		expiry := mongodb.Field("$add", bson.A{commitTime, ttl.Lifetime.Milliseconds()})
		stages = append(stages, mongodb.Field("$set", mongodb.Field(bsondoc.FieldExpireAt, expiry)))
	}
	return stages
}
