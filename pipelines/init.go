package pipelines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/mongouri"
	"github.com/spanbeam/spanbeam/internal/scaffold"
	"github.com/spanbeam/spanbeam/internal/secrets"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Init returns a commented job file for the job's stream, made from Spanner's catalog: embedding from interleaving,
// indexes from Spanner's, and lifetimes from row deletion policies. The mode is a mirror unless the job has one.
//
// It needs only the database and the stream. The job's other settings go into the file, but for a password or a mask
// key, in whose place it names an environment variable.
func (j Job) Init(ctx context.Context) (string, error) {
	j.Mode, j.MongoURI = cmp.Or(j.Mode, documents.Mirror), cmp.Or(strings.TrimSpace(j.MongoURI), uriVariable)
	if kind, _ := secrets.Parse(j.MongoURI); kind == secrets.Literal {
		j.MongoDB = cmp.Or(j.MongoDB, mongouri.Database(j.MongoURI))
	}
	if kind, _ := secrets.Parse(settings.Target{URI: j.MongoURI}.WithoutSecrets().URI); kind == secrets.Held {
		j.MongoURI = uriVariable
	}
	if kind, _ := secrets.Parse(j.MaskKey); j.MaskKey != "" && (kind == secrets.Literal || kind == secrets.Held) {
		j.MaskKey = "env:MASK_KEY"
	}
	j.MongoDB = cmp.Or(j.MongoDB, path.Base(strings.TrimSpace(j.Database)))
	j.TTL.Lifetime, j.KeyIndex = cmp.Or(j.TTL.Lifetime, documents.Forever), j.KeyIndex || j.Mode == documents.Log
	var file scaffold.File
	if err := j.writeSettings(&file); err != nil {
		return "", err
	}
	d, err := j.whole(time.Now())
	if err != nil {
		return "", err
	}
	job := d.Finish()
	defer job.Process.Release()
	job.Interactive = true
	catalog, err := settings.FromSpanner(ctx, job, (*dao.ChangeStreamDao).Catalog)
	if err != nil {
		return "", err
	} else if len(catalog.Tables) == 0 {
		return "", fmt.Errorf("stream %s watches no table", catalog.Stream.Name)
	}
	details, err := settings.FromSpanner(ctx, job, (*dao.ChangeStreamDao).Details)
	if err == nil {
		err = file.Describe(job, catalog, details)
	}
	return file.String(), err
}

const uriVariable = "env:MONGO_URI"

// keyNotes are the comments on the settings that init chooses.
var keyNotes = map[string]string{
	"mongo-uri": "MongoDB's connection string, or where to find it: env:NAME, file:PATH or a Secret Manager version.",
	"mode":      "A mirror has a document for each row, and a log one for each change.",
	"key-index": "For spanbeam history --key.",
}

// writeSettings writes all that is set but the lifetimes.
func (j Job) writeSettings(file *scaffold.File) error {
	notTaken := errors.New("init does not take it: add it to the file that init prints")
	if len(j.BeamFlags) > 0 {
		return &SettingError{Key: slices.Min(slices.Collect(maps.Keys(j.BeamFlags))), Err: notTaken}
	}
	file.Comment("A job for spanbeam, made from Spanner's catalog. Try it with spanbeam check --config FILE, " +
		"and start it with spanbeam run --config FILE.")
	for key, field := range fieldsOf(reflect.ValueOf(&j).Elem()) {
		if field.IsZero() || key == "ttl" || key == "ttl-rule" {
			continue
		}
		if note := keyNotes[key]; note != "" {
			file.Comment("%s", note)
		}
		switch value := reflect.Indirect(field); {
		case key == "rules":
			return &SettingError{Key: key, Err: notTaken}
		case value.Type() == reflect.TypeFor[time.Duration]() || value.Kind() == reflect.String:
			file.Line("%s: %s", key, scaffold.Quote(fmt.Sprint(value)))
		case value.Kind() == reflect.Bool || value.CanInt():
			file.Line("%s: %v", key, value)
		case value.CanFloat():
			file.Line("%s: %s", key, strconv.FormatFloat(value.Float(), 'f', -1, 64))
		case value.Kind() == reflect.Slice:
			var items []string
			for _, item := range value.Seq2() {
				items = append(items, scaffold.Quote(item.String()))
			}
			file.Line("%s: [%s]", key, strings.Join(items, ", "))
		case key == "rename":
			file.Line("rename:")
			for _, from := range slices.Sorted(maps.Keys(j.Renames)) {
				file.Line("  %s: %s", scaffold.Quote(from), scaffold.Quote(j.Renames[from]))
			}
		default:
			return &SettingError{Key: key, Err: notTaken}
		}
	}
	return nil
}
