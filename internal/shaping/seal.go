package shaping

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// typeSealed marks an encrypted value.
const typeSealed changestreams.Type = "SEALED"

// ErrOtherKey means that a key was sealed under another mask key, or under masks that the job no longer has.
var ErrOtherKey = errors.New("a saved key was encrypted under another mask key")

// Seal encrypts the masked columns of a key that is saved to say how far a read has come. A hash would not do, since
// Spanner needs the key back. A key with no masked column is returned as it is.
func Seal(ctx context.Context, job settings.Job, table string, key changestreams.Row) (changestreams.Row, error) {
	wanted := job.Sink.Layout.Table(table)
	return edit(ctx, job, key,
		func(c changestreams.Column) bool { return wanted.MaskOf(c.Name) != "" && c.Value.Type != typeSealed },
		func(box cipher.AEAD, v changestreams.Value) (changestreams.Value, error) {
			plain, err := json.Marshal(v)
			text := base64.StdEncoding.EncodeToString(box.Seal(nil, nil, plain, nil))
			return changestreams.Value{Type: typeSealed, Form: changestreams.FormString, Text: text}, err
		})
}

// Unseal undoes Seal.
func Unseal(ctx context.Context, job settings.Job, key changestreams.Row) (changestreams.Row, error) {
	return edit(ctx, job, key,
		func(c changestreams.Column) bool { return c.Value.Type == typeSealed },
		func(box cipher.AEAD, v changestreams.Value) (opened changestreams.Value, err error) {
			sealed, _ := base64.StdEncoding.DecodeString(v.Text) // what is damaged will not open
			plain, err := box.Open(nil, nil, sealed, nil)
			if err != nil {
				return opened, ErrOtherKey
			}
			err = json.Unmarshal(plain, &opened)
			return opened, err
		})
}

func edit(
	ctx context.Context, job settings.Job, key changestreams.Row, isWanted func(changestreams.Column) bool,
	do func(cipher.AEAD, changestreams.Value) (changestreams.Value, error),
) (changestreams.Row, error) {
	if !slices.ContainsFunc(key, isWanted) {
		return key, nil
	}
	box, err := boxOf(ctx, job)
	key = slices.Clone(key)
	for i := 0; i < len(key) && err == nil; i++ {
		if isWanted(key[i]) {
			key[i].Value, err = do(box, key[i].Value)
		}
	}
	return key, err
}

func boxOf(ctx context.Context, job settings.Job) (cipher.AEAD, error) {
	secret, err := job.MaskSecret(ctx)
	if err != nil {
		return nil, err
	}
	key, err := hkdf.Key(sha256.New, secret, nil, "spanbeam saved keys", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
