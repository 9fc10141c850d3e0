// Package secrets keeps credentials out of pipeline graphs, which runners store
// and show. A graph holds a reference, and each worker resolves it.
package secrets

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	secretmanager "cloud.google.com/go/secretmanager/apiv1"
	"cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"
	"google.golang.org/api/option"

	"github.com/spanbeam/spanbeam/internal/local"
)

// Kind is where a reference points.
type Kind string

// The kinds of reference.
const (
	// Literal is no reference, but the text itself.
	Literal       Kind = ""
	Environment   Kind = "env"
	File          Kind = "file"
	SecretManager Kind = "secret"
	// Held is a secret in the memory of the process that built the pipeline.
	Held Kind = "held"
)

var (
	secretName = regexp.MustCompile(
		`^projects/[^/\s]+(/locations/([a-z0-9-]+))?/secrets/[\w-]+(/versions/[\w-]+)?$`)
	variableName = regexp.MustCompile(`^\w+$`)

	// heldKey makes a held secret's reference the same each time, and yet say nothing about the secret.
	heldKey = []byte(rand.Text())
	// secretManagerOptions are for tests.
	secretManagerOptions []option.ClientOption
)

// Parse returns a reference's kind and what it names.
func Parse(reference string) (Kind, string) {
	reference = strings.TrimSpace(reference)
	if secretName.MatchString(reference) {
		return SecretManager, reference
	}
	prefix, name, _ := strings.Cut(reference, ":")
	switch kind := Kind(strings.ToLower(prefix)); kind {
	case File:
		name = strings.TrimSpace(name)
		if path, isURL := strings.CutPrefix(name, "///"); isURL {
			name = "/" + path
		}
		return kind, name
	case Environment, SecretManager, Held:
		return kind, strings.TrimSpace(name)
	default:
		return Literal, reference
	}
}

// Hold keeps a secret in this process, and returns a reference that only this process can resolve.
func Hold(secret string) string {
	sum := hmac.New(sha256.New, heldKey)
	sum.Write([]byte(secret))
	ref := local.Ref[string](hex.EncodeToString(sum.Sum(nil)))
	ref.GetOrCreate(func() string { return secret })
	return string(Held) + ":" + string(ref)
}

// Validate refuses a reference that is likely to be the secret itself, as env:$URI gives.
func Validate(reference string) error {
	switch kind, name := Parse(reference); {
	case kind == Environment && !variableName.MatchString(name):
		return errors.New("env: must be followed by a variable's name, not by its value")
	case kind == File && (name == "" || strings.Contains(name, "://")):
		return errors.New("file: must be followed by a path, not by the file's content")
	case kind == SecretManager && !secretName.MatchString(name):
		return errors.New("a Secret Manager reference is projects/P/secrets/S/versions/V")
	default:
		return nil
	}
}

// Resolve returns the text that a reference stands for, without the white space around it.
func Resolve(ctx context.Context, reference string) (string, error) {
	if err := Validate(reference); err != nil {
		return "", err
	}
	kind, name := Parse(reference)
	text, err := fetch(ctx, kind, name)
	switch text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")); {
	case err != nil:
		return "", err
	case kind == Literal && text == "":
		return "", errors.New("the URI or reference is empty")
	case kind == Literal:
		return text, nil
	case text == "":
		return "", fmt.Errorf("%s:%s is empty or not set", kind, name)
	case !utf8.ValidString(text):
		// Windows PowerShell writes UTF-16 unless told otherwise.
		return "", fmt.Errorf("%s:%s is not UTF-8 text", kind, name)
	default:
		return text, nil
	}
}

func fetch(ctx context.Context, kind Kind, name string) (string, error) {
	switch kind {
	case Environment:
		return os.Getenv(name), nil
	case File:
		content, err := os.ReadFile(name)
		return string(content), err
	case SecretManager:
		return accessSecret(ctx, name)
	case Held:
		if secret, ok := local.Ref[string](name).Get(); ok {
			return secret, nil
		}
		return "", errors.New("a password or key that is given as it is stays in the launching process: " +
			"give workers env:NAME, file:PATH or a Secret Manager version")
	default:
		return name, nil
	}
}

func accessSecret(ctx context.Context, name string) (string, error) {
	parts := secretName.FindStringSubmatch(name)
	var options []option.ClientOption
	if region := parts[2]; region != "" {
		options = append(options, option.WithEndpoint("secretmanager."+region+".rep.googleapis.com:443"))
	}
	if parts[3] == "" {
		name += "/versions/latest"
	}
	client, err := secretmanager.NewClient(ctx, append(options, secretManagerOptions...)...)
	if err != nil {
		return "", fmt.Errorf("connecting to Secret Manager: %w", err)
	}
	defer client.Close()
	version, err := client.AccessSecretVersion(ctx, &secretmanagerpb.AccessSecretVersionRequest{Name: name})
	if err != nil {
		return "", fmt.Errorf("reading %s (needs roles/secretmanager.secretAccessor): %w", name, err)
	}
	return string(version.GetPayload().GetData()), nil
}
