package settings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/expression"
	"github.com/spanbeam/spanbeam/internal/secrets"
)

// minMaskKey is the least length of a mask key. Whoever knows one value and its hash can try out shorter ones.
const minMaskKey = 16

// ErrNoMaskKey means that a hash is needed, and the job has no key.
var ErrNoMaskKey = errors.New("the hash mask needs a mask key")

// Expression is a where, or a computed field.
type Expression struct {
	// Field is empty for a where.
	Table, Field, Text string
}

// ExpressionsOf returns those of a table: its where first, and then its computed fields in order of name.
func (j Job) ExpressionsOf(table string) (all []Expression) {
	settings := j.Sink.Layout.Table(table)
	if settings.Where != "" {
		all = append(all, Expression{table, "", settings.Where})
	}
	for _, field := range slices.Sorted(maps.Keys(settings.Compute)) {
		all = append(all, Expression{table, field, settings.Compute[field]})
	}
	return all
}

// Key returns the setting that has the expression.
func (e Expression) Key() string {
	if e.Field == "" {
		return "where"
	}
	return "compute"
}

// Error returns an error that says which expression it is about.
func (e Expression) Error(err error) error {
	return &documents.TableError{Table: e.Table, Key: e.Key(), Entry: e.Field, Err: err}
}

func (j Job) validateTables() error {
	layout := j.Sink.Layout
	for _, name := range slices.Sorted(maps.Keys(layout.Tables)) {
		for _, e := range j.ExpressionsOf(name) {
			if _, err := expression.Parse(e.Text); err != nil {
				return e.Error(err)
			}
		}
		if layout.Tables[name].Hashes() && j.MaskKey == "" {
			return &documents.TableError{Table: name, Key: "mask", Err: ErrNoMaskKey}
		}
		if len(layout.Tables[name].Embed) > 0 && j.HasSteps && layout.TTL.For(name, nil).Expires() {
			return &documents.TableError{Table: name, Key: "embed", Err: errors.New(
				"a document that expired and comes back has its embedded rows read again, " +
					"which would skip the job's steps")}
		}
	}
	if err := secrets.Validate(j.MaskKey); err != nil {
		return fmt.Errorf("the mask key: %w", err)
	}
	return nil
}

// SetMaskKey takes a reference, or the key itself, which then stays in this process.
func (j *Job) SetMaskKey(key string) {
	j.MaskKey = strings.TrimSpace(key)
	if kind, _ := secrets.Parse(key); kind == secrets.Literal && j.MaskKey != "" {
		j.MaskKey = secrets.Hold(j.MaskKey)
	}
}

// MaskSecret returns the mask key itself. A process reads it once, so that all its steps use the same.
func (j Job) MaskSecret(ctx context.Context) ([]byte, error) {
	if j.MaskKey == "" {
		return nil, ErrNoMaskKey
	}
	cache := j.Process.local().maskKeys
	key, isRead := cache.Load(j.MaskKey)
	if !isRead {
		text, err := secrets.Resolve(ctx, j.MaskKey)
		if err != nil {
			return nil, fmt.Errorf("the mask key: %w", err)
		} else if len(text) < minMaskKey {
			return nil, fmt.Errorf("the mask key is under %d bytes long, so its hashes could be guessed", minMaskKey)
		}
		key, _ = cache.LoadOrStore(j.MaskKey, []byte(text))
	}
	if secret := key.([]byte); cmp.Or(j.MaskKeyID, maskKeyID(secret)) == maskKeyID(secret) {
		return secret, nil
	}
	return nil, errors.New("the mask key is not the one that the job last ran with")
}

func maskKeyID(key []byte) string { return IDOfMask(changestreams.Hash(key)) }

// Ready returns the job with its MaskKeyID, which [Job.Stored] and plans need.
func (j Job) Ready(ctx context.Context) (Job, error) {
	if !j.Sink.Layout.Hashes() || j.MaskKeyID != "" {
		return j, nil
	}
	key, err := j.MaskSecret(ctx)
	if err == nil {
		j.MaskKeyID = maskKeyID(key)
	}
	return j, err
}

// Mask returns the function of a mask.
func (j Job) Mask(ctx context.Context, mask documents.Mask) (changestreams.Mask, error) {
	if mask == documents.MaskLast4 {
		return changestreams.Last4, nil
	}
	key, err := j.MaskSecret(ctx)
	return changestreams.Hash(key), err
}
