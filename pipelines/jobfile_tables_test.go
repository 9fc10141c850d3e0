package pipelines

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func loadTables(t *testing.T, lines string) (Job, error) {
	path := filepath.Join(t.TempDir(), "job.yaml")
	testenv.Check(t, os.WriteFile(path, []byte("mode: mirror\ntables:\n  Ä:\n"+lines), 0o600))
	return Load(path)
}

func TestATablesSettingsAreReadAsWritten(t *testing.T) {
	job, err := loadTables(t, `    Where: '! (row.A in ["a", "b"])'
    compute: {Both: 'row.A + ", " + row.B'}
    mask: {Email: Last-4}
    indexes: [A -B, C]
    keep_fields: x, y
`)
	testenv.Check(t, err)
	testenv.Equal(t, job.TableSettings, map[string]Table{"Ä": {
		Where: `! (row.A in ["a", "b"])`, Compute: map[string]string{"Both": `row.A + ", " + row.B`},
		Mask: map[string]documents.Mask{"Email": documents.MaskLast4}, Indexes: []string{"A -B", "C"},
		KeepFields: []string{"x", "y"},
	}})
}

func TestNoMistakeInATablesSettingsPassesInSilence(t *testing.T) {
	for lines, want := range map[string]string{
		"    where: ! row.Deleted":           "line 4: put a value that starts with ! in quotes",
		"    compute: {Größe: ! row.Big}":    "line 4: put a value that starts with ! in quotes",
		"    where: !row.Deleted":            "line 4: put a value that starts with ! in quotes",
		"    masks: {A: hash}":               "did you mean mask?",
		"    mask: Email":                    "line 4: expected lines of the form name: value",
		"    mask:":                          "line 4: expected lines",
		"    mask: {A: }":                    "line 4: the key has no value",
		"    mask: {A: hash, a: last4}":      "is given twice",
		"    where: 'true'\n  ä: {where: x}": "is given twice",
	} {
		if _, err := loadTables(t, lines); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", lines, want, err)
		}
	}
}
