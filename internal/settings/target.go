package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spanbeam/spanbeam/internal/mongodb/mongouri"
	"github.com/spanbeam/spanbeam/internal/secrets"
)

// Target is a MongoDB database, as transforms.Target describes it.
type Target struct{ URI, Database string }

// WithoutSecrets returns a target that is safe to put in a pipeline's graph.
func (t Target) WithoutSecrets() Target {
	t.URI, t.Database = strings.TrimSpace(t.URI), strings.TrimSpace(t.Database)
	kind, _ := secrets.Parse(t.URI)
	if kind == secrets.Literal && t.URI != "" && (mongouri.HasSecret(t.URI) || !strings.HasPrefix(t.URI, "mongodb")) {
		t.URI = secrets.Hold(t.URI)
	}
	return t
}

// Validate reports what is wrong with t as written. It resolves nothing.
func (t Target) Validate() error {
	if t.URI == "" {
		return errors.New("the MongoDB URI is empty")
	}
	if err := secrets.Validate(t.URI); err != nil {
		return fmt.Errorf("the MongoDB URI: %w", err)
	}
	return nil
}
