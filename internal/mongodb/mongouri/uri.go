// Package mongouri reads MongoDB connection strings, well formed or not, without ever showing a secret.
package mongouri

import (
	"errors"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const hidden = "xxxxx"

var (
	schemePattern = regexp.MustCompile(`^[\w+]+://`)
	secretOption  = regexp.MustCompile(`(?i)[?&;](\w*password|authMechanismProperties)=`)
	hostPattern   = regexp.MustCompile(`^(\[[^\]]*\]|[^:@]*)(:\d{1,5})?$`)
	// wellFormed has an @ only after the credentials, or within an option's value.
	wellFormed = regexp.MustCompile(`^(?:([^@/]*)@)?([^@/?]*(?:/[^@?]*(?:\?\w+=.*)?|\?[^@]*)?)$`)
)

// splitURI never leaves part of a password outside credentials, however badly it was escaped.
func splitURI(uri string) (scheme, credentials, rest string) {
	uri = strings.TrimSpace(uri)
	scheme = schemePattern.FindString(uri)
	rest = uri[len(scheme):]
	if parts := wellFormed.FindStringSubmatch(rest); parts != nil && (parts[1] != "" || !strings.Contains(rest, "@")) {
		return scheme, parts[1], parts[2]
	}
	end := len(rest)
	if option := secretOption.FindStringIndex(rest); option != nil && hostsAreValid(rest) {
		end = option[1] // an @ from here on is part of that secret
	}
	if at := strings.LastIndexByte(rest[:end], '@'); at >= 0 {
		return scheme, rest[:at], rest[at+1:]
	}
	return scheme, "", rest
}

func hostsOf(rest string) []string {
	if end := strings.IndexAny(rest, "/?"); end >= 0 {
		rest = rest[:end]
	}
	return strings.Split(rest, ",")
}

func hostsAreValid(rest string) bool {
	return !slices.ContainsFunc(hostsOf(rest), func(host string) bool { return !hostPattern.MatchString(host) })
}

// Redact returns the URI, well formed or not, with anything that may be a secret replaced.
func Redact(uri string) string {
	scheme, credentials, rest := splitURI(uri)
	if user, _, hasPassword := strings.Cut(credentials, ":"); hasPassword {
		credentials = user + ":" + hidden
	}
	if credentials != "" {
		credentials += "@"
	}
	if scheme != "" && !hostsAreValid(rest) {
		// Perhaps a password whose host is missing.
		host, _, _ := strings.Cut(rest, ":")
		rest = host + ":" + hidden
	}
	if option := secretOption.FindStringIndex(rest); option != nil {
		rest = rest[:option[1]] + hidden // to the end, since the secret may hold an &
	}
	return scheme + credentials + rest
}

// HasSecret reports whether the URI holds anything that [Redact] would replace.
func HasSecret(uri string) bool {
	return Redact(uri) != strings.TrimSpace(uri) || strings.Contains(uri, ":"+hidden+"@")
}

// Describe returns the URI's hosts, spelled the same however they were written.
func Describe(uri string) string {
	scheme, _, rest := splitURI(Redact(uri))
	hosts := hostsOf(strings.ToLower(rest))
	for i, host := range hosts {
		if parts := hostPattern.FindStringSubmatch(host); parts != nil && parts[2] == "" && scheme == "mongodb://" {
			hosts[i] += ":27017"
		}
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), ",")
}

// Database returns the database that the URI names, if any.
func Database(uri string) string {
	_, _, rest := splitURI(uri)
	rest, _, _ = strings.Cut(rest, "?")
	_, path, _ := strings.Cut(rest, "/")
	name, _ := url.PathUnescape(path)
	return name
}

var errBadSecret = errors.New("its password, or an option that holds or follows a secret, is not valid " +
	"(percent-encode any of @ : / ? & % in a password, as %40 for @)")

// ClientOptions passes on the driver's complaints only about a URI that has no secret left to quote.
func ClientOptions(uri string) (*options.ClientOptions, error) {
	scheme, credentials, rest := splitURI(uri)
	switch {
	case scheme != "mongodb://" && scheme != "mongodb+srv://":
		return nil, errors.New("it must start with mongodb:// or mongodb+srv://")
	case strings.ContainsAny(credentials, "@/") || credentials == "" && strings.Contains(rest, "@"):
		return nil, errBadSecret
	case !hostsAreValid(rest):
		return nil, errors.New("a host must be written as name or name:port, after any user:password@")
	}
	opts := options.Client().ApplyURI(uri)
	err := opts.Validate()
	// The driver leaves a file's path out of its error.
	isAboutAFile := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
	if err != nil && !isAboutAFile && HasSecret(uri) {
		if err = options.Client().ApplyURI(Redact(uri)).Validate(); err == nil || secretOption.MatchString(rest) {
			err = errBadSecret
		}
	}
	return opts, err
}
